// os.hh for every system but Windows.

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "../../thread.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "background.hh"
#include "os.hh"
#include "posix.hh"
#include "shared_key.hh"
#include "unwinding.hh"

// Threads, signals and call stacks, on every system but Windows.
// Before 2.34 it is in libdl, which those who only use the pool do not link.
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#pragma weak dladdr
#endif

namespace threadpool::detail::os {
namespace {

std::error_code error_of(int number) noexcept {
    return {number, std::generic_category()};
}

// What the system and the library take from a thread's stack.
std::size_t stack_overhead() noexcept {
    static const std::size_t overhead = std::size_t{64} * 1024 + thread_local_bytes();
    return overhead;
}

// What a thread can use of the stack that those attributes give it.
std::size_t usable_stack(const pthread_attr_t& attributes) noexcept {
    std::size_t bytes = 0;
    pthread_attr_getstacksize(&attributes, &bytes);
    return bytes - std::min(bytes, stack_overhead());
}

int create_thread(void* (*routine)(void*), void* argument, std::size_t stack_size,
                  int detach_state) noexcept {
    pthread_attr_t attributes;
    if (const int error = pthread_attr_init(&attributes)) return error;
    const ScopeExit destroy([&attributes] { pthread_attr_destroy(&attributes); });
    pthread_attr_setdetachstate(&attributes, detach_state);
    if (stack_size == 0 && usable_stack(attributes) < least_default_stack)
        stack_size = least_default_stack;
    if (stack_size != 0) {
        const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
        const std::size_t whole_pages = (stack_size + stack_overhead() + page - 1) / page * page;
        if (const int error = pthread_attr_setstacksize(&attributes, whole_pages)) return error;
    }
    pthread_t thread{};
    if (!Background::current()) return pthread_create(&thread, &attributes, routine, argument);

    // The thread is to inherit the deputy's class, but the caller's signal mask.
    sigset_t callers;
    pthread_sigmask(SIG_SETMASK, nullptr, &callers);
    return in_foreground([&] {
        const SignalsBlocked again_afterwards;
        pthread_sigmask(SIG_SETMASK, &callers, nullptr);
        return pthread_create(&thread, &attributes, routine, argument);
    });
}

// It is on the heap, because a thread_local may not last from one round of destructors to the next.
struct Started {
    std::unique_ptr<ThreadBody> body;
    bool has_left_body = false;
    bool is_second_round = false;
};

void on_key_destroyed(void* value) noexcept;

SharedKey exit_key(
    [](SharedKey::Key& made) noexcept {
        pthread_key_t key{};
        const int error = pthread_key_create(&key, on_key_destroyed);
        made = static_cast<SharedKey::Key>(key);
        return error_of(error);
    },
    [](SharedKey::Key key) noexcept { pthread_key_delete(static_cast<pthread_key_t>(key)); });

bool report_at_exit(Started* thread) noexcept {
    return pthread_setspecific(static_cast<pthread_key_t>(exit_key.get()), thread) == 0;
}

void report_exit(Started* thread) noexcept {
    const std::unique_ptr<Started> owner(thread);
    exit_key.release();
    ExitedThread self(pthread_self(), thread);
    thread->body->exited(self);
}

// A key's destructor does not run in exit(). It asks for a second round, to come after the other
// keys' destructors. On some systems those are what run the thread_local destructors.
void on_key_destroyed(void* value) noexcept {
    auto* const thread = static_cast<Started*>(value);
    if (!thread->has_left_body) {
        throw_error(
            std::logic_error("threadpool: with glibc, a task can end its thread only if thread.cc "
                             "is built with exceptions"));
    }
    const bool is_last_round = thread->is_second_round;
    thread->is_second_round = true;
    if (is_last_round || !report_at_exit(thread)) report_exit(thread);
}

void run_body(Started* thread) {
    const UnwindGuard leave([thread, key_reports = report_at_exit(thread)] {
        thread->has_left_body = true;
        if (!key_reports) report_exit(thread);
    });
    thread->body->run();
}

void* thread_main(void* argument) {
#ifdef __GLIBC__
    run_body(static_cast<Started*>(argument));
#else
    constexpr auto destroy_locals = [](void* /*nothing*/) { DestroyOnExit::destroy_all(); };
    pthread_cleanup_push(destroy_locals, nullptr);
    run_body(static_cast<Started*>(argument));
    pthread_cleanup_pop(0);
#endif
    return nullptr;
}

std::error_code start_body(std::unique_ptr<ThreadBody> body, std::size_t stack_size) noexcept {
    std::unique_ptr<Started> thread(new (std::nothrow) Started{std::move(body)});
    if (!thread) return error_of(ENOMEM);
    if (const std::error_code error = exit_key.acquire()) return error;
    const int error = create_thread(thread_main, thread.get(), stack_size, PTHREAD_CREATE_JOINABLE);
    if (error == 0) {
        static_cast<void>(thread.release());
    } else {
        exit_key.release();
    }
    return error_of(error);
}

void add_asynchronous_signals(sigset_t& signals) noexcept {
    const sigset_t before = signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT}) {
        if (sigismember(&before, fault) == 0) sigdelset(&signals, fault);
    }
}

}  // namespace

bool has_threads() noexcept {
    return exit_key.is_in_use();
}

ExitedThread::~ExitedThread() {
    if (!handle_ || process_.is_forked_child()) return;
    if (pthread_equal(reporter_, pthread_self()) != 0) {
        pthread_detach(reporter_);
    } else {
        const CancellationDeferred deferred;
        pthread_join(reporter_, nullptr);
    }
}

