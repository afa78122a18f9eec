#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "../sync/padding.hh"
#include "../sync/primitives.hh"
#include "../sync/spin_lock.hh"
#include "lane.hh"
#include "load.hh"
#include "shortcut.hh"

namespace threadpool::detail {

// The size of a queue from two rising counts, with no lock. It is never more than the queue really
// held during the call, and is 0 only if the queue was empty at some moment of it.
template <typename Arrived, typename Departed>
std::size_t size_between(Arrived arrived, Departed departed) noexcept {
    const std::uint64_t departed_before = departed();
    const std::uint64_t total = arrived();
    if (total <= departed_before) return 0;
    const std::uint64_t departed_after = departed();
    return total > departed_after ? static_cast<std::size_t>(total - departed_after) : 1;
}

// One strict order for any number of producers and consumers, under the public queues and the pool.
//
// Producers hold the tail lock and consumers the head lock; whoever needs both takes the head
// first. The callers do the locking, since they keep more state under the same locks. A consumer
// takes one parcel at a time, so nothing is stranded behind a task that blocks. The two counts, not
// moodycamel, say whether the queue is empty.
//
// Constructing, swapping and destroying an unused Fifo allocate nothing.
class Fifo {
public:
    // QueuedTasks taken out all at once. Its destructor destroys them, oldest first, so let it go
    // out of scope after the locks.
    class Backlog {
    public:
        Backlog() = default;
        Backlog(const Backlog&) = delete;
        Backlog& operator=(const Backlog&) = delete;
        ~Backlog() {
            if (lane_) lane_->fetch();
            QueuedTask parcel;
            for (std::size_t place = 1; place <= size_; ++place) {
                if (place != shortcut_place_) lane_->read(cursor_, parcel);
                (place == shortcut_place_ ? from_shortcut_ : parcel).task.destroy();
            }
        }

        std::size_t size() const noexcept { return size_; }

    private:
        friend class Fifo;
        std::unique_ptr<Lane> lane_;
        Lane::Cursor cursor_ = 0;
        std::size_t size_ = 0;
        std::uint64_t shortcut_place_ = 0;
        QueuedTask from_shortcut_;
    };

    Fifo() = default;
    Fifo(const Fifo&) = delete;
    Fifo& operator=(const Fifo&) = delete;

    // Waits out a producer that has published its item and not yet unlocked.
    ~Fifo() {
        Backlog rest;
        const std::lock_guard tail(tail_lock_);
        detach(rest);
    }

    SpinLock& tail_lock() const noexcept { return tail_lock_; }
    SpinLock& head_lock() const noexcept { return head_lock_; }

    // Tail lock held. False if out of memory.
    template <typename Load>
    [[gnu::always_inline]] bool push(Load& load) noexcept {
        const std::size_t count = load_size(load);
        if (!write(load)) return false;
        add_locked(pushed_, count);
        return true;
    }

    // Head lock held. False only if empty.
    bool pop(QueuedTask& parcel) noexcept {
        const std::uint64_t popped = popped_.load(std::memory_order_relaxed);
        if (popped == known_) {
            known_ = pushed();
            if (popped == known_) return false;
            last_refill_ = known_ - popped;
            shortcut_place_ = shortcut_.place();
            if (last_refill_ > 1 || shortcut_place_ != known_) lane_->fetch();
        }
        if (popped + 1 == shortcut_place_) {
            shortcut_.read(parcel);
        } else {
            lane_->read(cursor_, parcel);
            lane_is_large_ = lane_->has_grown_large();
        }
        popped_.store(popped + 1, std::memory_order_release);
        return true;
    }

    // Head lock held, after a pop. If that took the last parcel that consumers knew of, how many
    // they had learnt of at once; else 0.
    std::uint64_t refill_used_up() const noexcept {
        return popped_.load(std::memory_order_relaxed) == known_ ? last_refill_ : 0;
    }

    // Head lock held, after a pop. Once a large backlog has drained, gives up its storage, to be
    // freed after the lock.
    std::unique_ptr<Lane> trim() noexcept {
        if (!lane_is_large_ || popped() != pushed()) return nullptr;
        const std::lock_guard tail(tail_lock_);
        return popped() == pushed() ? take_lane() : nullptr;
    }

    // Both locks held.
    void detach(Backlog& backlog) noexcept {
        known_ = pushed();
        backlog.size_ = static_cast<std::size_t>(known_ - popped());
        backlog.cursor_ = cursor_;
        backlog.lane_ = take_lane();
        if (const std::uint64_t place = shortcut_.place()) {
            backlog.shortcut_place_ = place - popped();
            shortcut_.read(backlog.from_shortcut_);
        }
        popped_.store(known_, std::memory_order_release);
    }

    // No other thread may be using either.
    void swap(Fifo& other) noexcept {
        lane_.swap(other.lane_);
        shortcut_.swap(other.shortcut_);
        std::swap(cursor_, other.cursor_);
        std::swap(known_, other.known_);
        std::swap(shortcut_place_, other.shortcut_place_);
        std::swap(lane_is_large_, other.lane_is_large_);
        swap_unshared(pushed_, other.pushed_);
        swap_unshared(popped_, other.popped_);
    }

    std::uint64_t pushed() const noexcept { return pushed_.load(std::memory_order_acquire); }
    std::uint64_t popped() const noexcept { return popped_.load(std::memory_order_acquire); }

    std::size_t size() const noexcept {
        return size_between([this] { return pushed(); }, [this] { return popped(); });
    }

private:
    template <typename Load>
    [[gnu::always_inline]] bool write(Load& load) noexcept {
        if constexpr (std::is_same_v<Load, QueuedTask>) {
            if (shortcut_.write(load, pushed_.load(std::memory_order_relaxed) + 1)) return true;
        }
        return (lane_ || open_lane()) && lane_->write(load);
    }

    [[gnu::noinline, gnu::cold]] bool open_lane() noexcept {
        lane_ = Lane::open();
        return lane_ != nullptr;
    }

    std::unique_ptr<Lane> take_lane() noexcept {
        cursor_ = 0;
        lane_is_large_ = false;
        return std::move(lane_);
    }

    // Searchers poll these, and must not slow the tail lock. They come first, so that an owner who
    // aligns the Fifo has them on one cache line.
    Atomic<std::uint64_t> pushed_{0};
    Shortcut shortcut_;
    [[maybe_unused]] Padding before_lane_;

    // Set under the tail lock; a consumer reads it only after seeing a push to it. Reset under
    // both.
    std::unique_ptr<Lane> lane_;
    [[maybe_unused]] Padding before_tail_;
    mutable SpinLock tail_lock_;
    [[maybe_unused]] Padding before_head_;

    // Head lock. What every pop writes comes last, to share a line with the owner's own counts.
    std::uint64_t known_ = 0;           // The last pushed_ that a consumer read.
    std::uint64_t shortcut_place_ = 0;  // As read with known_.
    std::uint64_t last_refill_ = 0;
    alignas(16) mutable SpinLock head_lock_;
    bool lane_is_large_ = false;
    Lane::Cursor cursor_ = 0;
    Atomic<std::uint64_t> popped_{0};
};

}  // namespace threadpool::detail
