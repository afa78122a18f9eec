// What a workload adds to a limit: a share, a bound, shedding and counts.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "../limit/queue_bound.hh"
#include "../os/unwinding.hh"
#include "../pool/scheduler.hh"
#include "../pool/wait_sampler.hh"
#include "../stats.hh"
#include "../waiting/task_clock.hh"
#include "../workload.hh"
#include "fair_queue.hh"

namespace threadpool::detail {

// Decides which new tasks to shed. As in Nichols and Jacobson's CoDel, it tells a burst from
// overload by how long there has been a *standing queue*: one whose new tasks wait longer than the
// target. As in folly's, overload then sheds every task that is late, and not one now and then.
class Shedder {
public:
    explicit Shedder(std::chrono::nanoseconds target) noexcept
        : target_(std::min(target, std::chrono::nanoseconds::max() / (2 * targets_to_overload))) {}

    bool is_on() const noexcept { return target_.count() != 0; }
    bool is_standing() const noexcept { return last_late_start_.load() != none; }

    // Call it as each new task leaves the queue. Returns true if that task is to be shed.
    //
    // The start of a standing queue is written before the queue is said to stand. Otherwise another
    // worker could pair the two with an earlier one's start, and shed a task too soon.
    bool on_start(Clock::time_point arrival, Clock::time_point now) noexcept {
        const Clock::time_point late_from = arrival + target_;
        if (now <= late_from) {
            if (is_standing()) last_late_start_.store(none);
            return false;
        }
        if (late_from > last_late_start_.load()) standing_since_.store(late_from);
        last_late_start_.store(now);
        const bool is_overloaded = now - standing_since_.load() >= targets_to_overload * target_;
        return is_overloaded && now > late_from + target_;
    }

private:
    static constexpr int targets_to_overload = 20;
    static constexpr Clock::time_point none = Clock::time_point::min();

    const std::chrono::nanoseconds target_;
    std::atomic<Clock::time_point> last_late_start_{none};
    std::atomic<Clock::time_point> standing_since_{none};
};

class Limit;
struct QueuePlace;

// What makes a limit a workload. A task counts in the account of each workload that it is in.
class WorkloadAccount : public Share {
public:
    using Count = Atomic<std::uint64_t>;

    // `parent` is the nearest account outside this one, and may be null.
    WorkloadAccount(const WorkloadOptions& options, WorkloadAccount* parent) noexcept
        : Share(options.weight),
          outer(parent),
          levels(parent ? parent->levels + 1 : 1),
          shedder(options.target_wait),
          times_arrivals(shedder.is_on() || (parent && parent->times_arrivals)),
          max_queued(options.max_queued) {}

    // Counts one event here, and in each account outside.
    void count(Count WorkloadAccount::*event) noexcept {
        for (WorkloadAccount* each = this; each; each = each->outer) {
            (each->*event).fetch_add(1, std::memory_order_release);
        }
    }

    // Whether `test` is true of this account, or of one outside it.
    bool any(bool (Share::*test)() const noexcept) const noexcept {
        const WorkloadAccount* each = this;
        while (each && !(each->*test)()) each = each->outer;
        return each != nullptr;
    }

    Stats stats() const noexcept;

    // These are seldom written.
    Limit* limit = nullptr;  // It is set before any other thread sees the account.
    WorkloadAccount* const outer;
    const std::size_t levels;  // The accounts, from this one outwards.
    Shedder shedder;
    const bool times_arrivals;
    Atomic<std::size_t> max_queued;
    QueuePlace* last_promoted = nullptr;  // Those before it are too. The tree's lock guards it.
    WaitReading siblings_wait_seen = 0;   // So it does this. See OutermostLimit.

    // A worker writes these as a task ends.
    alignas(false_sharing_range) Count completed{0};
    Count busy_nanoseconds{0};
    Count discarded{0};
    Count failed{0};
    Count shed{0};

    // It writes this, and the first word of the bound, as a task starts. They end a cache line.
    alignas(false_sharing_range)
        std::array<std::byte, false_sharing_range - 2 * sizeof(Count)> before_taken{};
    Count taken{0};

    // The producers write the last word of the bound, and the next two.
    QueueBound bound{max_queued};
    Count submitted{0};
    Count rejected{0};

    alignas(false_sharing_range) WaitHistogram waits;
};

// Counts and charges the workload's task that the calling thread is about to run. It does so before
// the pool counts that task, so whoever has waited for the task finds it in the workload's stats.
class ChargedTask final : private TaskListener {
public:
    // Each thread has one. It counts the workloads' tasks that have led to the thread's own.
    struct Generation {
        std::uint8_t value = 0;
    };

    // `readings` has room for one for each of the account's levels. `time` is when the task starts,
    // and is set to when it ends.
    ChargedTask(WorkloadAccount& account, WaitReading* readings, Scheduler& pool,
                WorkerCounts& counts, Generation generation, Clock::time_point& time) noexcept;
    ChargedTask(const ChargedTask&) = delete;
    ChargedTask& operator=(const ChargedTask&) = delete;
    ~ChargedTask();

    // For a task that is not going to run. Call the first before it is dropped, and the second
    // after.
    void count_as_shed() noexcept;
    void charge() noexcept;

    // Charges the task for its time so far, and says whether it should let a sibling in.
    bool owes_sibling() noexcept;

    // That of a task which the calling thread submits now.
    static std::uint8_t next_generation() noexcept;

private:
    void on_failed() noexcept override;
    void on_completed() noexcept override;

    WorkloadAccount& account_;
    WaitReading* const readings_;
    Scheduler& pool_;
    Clock::time_point& time_;
    TaskClock clock_;
    const Generation outer_generation_;
    bool is_counted_ = false;
    DestroyOnExit on_exit_{*this};
};

}  // namespace threadpool::detail