std::error_code start_thread(std::unique_ptr<ThreadBody> body) noexcept {
    return start_body(std::move(body), 0);
}

SignalsBlocked::SignalsBlocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() {
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

void block_signals() noexcept {
    sigset_t signals;
    sigemptyset(&signals);
    add_asynchronous_signals(signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

std::error_code start_worker_thread(std::unique_ptr<ThreadBody> body,
                                    std::size_t stack_size) noexcept {
    const SignalsBlocked blocked;
    return start_body(std::move(body), stack_size);
}

std::error_code start_detached_thread(void* (*routine)(void*), void* argument) {
    return error_of(create_thread(routine, argument, 0, PTHREAD_CREATE_DETACHED));
}

std::size_t default_stack_size() noexcept {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    const std::size_t bytes = usable_stack(attributes);
    pthread_attr_destroy(&attributes);
    return std::max(bytes, least_default_stack);
}

std::size_t least_stack_size() noexcept {
    return static_cast<std::size_t>(std::max(sysconf(_SC_THREAD_STACK_MIN), 1L));
}

NativeThread current_thread() noexcept {
    return pthread_self();
}

CancellationDeferred::CancellationDeferred() noexcept {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_);
}

CancellationDeferred::~CancellationDeferred() {
    pthread_setcancelstate(before_, &before_);
}

struct ThreadSettings::System {
    std::shared_ptr<const Scheduling> scheduling;
    sigset_t signals{};
};

ThreadSettings::ThreadSettings(const Options& options) {
    System system{choose_scheduling(options)};
    pthread_sigmask(SIG_SETMASK, nullptr, &system.signals);
    if (options.block_signals) add_asynchronous_signals(system.signals);
    system_ = std::make_shared<System>(std::move(system));
    std::fegetenv(&floating_point_);
}

void ThreadSettings::apply(std::size_t index) const noexcept {
    apply_scheduling(system_->scheduling.get(), index);
    std::fesetenv(&floating_point_);
    pthread_sigmask(SIG_SETMASK, &system_->signals, nullptr);
}

void ThreadSettings::apply_without_signals() const noexcept {
    apply_scheduling(system_->scheduling.get(), 0);
    std::fesetenv(&floating_point_);
    block_signals();
}

std::chrono::nanoseconds thread_cpu_time() noexcept {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

std::size_t configured_cpus() noexcept {
    return static_cast<std::size_t>(std::max(sysconf(_SC_NPROCESSORS_CONF), 0L));
}

// By the unwinder that exceptions use.
THREADPOOL_DETAIL_NOINLINE std::size_t capture_call_stack(const void** addresses,
                                                          std::size_t most) noexcept {
    struct Walk {
        const void** addresses;
        std::size_t most;
        std::size_t count = 0;
        int own_frames = 2;  // They are this function's, and its caller's.
    } walk{addresses, most};
    const auto step = [](_Unwind_Context* frame, void* state) {
        Walk& so_far = *static_cast<Walk*>(state);
        const auto address = _Unwind_GetIP(frame);
        if (address == 0) return _URC_END_OF_STACK;
        if (so_far.own_frames-- > 0) return _URC_NO_REASON;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        so_far.addresses[so_far.count++] = reinterpret_cast<const void*>(address);
        return so_far.count == so_far.most ? _URC_END_OF_STACK : _URC_NO_REASON;
    };
    _Unwind_Backtrace(step, &walk);
    return walk.count;
}

CodePlace locate_code(const void* address) {
    CodePlace place = locate_in_module(address);
    auto* const volatile find = &dladdr;
    Dl_info info{};
    if (!find || find(address, &info) == 0 || !info.dli_sname) return place;
    const std::unique_ptr<char, void (*)(void*)> demangled(
        abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
    place.function = demangled && info.dli_sname[0] == '_' ? demangled.get() : info.dli_sname;
    return place;
}

}  // namespace threadpool::detail::os

#ifdef THREADPOOL_DETAIL_OWN_SCHED_GETCPU
int sched_getcpu() {
    return -1;
}
#endif

// A macro that is defined as 0 counts as missing.
#if defined(HAVE_PTHREAD_SETNAME_NP) && (HAVE_PTHREAD_SETNAME_NP + 0)
#elif defined(HAVE_PTHREAD_SET_NAME_NP) && (HAVE_PTHREAD_SET_NAME_NP + 0)
#define THREADPOOL_DETAIL_USE_SET_NAME_NP
#elif defined(__FreeBSD__) || defined(__DragonFly__) || defined(__OpenBSD__)
#define THREADPOOL_DETAIL_USE_SET_NAME_NP
#endif

#if (defined(HAVE_PTHREAD_NP_H) || defined(THREADPOOL_DETAIL_USE_SET_NAME_NP) || \
     defined(__FreeBSD__)) &&                                                    \
    __has_include(<pthread_np.h>)
#include <pthread_np.h>
#endif

namespace threadpool::detail::os {

// Gives the calling thread the name that the system shows, on every system but Windows.
//
// The macros of config.h say which call to use. Where they name none, the system's usual call is
// used, so that a missing or foreign config.h costs no names.

void set_system_name(const std::string& name) noexcept {
#if defined(THREADPOOL_DETAIL_USE_SET_NAME_NP)
    pthread_set_name_np(pthread_self(), name.c_str());
#elif defined(__APPLE__)
    pthread_setname_np(name.c_str());
#elif defined(__NetBSD__)
    pthread_setname_np(pthread_self(), "%s", const_cast<char*>(name.c_str()));
#else
    pthread_setname_np(pthread_self(), name.c_str());
#endif
}

}  // namespace threadpool::detail::os
