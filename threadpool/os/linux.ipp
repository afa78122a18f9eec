// Linux, with glibc or musl.

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "../base/errors.hh"
#include "../base/require.hh"
#include "background.hh"
#include "cgroup.hh"
#include "posix.hh"

namespace threadpool::detail::os {

class CpuMask {
public:
    static constexpr int most_cpus = 8192;  // The kernel's most.

    // Empty if the system will not say.
    static CpuMask of_caller() noexcept {
        CpuMask mask;
        sched_getaffinity(0, sizeof(words_), mask.as_set());
        return mask;
    }
    void apply() const noexcept { sched_setaffinity(0, sizeof(words_), CpuMask(*this).as_set()); }

    // A CPU that cannot exist is ignored.
    void add(int cpu) noexcept {
        if (cpu >= 0 && cpu < most_cpus) word_of(words_, cpu) |= bit_of(cpu);
    }
    bool has(int cpu) const noexcept {
        return cpu >= 0 && cpu < most_cpus && (word_of(words_, cpu) & bit_of(cpu)) != 0;
    }
    std::vector<int> list() const {
        std::vector<int> cpus;
        for (int cpu = 0; cpu < most_cpus; ++cpu) {
            if (has(cpu)) cpus.push_back(cpu);
        }
        return cpus;
    }
    std::size_t count() const noexcept {
        return static_cast<std::size_t>(CPU_COUNT_S(sizeof(words_), CpuMask(*this).as_set()));
    }
    bool operator!=(const CpuMask& other) const noexcept { return words_ != other.words_; }

private:
    static constexpr int word_bits = sizeof(unsigned long) * CHAR_BIT;

    template <typename Words>
    static auto word_of(Words& words, int cpu) noexcept -> decltype(words[0]) {
        return words[static_cast<std::size_t>(cpu / word_bits)];
    }
    static unsigned long bit_of(int cpu) noexcept { return 1UL << (cpu % word_bits); }

    cpu_set_t* as_set() noexcept { return reinterpret_cast<cpu_set_t*>(words_.data()); }

    std::array<unsigned long, most_cpus / word_bits> words_{};
};

// musl has no sched_getscheduler or sched_getparam, since Linux's are for threads.
struct Priorities {
    static constexpr int io_priority_of_thread = 1;  // IOPRIO_WHO_PROCESS

    static Priorities of_caller() noexcept {
        Priorities found;
        found.policy = static_cast<int>(syscall(SYS_sched_getscheduler, 0));
        syscall(SYS_sched_getparam, 0, &found.parameters);
        found.nice = getpriority(PRIO_PROCESS, 0);
        if ((found.policy & SCHED_RESET_ON_FORK) != 0) {  // It asks not to pass its privileges on.
            found.policy &= ~SCHED_RESET_ON_FORK;
            if (found.parameters.sched_priority != 0) found = {};
            found.nice = std::max(found.nice, 0);
        }
        found.timer_slack = prctl(PR_GET_TIMERSLACK, 0UL, 0UL, 0UL, 0UL);
        found.io_priority = syscall(SYS_ioprio_get, io_priority_of_thread, 0);
        syscall(SYS_get_mempolicy, &found.memory_policy, found.memory_nodes.data(),
                sizeof(found.memory_nodes) * CHAR_BIT, nullptr, 0UL);
        return found;
    }

    void apply() const noexcept {
        const Priorities present = of_caller();
        if (policy != present.policy ||
            parameters.sched_priority != present.parameters.sched_priority) {
            pthread_setschedparam(pthread_self(), policy, &parameters);
        }
        if (nice != present.nice) setpriority(PRIO_PROCESS, 0, nice);
        if (timer_slack != present.timer_slack) {
            prctl(PR_SET_TIMERSLACK, static_cast<unsigned long>(timer_slack), 0UL, 0UL, 0UL);
        }
        if (io_priority != present.io_priority) {
            syscall(SYS_ioprio_set, io_priority_of_thread, 0, io_priority);
        }
        if (memory_policy != present.memory_policy || memory_nodes != present.memory_nodes) {
            syscall(SYS_set_mempolicy, memory_policy, memory_nodes.data(),
                    sizeof(memory_nodes) * CHAR_BIT + 1);
        }
    }

