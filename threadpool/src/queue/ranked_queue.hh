// Tasks by priority, lowest first, oldest first among equals, for any number of threads.
//
// Most programs use a few priorities. Each of the first few that a pool sees gets a *level*: a
// SegmentQueue of its own, which takes no lock. The rest share a heap under a mutex, and so do
// whole blocks. A task also joins the heap whenever that holds one that is as good. So among
// equals, a level's tasks are older than the heap's.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../../detail/errors.hh"
#include "../sync/mutex.hh"
#include "priority_heap.hh"
#include "segment_queue.hh"

namespace threadpool::detail {

class RankedQueue {
public:
    static constexpr std::size_t most_levels = tuned(8);  // One is kept for priority 0.

    // The best priority of an empty queue. A task that has it counts as one better.
    static constexpr std::int64_t none = INT64_MAX;

    class Level {
    public:
        explicit Level(std::int64_t rank) : priority(rank) {}

        Level* next() const noexcept { return next_.load(std::memory_order_seq_cst); }

        const std::int64_t priority;
        std::size_t index = 0;  // Below most_levels, and fixed before the level is linked.

    private:
        friend class RankedQueue;

        Atomic<Level*> next_{nullptr};  // The next worse level.

    public:
        SegmentQueue queue{spare_segments};
    };

    // Tasks taken out by detach(). Call take() until it is false.
    class Backlog {
    public:
        bool take(QueuedTask& task) noexcept {
            for (SegmentQueue::Backlog& level : levels_) {
                if (level.take(task)) return true;
            }
            if (heap_.empty()) return false;
            heap_.pop(task);
            return true;
        }

    private:
        friend class RankedQueue;

        std::array<SegmentQueue::Backlog, most_levels> levels_;
        PriorityHeap heap_;
    };

    // Levels are no use where priorities do not recur.
    explicit RankedQueue(bool priorities_recur) noexcept : priorities_recur_(priorities_recur) {}
    RankedQueue(const RankedQueue&) = delete;
    RankedQueue& operator=(const RankedQueue&) = delete;

    ~RankedQueue() {
        assert(heap_.empty());
        for (const Level* level = first_level(); level;) delete std::exchange(level, level->next());
    }

    // False if out of memory.
    bool push(std::int64_t priority, const QueuedTask& task) noexcept {
        if (Level* level = priority < heap_best() ? find_or_add_level(priority) : nullptr) {
            return level->queue.push(task) != PushResult::out_of_memory;
        }
        const TimedLock lock(mutex_);
        if (!heap_.push(priority, task)) return false;
        publish();
        return true;
    }

    // Needs no memory.
    void push(std::int64_t priority, TaskBlock& block) noexcept {
        const TimedLock lock(mutex_);
        heap_.push(priority, block);
        publish();
    }

    // False if the heap is empty, or `goes_first(priority)` is false of its best task.
    template <typename GoesFirst>
    bool pop_from_heap(QueuedTask& task, GoesFirst goes_first) noexcept {
        OwnedBlock emptied;
        const TimedLock lock(mutex_);
        if (heap_.empty() || !goes_first(heap_.best_priority())) return false;
        emptied = heap_.pop(task);
        publish();
        return true;
    }

    void detach(Backlog& backlog) noexcept {
        const TimedLock lock(mutex_);
        auto into = backlog.levels_.begin();
        for (Level* level = first_level(); level; level = level->next()) {
            level->queue.detach(*into++);
        }
        std::swap(heap_, backlog.heap_);
        publish();
    }

    // The rest take no lock. A push under way counts as a task.

    Level* first_level() const noexcept { return levels_.load(std::memory_order_seq_cst); }
    std::size_t level_count() const noexcept {
        return level_count_.load(std::memory_order_seq_cst);
    }
    std::int64_t heap_best() const noexcept { return heap_best_.load(std::memory_order_seq_cst); }

    bool has_level_as_good_as(std::int64_t priority) const noexcept {
        for (const Level* level = first_level(); level && level->priority <= priority;
             level = level->next()) {
            if (level->queue.size() != 0) return true;
        }
        return false;
    }

    bool has_task_as_good_as(std::int64_t priority) const noexcept {
        return heap_best() <= std::min(priority, none - 1) || has_level_as_good_as(priority);
    }

    bool empty() const noexcept { return !has_task_as_good_as(none); }

    // Two counts that only rise. Their difference is the size.
    std::uint64_t pushed() const noexcept {
        return sum(&SegmentQueue::tail) + heap_pushed_.load(std::memory_order_seq_cst);
    }
    std::uint64_t popped() const noexcept {
        return sum(&SegmentQueue::head) + heap_popped_.load(std::memory_order_seq_cst);
    }

private:
    static constexpr std::size_t spare_segments = 8;

    Ticket sum(Ticket (SegmentQueue::*count)() const noexcept) const noexcept {
        Ticket total = 0;
        for (const Level* level = first_level(); level; level = level->next()) {
            total += (level->queue.*count)();
        }
        return total;
    }

    // A level gets no task until it is counted, so a walk between two equal counts misses none.
    Level* find_level(std::int64_t priority) const noexcept {
        Level* level = first_level();
        while (level && level->priority != priority) level = level->next();
        return level && level->index < level_count() ? level : nullptr;
    }

    // The two worst priorities look alike in heap_best(), so neither has a level.
    bool may_add_level(std::int64_t priority) const noexcept {
        if (!priorities_recur_) return false;
        const std::size_t others = level_count() - (find_level(0) ? 1 : 0);
        return priority == 0 || (others < most_levels - 1 && priority < none - 1);
    }

    // Null if the priority can have no level, or memory has run out.
    Level* find_or_add_level(std::int64_t priority) noexcept {
        Level* const level = find_level(priority);
        return level || !may_add_level(priority) ? level : add_level(priority);
    }

    THREADPOOL_DETAIL_NOINLINE Level* add_level(std::int64_t priority) noexcept {
        THREADPOOL_DETAIL_TRY {
            auto added = std::make_unique<Level>(priority);
            const TimedLock lock(mutex_);
            Level* const found = find_level(priority);
            if (found || !may_add_level(priority)) return found;
            Atomic<Level*>* link = &levels_;
            Level* worse = first_level();
            for (; worse && worse->priority < priority; worse = worse->next()) link = &worse->next_;
            added->index = level_count();
            added->next_.store(worse, std::memory_order_relaxed);
            link->store(added.get(), std::memory_order_seq_cst);
            level_count_.store(added->index + 1, std::memory_order_seq_cst);
            return added.release();
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return nullptr;
        }
    }

    void publish() noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::uint64_t popped = heap_popped_.load(std::memory_order_relaxed);
        const std::uint64_t pushed = heap_pushed_.load(std::memory_order_relaxed);
        if (heap_.size() > pushed - popped) {
            heap_pushed_.store(popped + heap_.size(), std::memory_order_release);
        } else {
            heap_popped_.store(pushed - heap_.size(), std::memory_order_seq_cst);
        }
        store_if_changed(heap_best_,
                         heap_.empty() ? none : std::min(heap_.best_priority(), none - 1));
    }

    const bool priorities_recur_;

    // Written under mutex_.
    Atomic<Level*> levels_{nullptr};  // Best first. A level stays as long as the queue.
    Atomic<std::size_t> level_count_{0};
    Atomic<std::int64_t> heap_best_{none};

    alignas(false_sharing_range) Mutex mutex_;
    Atomic<std::uint64_t> heap_pushed_{0};  // Written under mutex_.
    Atomic<std::uint64_t> heap_popped_{0};  // Written under mutex_.
    PriorityHeap heap_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
