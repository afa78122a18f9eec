#pragma once

#include <cstddef>
#include <cstdint>

#include "../../detail/intrusive_list.hh"
#include "../sync/mutex.hh"
#include "../sync/padding.hh"
#include "task_set.hh"

namespace threadpool::detail {

// Forks that are in no deque: mostly those from outside the pool. They are not in the RunQueue,
// because nothing can leave the middle of that, and a waiter or cancel() takes its own set's.
//
// Each set lists its own, oldest first. The sets are in order of priority, and equals take turns.
class InjectionQueue {
public:
    void push(Injected& task) noexcept {
        TaskSet& set = *task.fork.set;
        const TimedLock lock(mutex_);
        if (set.injected.empty()) insert(set);
        set.injected.push(task);
        store_if_changed(set.has_injected, true);
        publish(size() + 1);
    }

    // Null if there is none as good as `priority`.
    Injected* pop_best(std::int64_t priority) noexcept {
        const TimedLock lock(mutex_);
        TaskSet* const best = sets_.oldest();
        if (!best || best->priority > priority) return nullptr;
        if (best->newer && best->newer->priority == best->priority) {
            sets_.remove(*best);
            insert(*best);
        }
        return pop_locked(*best);
    }

    // Null if the set has none.
    Injected* pop(TaskSet& set) noexcept {
        if (!set.has_injected.load(std::memory_order_seq_cst)) return nullptr;
        const TimedLock lock(mutex_);
        return set.injected.empty() ? nullptr : pop_locked(set);
    }

    // These take no lock. The last two are of the task that pop_best() would give.
    std::size_t size() const noexcept { return size_.load(std::memory_order_seq_cst); }
    std::int64_t priority() const noexcept { return priority_.load(std::memory_order_relaxed); }
    std::int64_t due() const noexcept { return due_.load(std::memory_order_relaxed); }

private:
    void insert(TaskSet& set) noexcept THREADPOOL_REQUIRES(mutex_) {
        TaskSet* before = sets_.newest();
        while (before && before->priority > set.priority) before = before->older;
        sets_.insert_after(before, set);
    }

    Injected* pop_locked(TaskSet& set) noexcept THREADPOOL_REQUIRES(mutex_) {
        Injected* const task = set.injected.pop_oldest();
        if (set.injected.empty()) {
            sets_.remove(set);
            set.has_injected.store(false, std::memory_order_relaxed);
        }
        publish(size() - 1);
        return task;
    }

    void publish(std::size_t count) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (const TaskSet* best = sets_.oldest()) {
            priority_.store(best->priority, std::memory_order_relaxed);
            due_.store(best->injected.oldest()->due, std::memory_order_relaxed);
        }
        size_.store(count, std::memory_order_seq_cst);
    }

    Mutex mutex_;
    IntrusiveList<TaskSet> sets_ THREADPOOL_GUARDED_BY(mutex_);  // Best first.
    [[maybe_unused]] Padding after_mutex_{};

    // Written under mutex_.
    Atomic<std::size_t> size_{0};
    Atomic<std::int64_t> priority_{0};
    Atomic<std::int64_t> due_{0};
};

}  // namespace threadpool::detail