    int policy = SCHED_OTHER;
    sched_param parameters{};
    int nice = 0;
    int timer_slack = 0;
    long io_priority = 0;
    int memory_policy = 0;
    std::array<unsigned long, 16> memory_nodes{};  // 1,024 nodes, the kernel's most.
};

// Only the system knows what it allows, so a wish that goes beyond what the caller has is tried on
// a thread that is made for the purpose.
class Scheduling {
public:
    THREADPOOL_DETAIL_COLD explicit Scheduling(const Options& options)
        : cpus_(CpuMask::of_caller()) {
        if (!options.cpus.empty()) choose_cpus(options.cpus);
        if (options.pin_workers) pins_ = options.cpus.empty() ? cpus_.list() : options.cpus;
        if (!options.threads_from)
            priorities_ = in_foreground([] { return Priorities::of_caller(); });
        if (options.nice) choose_nice(*options.nice);
    }

    void apply(std::size_t index) const noexcept {
        CpuMask wanted = pins_.empty() ? cpus_ : CpuMask();
        if (!pins_.empty()) wanted.add(pins_[index % pins_.size()]);
        if (wanted != CpuMask::of_caller()) wanted.apply();
        if (priorities_) priorities_->apply();
    }

private:
    template <typename Trial>
    static void on_trial_thread(Trial trial) {
        const SignalsBlocked blocked;
        std::thread(trial).join();
    }

    void choose_cpus(const std::vector<int>& cpus) {
        CpuMask allowed = std::exchange(cpus_, {});
        for (const int cpu : cpus) cpus_.add(cpu);
        const auto first_refused = [&] {
            return std::find_if_not(cpus.begin(), cpus.end(),
                                    [&](int cpu) { return allowed.has(cpu); });
        };
        if (first_refused() != cpus.end()) {
            on_trial_thread([this, &allowed] {
                cpus_.apply();
                allowed = CpuMask::of_caller();
            });
        }
        if (const auto refused = first_refused(); refused != cpus.end()) refuse_cpu(*refused);
    }

    void choose_nice(int nice) {
        check_nice(nice);
        bool allowed = nice >= priorities_->nice;
        if (!allowed) on_trial_thread([&] { allowed = setpriority(PRIO_PROCESS, 0, nice) == 0; });
        require(allowed, "nice is lower than this process may set");
        priorities_->nice = nice;
    }

    CpuMask cpus_;
    std::vector<int> pins_;  // Empty unless workers are pinned.
    std::optional<Priorities> priorities_;
};

std::shared_ptr<const Scheduling> choose_scheduling(const Options& options) {
    return std::make_shared<Scheduling>(options);
}

void apply_scheduling(const Scheduling* scheduling, std::size_t index) noexcept {
    scheduling->apply(index);
}

void enter_background_class() noexcept {
    constexpr int idle_io_class = 3 << 13;  // IOPRIO_PRIO_VALUE(IOPRIO_CLASS_IDLE, 0)
    const sched_param none{};
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
    syscall(SYS_ioprio_set, Priorities::io_priority_of_thread, 0, idle_io_class);
}

void ThreadSettings::sharpen_timeouts() noexcept {
    prctl(PR_SET_TIMERSLACK, 1UL, 0UL, 0UL, 0UL);
}

std::size_t usable_cpus() noexcept {
    std::size_t cpus = CpuMask::of_caller().count();
    if (cpus == 0) cpus = std::thread::hardware_concurrency();
    THREADPOOL_DETAIL_TRY {
        cpus = std::min(cpus, cgroup::cpu_limit(""));
    }
    THREADPOOL_DETAIL_CATCH(const std::exception&) {
        // No memory to read the quota with; the mask stands.
    }
    return cpus;
}

}  // namespace threadpool::detail::os
