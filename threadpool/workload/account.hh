// What a workload adds to a limit: a share, a bound, shedding and counts.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../limit/line_bound.hh"
#include "../os/unwinding.hh"
#include "../pool/scheduler.hh"
#include "../pool/wait_sampler.hh"
#include "../stats.hh"
#include "../sync/mutex.hh"
#include "../sync/primitives.hh"
#include "../waiting/task_clock.hh"
#include "../workload.hh"
#include "fair_queue.hh"

namespace threadpool::detail {

// Decides which new tasks to shed. As in Nichols and Jacobson's CoDel, a burst is told from
// overload by how long the line *stands*, which is while its oldest new task has waited longer than
// the target. As in folly's, overload then sheds every task that is late, and not one now and then.
class Shedder {
public:
    explicit Shedder(std::chrono::nanoseconds target) noexcept
        : target_(std::min(target, std::chrono::nanoseconds::max() / (2 * targets_to_overload))) {}

    bool is_on() const noexcept { return target_.count() != 0; }

    // A hint, which needs no lock.
    bool is_standing() const noexcept { return is_standing_.get(); }

    // Call it under the tree's lock, as each new task leaves the line. True if that is to be shed.
    bool on_start(Clock::time_point arrival, Clock::time_point now) noexcept {
        const Clock::time_point late_from = arrival + target_;
        if (late_from > last_start_) standing_since_ = late_from;
        last_start_ = now;
        is_standing_.set_if_changed(now > late_from);
        return now - standing_since_ >= targets_to_overload * target_ && now > late_from + target_;
    }

private:
    static constexpr int targets_to_overload = 20;

    const std::chrono::nanoseconds target_;
    Relaxed<bool> is_standing_;
    Clock::time_point last_start_ = Clock::time_point::min();
    Clock::time_point standing_since_;
};

class Limit;
struct LinePlace;

// What makes a limit a workload: its share, its bound, its shedding and its counts. A task counts
// in the account of each workload that it is in.
class WorkloadAccount : public Share {
public:
    using Count = std::atomic<std::uint64_t>;

    // `parent` is the nearest account outside this one, and may be null.
    WorkloadAccount(const WorkloadOptions& options, WorkloadAccount* parent,
                    FairQueue& siblings) noexcept
        : Share(options.weight),
          shedder(options.target_wait),
          max_queued(options.max_queued),
          outer(parent),
          queue(siblings),
          times_arrivals(shedder.is_on() || (parent && parent->times_arrivals)) {}

    // Counts one event here, and in each account outside.
    void count(Count WorkloadAccount::*event) noexcept {
        for (WorkloadAccount* each = this; each; each = each->outer) {
            (each->*event).fetch_add(1, std::memory_order_release);
        }
    }

    // A task passes through the counts in the order opposite to this reading, so no gauge is
    // negative.
    Stats stats() const noexcept {
        Stats stats;
        stats.failed = failed.load(std::memory_order_acquire);
        stats.shed = shed.load(std::memory_order_acquire);
        stats.completed = completed.load(std::memory_order_acquire);
        stats.discarded = discarded.load(std::memory_order_acquire);
        const std::uint64_t left = taken.load(std::memory_order_acquire);
        stats.submitted = submitted.load(std::memory_order_acquire);
        stats.running = left - stats.completed - stats.discarded;
        stats.queued = stats.submitted - left;
        stats.rejected = rejected.load(std::memory_order_relaxed);
        stats.busy_time = used();
        waits.add_to(stats.queue_wait);
        return stats;
    }

    // The workers write these.
    Count completed{0};
    Count discarded{0};
    Count failed{0};
    Count shed{0};

    // The tree's lock guards these, though others may read the atomics.
    Count taken{0};
    LinePlace* last_promoted = nullptr;  // Those before it in the line are promoted too.
    Relaxed<std::int64_t> first_priority;
    Relaxed<std::int64_t> first_key;
    Shedder shedder;

    Atomic<std::size_t> max_queued;

    // The producers write the end of the bound, and these two.
    LineBound bound{max_queued};
    Count submitted{0};
    Count rejected{0};
    [[maybe_unused]] Padding after_producers{};

    Limit* limit = nullptr;  // It is set before any other thread sees the account.
    WorkloadAccount* const outer;
    FairQueue& queue;
    const bool times_arrivals;
    [[maybe_unused]] Padding before_waits{};
    WaitHistogram waits;
};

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
