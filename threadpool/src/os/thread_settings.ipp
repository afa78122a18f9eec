// Reading and setting what a thread inherits.

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <climits>
#include <string>
#include <thread>

#include "require.hh"
#include "thread_settings.hh"

namespace threadpool::detail::os {
namespace {

void add_asynchronous_signals(sigset_t& signals) noexcept {
    const sigset_t before = signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT}) {
        if (sigismember(&before, fault) == 0) sigdelset(&signals, fault);
    }
}

}  // namespace

ThreadSettings::ThreadSettings(const Options& options) {
    pthread_sigmask(SIG_SETMASK, nullptr, &signals_);
    if (options.block_signals) add_asynchronous_signals(signals_);
    std::fegetenv(&floating_point_);
#ifdef __linux__
    choose_cpus(options);
    if (!options.threads_from) scheduling_ = Scheduling::of_caller();
    if (options.nice) choose_nice(*options.nice);
#else
    require(options.cpus.empty() && !options.pin_workers && !options.nice,
            "cpus, pin_workers and nice need Linux");
#endif
}

void ThreadSettings::apply([[maybe_unused]] std::size_t index) const noexcept {
#ifdef __linux__
    CpuMask wanted{};
    if (pins_.empty()) {
        wanted = cpus_;
    } else {
        const auto cpu = static_cast<std::size_t>(pins_[index % pins_.size()]);
        CPU_SET_S(cpu, sizeof(wanted), wanted.data());
    }
    CpuMask present{};
    sched_getaffinity(0, sizeof(present), present.data());
    if (!CPU_EQUAL_S(sizeof(wanted), wanted.data(), present.data())) {
        sched_setaffinity(0, sizeof(wanted), wanted.data());
    }
    if (scheduling_) scheduling_->apply();
#endif
    std::fesetenv(&floating_point_);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
}

void ThreadSettings::sharpen_timeouts() noexcept {
#ifdef __linux__
    prctl(PR_SET_TIMERSLACK, 1UL);
#endif
}

#ifdef __linux__

// Only the system knows what it allows, so a wish that goes beyond what the caller has is tried on
// a thread that is made for the purpose.

void ThreadSettings::choose_cpus(const Options& options) {
    constexpr int most_cpus = sizeof(CpuMask) * CHAR_BIT;
    const auto has = [](const CpuMask& mask, int cpu) {
        return CPU_ISSET_S(static_cast<std::size_t>(cpu), sizeof(mask), mask.data()) != 0;
    };
    CpuMask allowed{};
    sched_getaffinity(0, sizeof(allowed), allowed.data());
    const auto first_refused = [&] {
        return std::find_if_not(options.cpus.begin(), options.cpus.end(),
                                [&](int cpu) { return has(allowed, cpu); });
    };
    if (options.cpus.empty()) cpus_ = allowed;
    for (const int cpu : options.cpus) {
        CPU_SET_S(static_cast<std::size_t>(cpu), sizeof(cpus_), cpus_.data());
    }
    if (first_refused() != options.cpus.end()) {
        std::thread([this, &allowed] {
            sched_setaffinity(0, sizeof(cpus_), cpus_.data());
            sched_getaffinity(0, sizeof(allowed), allowed.data());
        }).join();
    }
    if (const auto refused = first_refused(); refused != options.cpus.end()) {
        refuse_argument("cpus has " + std::to_string(*refused) +
                        ", which does not exist or is closed to this process");
    }
    if (!options.pin_workers) return;
    pins_ = options.cpus;
    for (int cpu = 0; options.cpus.empty() && cpu < most_cpus; ++cpu) {
        if (has(cpus_, cpu)) pins_.push_back(cpu);
    }
}

void ThreadSettings::choose_nice(int nice) {
    require(nice >= -20 && nice <= 19, "nice must be from -20 to 19");
    bool allowed = nice >= scheduling_->nice;
    if (!allowed) std::thread([&] { allowed = setpriority(PRIO_PROCESS, 0, nice) == 0; }).join();
    require(allowed, "nice is lower than this process may set");
    scheduling_->nice = nice;
}

namespace {
constexpr int io_priority_of_thread = 1;  // IOPRIO_WHO_PROCESS
}  // namespace

ThreadSettings::Scheduling ThreadSettings::Scheduling::of_caller() noexcept {
    Scheduling found;
    found.policy = sched_getscheduler(0);
    sched_getparam(0, &found.parameters);
    found.nice = getpriority(PRIO_PROCESS, 0);
    if ((found.policy & SCHED_RESET_ON_FORK) != 0) {  // It asks not to pass its privileges on.
        found.policy &= ~SCHED_RESET_ON_FORK;
        if (found.parameters.sched_priority != 0) found = {};
        found.nice = std::max(found.nice, 0);
    }
    found.timer_slack = prctl(PR_GET_TIMERSLACK);
    found.io_priority = syscall(SYS_ioprio_get, io_priority_of_thread, 0);
    syscall(SYS_get_mempolicy, &found.memory_policy, found.memory_nodes.data(),
            sizeof(found.memory_nodes) * CHAR_BIT, nullptr, 0UL);
    return found;
}

void ThreadSettings::Scheduling::apply() const noexcept {
    const Scheduling present = of_caller();
    if (policy != present.policy ||
        parameters.sched_priority != present.parameters.sched_priority) {
        pthread_setschedparam(pthread_self(), policy, &parameters);
    }
    if (nice != present.nice) setpriority(PRIO_PROCESS, 0, nice);
    if (timer_slack != present.timer_slack) {
        prctl(PR_SET_TIMERSLACK, static_cast<unsigned long>(timer_slack));
    }
    if (io_priority != present.io_priority) {
        syscall(SYS_ioprio_set, io_priority_of_thread, 0, io_priority);
    }
    if (memory_policy != present.memory_policy || memory_nodes != present.memory_nodes) {
        syscall(SYS_set_mempolicy, memory_policy, memory_nodes.data(),
                sizeof(memory_nodes) * CHAR_BIT + 1);
    }
}

#endif

}  // namespace threadpool::detail::os
