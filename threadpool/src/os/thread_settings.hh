#pragma once

#include <sched.h>

#include <array>
#include <cfenv>
#include <csignal>
#include <cstddef>
#include <optional>
#include <vector>

#include "../../options.hh"

namespace threadpool::detail::os {

// What a thread inherits from its creator, taken from the calling thread so that others can have it
// in place of their own creators'.
class ThreadSettings {
public:
    // With the changes that `options` asks for. A pool that borrows its threads takes only those
    // settings that can always be undone. Throws std::invalid_argument, naming the option.
    explicit ThreadSettings(const Options& options);

    // To the calling thread, as worker `index`. What the system refuses stays as it is.
    void apply(std::size_t index) const noexcept;

    // Has the system end the calling thread's timed waits as promptly as it can.
    static void sharpen_timeouts() noexcept;

private:
#ifdef __linux__
    using CpuMask = std::array<cpu_set_t, 8>;  // 8,192 CPUs, the kernel's most.

    struct Scheduling {
        static Scheduling of_caller() noexcept;
        void apply() const noexcept;

        int policy = SCHED_OTHER;
        sched_param parameters{};
        int nice = 0;
        int timer_slack = 0;
        long io_priority = 0;
        int memory_policy = 0;
        std::array<unsigned long, 16> memory_nodes{};  // 1,024 nodes, the kernel's most.
    };

    void choose_cpus(const Options& options);
    void choose_nice(int nice);

    CpuMask cpus_{};
    std::vector<int> pins_;  // Empty unless workers are pinned.
    std::optional<Scheduling> scheduling_;
#endif
    sigset_t signals_{};
    std::fenv_t floating_point_{};
};

}  // namespace threadpool::detail::os
