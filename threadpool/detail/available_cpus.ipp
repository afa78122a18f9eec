// Part of thread.cc: how many CPUs the process may use.

#include <sched.h>

#include <algorithm>
#include <array>
#include <exception>
#include <thread>

#include "../options.hh"
#include "cgroup.hh"

std::size_t threadpool::available_cpus() noexcept {
    std::size_t cpus = std::thread::hardware_concurrency();
#ifdef __linux__
    std::array<cpu_set_t, 8> mask{};  // 8,192 CPUs, the kernel's most.
    if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) {
        cpus = static_cast<std::size_t>(CPU_COUNT_S(sizeof(mask), mask.data()));
    }
    try {
        cpus = std::min(cpus, detail::cgroup::cpu_limit(""));
    } catch (const std::exception&) {
        // No memory to read the quota with; the mask stands.
    }
#endif
    return std::max<std::size_t>(cpus, 1);
}
