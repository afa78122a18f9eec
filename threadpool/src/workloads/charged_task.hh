#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "../os/unwinding.hh"
#include "../sched/scheduler.hh"
#include "../waiting/task_clock.hh"
#include "account.hh"

namespace threadpool::detail {

// Counts and charges the workload's task that the calling thread is about to run. It does so before
// the pool counts that task, so whoever has waited for the task finds it in the workload's stats.
class ChargedTask final : private TaskListener {
public:
    // `time` is when the task starts. It is set to when the task ends.
    ChargedTask(WorkloadAccount& account, Scheduler& pool, WorkerCounts& counts,
                std::uint8_t generation, Clock::time_point& time) noexcept
        : TaskListener(counts),
          account_(account),
          pool_(pool),
          time_(time),
          clock_(pool.clock(), time),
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
        pool_.reporter().count(Event::shed);
        is_counted_ = true;
    }

    void charge() noexcept {
        time_ = pool_.clock().now();
        std::chrono::nanoseconds used = clock_.elapsed(time_);
        if (pool_.clock().is_manual())
            used = std::max<std::chrono::nanoseconds>(used, timing::manual_task);
        for (WorkloadAccount* each = &account_; each; each = each->outer) each->charge(used);
        pool_.reporter().count(Event::busy_time, as_amount(used));
    }

    // How many of the workloads' tasks have led to one that the calling thread submits now.
    static std::uint8_t next_generation() noexcept {
        const std::uint8_t now = per_thread<Generation>().value;
        return now == UINT8_MAX ? now : static_cast<std::uint8_t>(now + 1);
    }

    // Each thread has one.
    struct Generation {
        std::uint8_t value = 0;
    };

private:
    void on_failed() noexcept override { account_.count(&WorkloadAccount::failed); }

    void on_completed() noexcept override {
        charge();
        account_.count(&WorkloadAccount::completed);
        is_counted_ = true;
    }

    WorkloadAccount& account_;
    Scheduler& pool_;
    Clock::time_point& time_;
    TaskClock clock_;
    const std::uint8_t outer_generation_;
    bool is_counted_ = false;
    DestroyOnExit on_exit_{*this};
};

}  // namespace threadpool::detail
