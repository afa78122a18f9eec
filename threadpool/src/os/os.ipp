// What is built on os.hh, and is the same on every system.

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>

#include "../../../thread.hh"
#include "os.hh"
#include "require.hh"

namespace threadpool::detail {

std::atomic<std::uint32_t> os::forks{0};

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
