#pragma once

#include <cstdint>
#include <utility>

#include "../metrics/reporter.hh"
#include "../os/unwinding.hh"
#include "../waiting/task_clock.hh"
#include "account.hh"

namespace threadpool::detail {

// Counts and charges the workload's task that the calling thread is about to run. It does so before
// the pool counts that task, so whoever has waited for the task finds it in the workload's stats.
class ChargedTask final : private TaskListener {
public:
    // `time` is when the task starts. It is set to when the task ends.
    ChargedTask(WorkloadAccount& account, Reporter& reporter, WorkerCounts& counts,
                std::uint8_t generation, Clock::time_point& time) noexcept
        : TaskListener(counts),
          account_(account),
          reporter_(reporter),
          time_(time),
          clock_(time),
          outer_generation_(std::exchange(per_thread<Generation>().value, generation)) {}
    ChargedTask(const ChargedTask&) = delete;
    ChargedTask& operator=(const ChargedTask&) = delete;

    // A task that did not complete has been found to be cancelled.
    ~ChargedTask() {
        per_thread<Generation>().value = outer_generation_;
        if (is_counted_) return;
        account_.count(&WorkloadAccount::discarded);
        charge();
    }

    // For a task that is not going to run. Call it before the task is dropped.
    void count_as_shed() noexcept {
        account_.count(&WorkloadAccount::discarded);
        account_.count(&WorkloadAccount::shed);
        reporter_.count(Event::shed);
        is_counted_ = true;
    }

    void charge() noexcept {
        time_ = Clock::now();
        const std::chrono::nanoseconds used = clock_.elapsed(time_);
        for (WorkloadAccount* each = &account_; each; each = each->outer) each->charge(used);
        reporter_.count(Event::busy_time, as_amount(used));
    }

    // How many of the workloads' tasks have led to one that the calling thread submits now.
    static std::uint8_t next_generation() noexcept {
        const std::uint8_t now = per_thread<Generation>().value;
        return now == UINT8_MAX ? now : static_cast<std::uint8_t>(now + 1);
    }

private:
    struct Generation {
        std::uint8_t value = 0;
    };

    void on_failed() noexcept override { account_.count(&WorkloadAccount::failed); }

    void on_completed() noexcept override {
        charge();
        account_.count(&WorkloadAccount::completed);
        is_counted_ = true;
    }

    WorkloadAccount& account_;
    Reporter& reporter_;
    Clock::time_point& time_;
    TaskClock clock_;
    const std::uint8_t outer_generation_;
    bool is_counted_ = false;
    DestroyOnExit on_exit_{*this};
};

}  // namespace threadpool::detail
