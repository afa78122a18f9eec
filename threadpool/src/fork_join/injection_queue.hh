#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../sync/mutex.hh"
#include "task_set.hh"

namespace threadpool::detail {

// A fork in the InjectionQueue. It lives in a cell.
struct Injected : Awaited::Link {
    Fork fork;
    Claim claim;
    std::uint64_t stamp;  // See QueuedTask.
    bool holds_place;     // See Admission::try_hold_place().
};

// Forks that are in no deque, which are mostly those from outside the pool. They are not in the
// RunQueue, because nothing can leave the middle of that, and a waiter or cancel() takes its own.
//
// Each set lists its own, oldest first. The sets are in the order of those, and equals take turns.
class InjectionQueue {
public:
    void push(Injected& task) noexcept {
        TaskSet& set = *task.fork.set;
        const TimedLock lock(mutex_);
        if (set.queued.empty()) sets_.add(set, task.claim);
        set.queued.push(task);
        store_if_changed(set.has_injected, true);
        sets_.publish(size() + 1);
    }

    // Returns null if no task's key is as low as `key`.
    Injected* pop_best(std::int64_t key) noexcept {
        const TimedLock lock(mutex_);
        auto* const best = static_cast<TaskSet*>(sets_.top());
        return best && oldest(*best).claim.key <= key ? pop_locked(*best) : nullptr;
    }

    // Returns null if the set has none.
    Injected* pop(TaskSet& set) noexcept {
        if (!set.has_injected.load(std::memory_order_seq_cst)) return nullptr;
        const TimedLock lock(mutex_);
        return set.queued.empty() ? nullptr : pop_locked(set);
    }

    // These take no lock.
    std::size_t size() const noexcept { return sets_.size(); }
    std::optional<Claim> best() const noexcept { return sets_.best(); }

private:
    static Injected& oldest(const TaskSet& set) noexcept {
        return *static_cast<Injected*>(set.queued.oldest());
    }

    Injected* pop_locked(TaskSet& set) noexcept THREADPOOL_REQUIRES(mutex_) {
        auto* const task = static_cast<Injected*>(set.queued.pop_oldest());
        sets_.remove(set);
        if (set.queued.empty()) {
            set.has_injected.store(false, std::memory_order_relaxed);
        } else {
            sets_.add(set, oldest(set).claim);
        }
        sets_.publish(size() - 1);
        return task;
    }

    Mutex mutex_;
    ClaimHeap sets_;
};

}  // namespace threadpool::detail
