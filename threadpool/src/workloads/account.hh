#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "../../stats.hh"
#include "../../workload.hh"
#include "../metrics/wait_sampler.hh"
#include "fair_queue.hh"
#include "line_bound.hh"
#include "shedder.hh"

namespace threadpool::detail {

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

}  // namespace threadpool::detail
