#pragma once

#include <cstddef>
#include <cstdint>

#include "../sched/scheduler.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// How long a worker stays with one limit, before that goes to the back of the pool's queue.
class Slice {
public:
    explicit Slice(Scheduler& pool) noexcept : pool_(pool) {}

    // Call it after each task. Any may be the first slow one, so it reads the clock every time that
    // the pool has other work. With none, the limit would be first in the queue again.
    bool allows_another(std::int64_t key) noexcept {
        if (pool_.life().is_held() || pool_.should_give_way(key)) return false;
        ++tasks_;
        return pool_.backlog().runnable() == 0 || (tasks_ < most_tasks && Clock::now() < end_);
    }

private:
    static constexpr std::size_t most_tasks = tuned(64);

    Scheduler& pool_;
    const Clock::time_point end_ = Clock::now() + timing::limit_slice;
    std::size_t tasks_ = 0;
};

}  // namespace threadpool::detail
