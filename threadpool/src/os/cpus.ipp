// How many CPUs there are, how many the process may use, and which one this is.

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <thread>

#include "../../../thread.hh"
#include "../../options.hh"
#include "cgroup.hh"
#include "os.hh"

#ifdef THREADPOOL_DETAIL_OWN_SCHED_GETCPU
int sched_getcpu() {
    return -1;
}
#endif

int threadpool::detail::os::current_cpu() noexcept {
    return sched_getcpu();
}

std::size_t threadpool::detail::os::cpu_count() noexcept {
    static const auto count = static_cast<std::size_t>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
    return count;
}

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
