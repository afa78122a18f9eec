#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "batch.hh"
#include "lane.hh"
#include "padding.hh"
#include "parcel.hh"
#include "primitives.hh"
#include "short_lock.hh"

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
    // Parcels taken out all at once. Its destructor destroys them, oldest first, so let it go out
    // of scope after the locks.
    class Backlog {
    public:
        Backlog() = default;
        Backlog(const Backlog&) = delete;
        Backlog& operator=(const Backlog&) = delete;
        ~Backlog() {
            if (size_ != 0) lane_->fetch();
            for (Parcel parcel; size_ != 0; --size_) {
                lane_->read(parcel);
                parcel.destroy();
            }
        }

        std::size_t size() const noexcept { return size_; }

    private:
        friend class Fifo;
        std::unique_ptr<Lane> lane_;
        std::size_t size_ = 0;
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

    ShortLock& tail_lock() const noexcept { return tail_lock_; }
    ShortLock& head_lock() const noexcept { return head_lock_; }

    // Tail lock held. False if out of memory.
    template <typename Load>
    bool push(Load& load) noexcept {
        if (!lane_) lane_ = Lane::open();
        const std::size_t count = load_size(load);
        if (!lane_ || !lane_->write(load)) return false;
        add_locked(pushed_, count);
        return true;
    }

    // Head lock held. False only if empty.
    bool pop(Parcel& parcel) noexcept {
        const std::uint64_t popped = popped_.load(std::memory_order_relaxed);
        if (popped == known_) {
            known_ = pushed();
            if (popped == known_) return false;
            last_refill_ = known_ - popped;
            lane_->fetch();
        }
        lane_->read(parcel);
        popped_.store(popped + 1, std::memory_order_release);
        return true;
    }

    // Head lock held, after a pop. If that took the last parcel that consumers knew of, how many
    // they had learnt of at once; else 0.
    std::uint64_t refill_used_up() const noexcept {
        return popped_.load(std::memory_order_relaxed) == known_ ? last_refill_ : 0;
    }

    // Head lock held, after a pop. Frees the storage of a large backlog once it has drained.
    void trim(Backlog& spent) noexcept {
        if (!lane_ || !lane_->has_grown_large() || popped() != pushed()) return;
        const std::lock_guard tail(tail_lock_);
        if (popped() == pushed()) detach(spent);
    }

    // Both locks held.
    void detach(Backlog& backlog) noexcept {
        known_ = pushed();
        backlog.size_ = static_cast<std::size_t>(known_ - popped());
        backlog.lane_ = std::move(lane_);
        popped_.store(known_, std::memory_order_release);
    }

    // No other thread may be using either.
    void swap(Fifo& other) noexcept {
        lane_.swap(other.lane_);
        std::swap(known_, other.known_);
        swap_counts(pushed_, other.pushed_);
        swap_counts(popped_, other.popped_);
    }

    std::uint64_t pushed() const noexcept { return pushed_.load(std::memory_order_acquire); }
    std::uint64_t popped() const noexcept { return popped_.load(std::memory_order_acquire); }

    std::size_t size() const noexcept {
        return size_between([this] { return pushed(); }, [this] { return popped(); });
    }

private:
    static void swap_counts(Atomic<std::uint64_t>& one, Atomic<std::uint64_t>& other) noexcept {
        const std::uint64_t first = one.load(std::memory_order_relaxed);
        one.store(other.load(std::memory_order_relaxed), std::memory_order_relaxed);
        other.store(first, std::memory_order_relaxed);
    }

    // Set under the tail lock; a consumer reads it only after seeing a push. Reset under both.
    std::unique_ptr<Lane> lane_;
    [[maybe_unused]] Padding before_tail_;
    mutable ShortLock tail_lock_;
    [[maybe_unused]] Padding before_pushed_;  // Searchers poll pushed_, and must not slow the lock.
    Atomic<std::uint64_t> pushed_{0};
    [[maybe_unused]] Padding before_head_;
    mutable ShortLock head_lock_;
    Atomic<std::uint64_t> popped_{0};
    std::uint64_t known_ = 0;  // The last pushed_ that a consumer read. Head lock.
    std::uint64_t last_refill_ = 0;
};

}  // namespace threadpool::detail
