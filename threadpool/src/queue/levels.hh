#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../../detail/errors.hh"
#include "../sync/mutex.hh"
#include "segment_queue.hh"

namespace threadpool::detail {

// Most programs use a few priorities. Each of the first few that a pool sees gets a *level*: a
// SegmentQueue of its own. Only adding one takes a lock, and a level stays as long as the pool.
class Levels {
public:
    static constexpr std::size_t most = tuned(8);  // One is kept for priority 0.

    class Level {
    public:
        explicit Level(std::int64_t rank) : priority(rank) {}

        Level* next() const noexcept { return next_.load(std::memory_order_seq_cst); }

        const std::int64_t priority;
        std::size_t index = 0;  // It is below `most`, and is fixed before the level is linked.

    private:
        friend class Levels;

        Atomic<Level*> next_{nullptr};  // The next worse level.

    public:
        SegmentQueue queue{spare_segments};
    };

    // Levels are no use where priorities do not recur.
    explicit Levels(bool priorities_recur) noexcept : priorities_recur_(priorities_recur) {}
    Levels(const Levels&) = delete;
    Levels& operator=(const Levels&) = delete;
    ~Levels() {
        for (const Level* level = best(); level;) delete std::exchange(level, level->next());
    }

    Level* best() const noexcept { return best_.load(std::memory_order_seq_cst); }

    // A level gets no task until it is counted, so a walk between two equal counts misses none.
    std::size_t count() const noexcept { return count_.load(std::memory_order_seq_cst); }

    // Returns null if the priority can have no level, or memory has run out.
    Level* find_or_add(std::int64_t priority) noexcept {
        Level* const level = find(priority);
        return level || !may_add(priority) ? level : add(priority);
    }

    // A push under way counts as a task.
    bool has_task_as_good_as(std::int64_t priority) const noexcept {
        for (const Level* level = best(); level && level->priority <= priority;
             level = level->next()) {
            if (level->queue.size() != 0) return true;
        }
        return false;
    }

    Ticket sum(Ticket (SegmentQueue::*counter)() const noexcept) const noexcept {
        Ticket total = 0;
        for (const Level* level = best(); level; level = level->next()) {
            total += (level->queue.*counter)();
        }
        return total;
    }

private:
    static constexpr std::size_t spare_segments = 8;

    Level* find(std::int64_t priority) const noexcept {
        Level* level = best();
        while (level && level->priority != priority) level = level->next();
        return level && level->index < count() ? level : nullptr;
    }

    // The two worst priorities look alike in the heap's summary, so neither has a level.
    bool may_add(std::int64_t priority) const noexcept {
        if (!priorities_recur_) return false;
        const std::size_t others = count() - (find(0) ? 1 : 0);
        return priority == 0 || (others < most - 1 && priority < INT64_MAX - 1);
    }

    THREADPOOL_DETAIL_NOINLINE Level* add(std::int64_t priority) noexcept {
        THREADPOOL_DETAIL_TRY {
            auto added = std::make_unique<Level>(priority);
            const TimedLock lock(mutex_);
            Level* const found = find(priority);
            if (found || !may_add(priority)) return found;
            Atomic<Level*>* link = &best_;
            Level* worse = best();
            for (; worse && worse->priority < priority; worse = worse->next()) link = &worse->next_;
            added->index = count();
            added->next_.store(worse, std::memory_order_relaxed);
            link->store(added.get(), std::memory_order_seq_cst);
            count_.store(added->index + 1, std::memory_order_seq_cst);
            return added.release();
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return nullptr;
        }
    }

    const bool priorities_recur_;
    Atomic<Level*> best_{nullptr};
    Atomic<std::size_t> count_{0};
    Mutex mutex_;
};

}  // namespace threadpool::detail
