// Whether a pool lets the calling thread submit, and how a submission is counted.
#pragma once

#include <cstddef>

#include "../../likely.h"
#include "scheduler.hh"

namespace threadpool::detail {

// The calling thread, as it submits to a pool.
//
// Any thread may submit while the pool is open. While it is ending, only these may: its own tasks,
// a producer whose Executor keeps it alive, and a thread that it has invited.
class Producer {
public:
    explicit Producer(Scheduler& pool, bool keeps_alive = false) noexcept
        : pool_(pool), keeps_alive_(keeps_alive) {}

    // The last phase in which the pool lets it submit.
    Phase last_phase() const noexcept {
        return is_inside(&pool_) || is_invited() ? Phase::ending : Phase::paused;
    }
    bool is_welcome() const noexcept { return pool_.life().phase() <= last_phase(); }

    // Returns null unless it is a worker of the pool, inside a task.
    WorkerCounts* running_worker() const noexcept {
        const ThreadContext& context = ThreadContext::current();
        if (context.owner != &pool_ || !context.worker) return nullptr;
        WorkerCounts& counts = context.worker->runner.counts;
        return counts.is_running() ? &counts : nullptr;
    }

    // For a thread that is in none of the pool's tasks. The guard is empty if it is too late.
    //
    // This counts the tasks and then reads the phase. end() sets the phase and then reads the
    // counts. In any other order, the pool could end between the look and the push.
    PushGuard enter_from_outside(std::size_t count) const noexcept {
        if (!pool_.life().is_open() && !is_invited()) return {};
        const PushGuard guard = pool_.tasks().enter(count);
        if (likely(pool_.life().is_open())) return guard;
        if (is_invited() && pool_.admission().is_still_ending()) return guard;
        withdraw(pool_, guard);
        return {};
    }

    // Undoes the count. The pool may have been waiting for only that, and may then be destroyed.
    THREADPOOL_DETAIL_NOINLINE static void withdraw(Scheduler& pool, PushGuard guard) noexcept {
        const auto alive = pool.shared_from_this();
        guard.withdraw();
        pool.shutdown().on_tasks_gone();
    }

private:
    bool is_invited() const noexcept {
        if (InsidePool::find(&pool_, InsidePool::Kind::resuming)) return true;
        if (pool_.shutdown().is_closing()) return false;
        return keeps_alive_ || InsidePool::find(&pool_, InsidePool::Kind::invited) ||
               InsidePool::find(InsidePool::any_pool, InsidePool::Kind::invited);
    }

    Scheduler& pool_;
    const bool keeps_alive_;
};

}  // namespace threadpool::detail
