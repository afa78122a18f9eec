#pragma once

#include <cstddef>
#include <cstdint>

#include "../sched/scheduler.hh"
#include "../sync/timing.hh"
#include "fair_source.hh"

namespace threadpool::detail {

// How long a worker stays with one tree, before that goes to the back of the pool's queue.
class Slice {
public:
    explicit Slice(Scheduler& pool) noexcept
        : time(pool.clock().now()), pool_(pool), end_(time + timing::limit_slice) {}

    // For a tree whose outermost limit is a workload.
    Slice(Scheduler& pool, FairSource& fair, WorkloadAccount& account) noexcept
        : time(pool.clock().now()),
          pool_(pool),
          fair_(&fair),
          account_(&account),
          end_(time + fair.slice) {}

    // Call it after each task. Any may be the first slow one, so it reads the clock every time that
    // the pool has other work. With none, the limit would be first in the queue again.
    bool allows_another(std::int64_t key) noexcept {
        if (pool_.life().is_held() || pool_.should_give_way(key)) return false;
        if (fair_)
            return time < end_ && !pool_.clock().is_manual() ? !fair_->wants_this_worker()
                                                             : renew();
        ++tasks_;
        return pool_.backlog().runnable() == 0 ||
               (tasks_ < most_tasks && pool_.clock().now() < end_);
    }

    // A workload's tasks keep it up to date: the end of one is the start of the next.
    Clock::time_point time;

private:
    static constexpr std::size_t most_tasks = tuned(64);

    bool renew() noexcept {
        if (pool_.backlog().runnable() != 0) return false;
        account_->queue.advance_to(*account_);
        end_ = time + fair_->slice;
        return true;
    }

    Scheduler& pool_;
    FairSource* const fair_ = nullptr;
    WorkloadAccount* const account_ = nullptr;
    Clock::time_point end_;
    std::size_t tasks_ = 0;
};

}  // namespace threadpool::detail
