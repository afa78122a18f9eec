// Starting threads, and knowing when they have really ended.

#include <pthread.h>
#include <unistd.h>
#ifdef __ELF__
#include <link.h>
#endif

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include "../../../thread.hh"
#include "../../detail/scope_exit.hh"
#include "cancellation.hh"
#include "os.hh"
#include "require.hh"

namespace threadpool::detail::os {
namespace {

void throw_if_failed(int error) {
    if (error != 0) {
        throw std::system_error(error, std::generic_category(),
                                "threadpool: cannot start a thread");
    }
}

// What the system and the library take from a thread's stack. glibc keeps the program's
// thread_locals there, however large they are.
std::size_t stack_overhead() noexcept {
    static const std::size_t overhead = [] {
        std::size_t bytes = std::size_t{64} * 1024;
#ifdef __ELF__
        const auto add_module = [](dl_phdr_info* module, std::size_t /*size*/, void* sum) {
            for (std::size_t i = 0; i < module->dlpi_phnum; ++i) {
                const auto& segment = module->dlpi_phdr[i];
                if (segment.p_type != PT_TLS) continue;
                *static_cast<std::size_t*>(sum) += segment.p_memsz + 4 * segment.p_align;
            }
            return 0;
        };
        dl_iterate_phdr(add_module, &bytes);
#endif
        return bytes;
    }();
    return overhead;
}

void create_thread(void* (*routine)(void*), void* argument, std::size_t stack_size,
                   int detach_state) {
    pthread_attr_t attributes;
    throw_if_failed(pthread_attr_init(&attributes));
    const ScopeExit destroy([&attributes] { pthread_attr_destroy(&attributes); });
    throw_if_failed(pthread_attr_setdetachstate(&attributes, detach_state));
    if (stack_size != 0) {
        const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
        const std::size_t whole_pages = (stack_size + stack_overhead() + page - 1) / page * page;
        throw_if_failed(pthread_attr_setstacksize(&attributes, whole_pages));
    }
    pthread_t thread{};
    throw_if_failed(pthread_create(&thread, &attributes, routine, argument));
}

void report_exit(ThreadBody* body) noexcept {
    const std::unique_ptr<ThreadBody> owner(body);
    ExitedThread self(pthread_self());
    body->exited(self);
}

// A key's destructor runs after the thread_local destructors, and not at all in exit(). It asks for
// a second round, to come after the other keys' destructors as well.
pthread_key_t exit_key() {
    static const pthread_key_t key = [] {
        pthread_key_t created{};
        throw_if_failed(pthread_key_create(&created, [](void* body) {
            static thread_local bool deferred = false;
            if (!std::exchange(deferred, true) && pthread_setspecific(exit_key(), body) == 0)
                return;
            report_exit(static_cast<ThreadBody*>(body));
        }));
        return created;
    }();
    return key;
}

void* run_body(void* argument) {
    auto* body = static_cast<ThreadBody*>(argument);
    const bool key_reports = pthread_setspecific(exit_key(), body) == 0;
    const ScopeExit report([body, key_reports] {
        if (!key_reports) report_exit(body);
    });
    body->run();
    return nullptr;
}

void start_body(std::unique_ptr<ThreadBody> body, std::size_t stack_size) {
    exit_key();
    create_thread(run_body, body.get(), stack_size, PTHREAD_CREATE_JOINABLE);
    static_cast<void>(body.release());
}

}  // namespace

std::atomic<std::uint32_t> forks{0};

ExitedThread::~ExitedThread() {
    if (!owned_ || process_.is_forked_child()) return;
    if (pthread_equal(id_, pthread_self()) != 0) {
        pthread_detach(id_);
    } else {
        const CancellationDeferred deferred;
        pthread_join(id_, nullptr);
    }
}

void start_thread(std::unique_ptr<ThreadBody> body) {
    start_body(std::move(body), 0);
}

void start_worker_thread(std::unique_ptr<ThreadBody> body, std::size_t stack_size) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const ScopeExit restore([&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    start_body(std::move(body), stack_size);
}

void check_stack_size(std::size_t stack_size) {
    if (stack_size == 0) return;
    require(stack_size >= static_cast<std::size_t>(std::max(sysconf(_SC_THREAD_STACK_MIN), 1L)),
            "stack_size is below the system's least, PTHREAD_STACK_MIN");
    require(stack_size <= SIZE_MAX / 2, "stack_size is larger than any address space");
}

std::size_t default_stack_size() noexcept {
    pthread_attr_t attributes;
    std::size_t bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
    return bytes - std::min(bytes, stack_overhead());
}

}  // namespace threadpool::detail::os

void run_thread(void* (*routine)(void*), void* argument, ThreadPolicyType /*policy*/) {
    if (!routine) throw std::invalid_argument("threadpool: run_thread's routine is null");
    threadpool::detail::os::create_thread(routine, argument, 0, PTHREAD_CREATE_DETACHED);
}
