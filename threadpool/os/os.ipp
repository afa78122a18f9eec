// The operating system: threads, their names, CPUs and call stacks.

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>

#include "../../thread.hh"
#include "../../threadpool_trace.h"
#include "../base/require.hh"
#include "../base/text.hh"
#include "os.hh"

#if defined(_WIN32)
#include "windows.ipp"
#elif defined(__APPLE__)
#include "macos.ipp"
#include "posix.ipp"
#elif defined(__linux__)
#include "elf.ipp"
#include "linux.ipp"
#include "posix.ipp"
#else
#include "bsd.ipp"
#include "elf.ipp"
#include "posix.ipp"
#endif

#include "background.ipp"
#include "names.ipp"
#include "thread_handle.ipp"

namespace threadpool::detail {

std::atomic<std::uint32_t> os::forks{0};

#ifdef _WIN32
void os::at_fork(void (* /*prepare*/)(), void (* /*in_parent*/)(),
                 void (* /*in_child*/)()) noexcept {}
#else
void os::at_fork(void (*prepare)(), void (*in_parent)(), void (*in_child)()) noexcept {
    pthread_atfork(prepare, in_parent, in_child);
}
#endif

std::size_t os::cpu_count() noexcept {
    static const std::size_t count = std::max<std::size_t>(configured_cpus(), 1);
    return count;
}

int os::current_cpu() noexcept {
    if (const int cpu = sched_getcpu(); cpu >= 0) return cpu;
    static std::atomic<unsigned> threads{0};
    static thread_local int own = -1;
    if (own < 0) own = static_cast<int>(threads.fetch_add(1, std::memory_order_relaxed) % INT_MAX);
    return own;
}

void os::check_stack_size(std::size_t stack_size) {
    if (stack_size == 0) return;
    require(stack_size >= least_stack_size(),
            "stack_size is below the system's least, PTHREAD_STACK_MIN");
    require(stack_size <= SIZE_MAX / 2, "stack_size is larger than any address space");
}

}  // namespace threadpool::detail

std::size_t threadpool::available_cpus() noexcept {
    return std::max<std::size_t>(detail::os::usable_cpus(), 1);
}

void run_thread(void* (*routine)(void*), void* argument, ThreadPolicyType /*policy*/) {
    threadpool::detail::require(routine != nullptr, "run_thread's routine is null");
    threadpool::detail::os::throw_unless_started(
        threadpool::detail::os::start_detached_thread(routine, argument));
}

namespace threadpool::detail {

#ifdef THREADPOOL_DETAIL_EXCEPTIONS

namespace {

std::string describe(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& known) {
        return text::json_string(known.what() ? known.what() : "");
    } catch (...) {
        return "it is not a std::exception";
    }
}

// The texts are quoted, so that a line break in one cannot start a line of the log.
void print_error(const std::exception_ptr& error, const std::string& thread) noexcept {
    try {
        std::fprintf(stderr, "threadpool: unhandled exception on thread %s: %s\n",
                     text::json_string(thread).c_str(), describe(error).c_str());
    } catch (const std::bad_alloc&) {
        std::fputs("threadpool: unhandled exception, and no memory to describe it\n", stderr);
    }
}

}  // namespace

void log_error(const std::exception_ptr& error, LogException log,
               const std::string& thread) noexcept {
    const os::CancellationDeferred deferred;  // A write is a cancellation point.
    if (!log) log = THREADPOOL_DETAIL_LOG_HOOK;
    if (!log) {
        print_error(error, thread);
        return;
    }
    try {
        std::rethrow_exception(error);
    } catch (...) {
        try {
            log();
        } catch (...) {
            print_error(error, thread);
        }
    }
}

#else

// Nothing can be thrown here, but a Promise can still be given an exception.
void log_error(const std::exception_ptr& /*error*/, LogException /*log*/,
               const std::string& /*thread*/) noexcept {
    std::fputs("threadpool: unhandled exception\n", stderr);
}

#endif

}  // namespace threadpool::detail
