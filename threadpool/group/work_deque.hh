// One thread's forks, which other threads may steal.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "../sync/mutex.hh"
#include "task_set.hh"

namespace threadpool::detail {

// One thread's forks. Its owner pushes and pops at the tail, with no lock. Thieves take the oldest
// that they want, under a lock.
//
// This is the protocol of Cilk-5 (Frigo, Leiserson and Randall), and not Chase and Lev's, because a
// thief has to look at a task before it takes it, and cancel() takes tasks from the middle.
//
// A thief sets `frozen_` and then reads the tail. The owner lowers the tail and then reads
// `frozen_`. So either the thief stays off the entry, or the owner waits for the lock.
//
// An entry that was taken is a *hole*. The head never rests on one.
class WorkDeque {
public:
    using Index = std::uint64_t;

    // For the owner.

    // All the tasks in a deque have one priority. This is false if it has tasks of another.
    bool adopt(std::int64_t wanted, std::int64_t its_key) noexcept {
        const bool is_same = priority() == wanted;
        if (is_same && key() == its_key) return true;
        if (size() != 0) return is_same;
        priority_.store(wanted, std::memory_order_relaxed);
        key_.set(its_key);
        return true;
    }

    // Returns true if a push might allocate.
    bool is_full() const noexcept {
        return own_tail() - head_.load(std::memory_order_acquire) == capacity_;
    }

    // `is_first` says that the set has no other task. Returns false if out of memory.
    bool push(TaskSet& set, const ErasedTask& task, std::int64_t its_key, bool is_first) noexcept {
        if (is_full() && !make_room()) return false;
        const Index tail = own_tail();
        if (set.claim_home(*this)) {
            if (is_first || tail < set.span.first.get()) set.span.first.set(tail);
            set.span.last.set(tail);
        }
        at(tail).task = task;
        at(tail).key = its_key;
        at(tail).set.store(&set, std::memory_order_relaxed);
        tail_.store(tail + 1, std::memory_order_seq_cst);
        return true;
    }

    // Takes the newest entry if it is a task of `only`, or of any set if that is null.
    bool pop(const TaskSet* only, Fork& fork) noexcept {
        const Index last = own_tail() - 1;
        Entry& entry = at(last);
        const TaskSet* const set = entry.owner();
        if (!set || (only && set != only)) return false;
        tail_.store(last, std::memory_order_seq_cst);
        const bool contested = frozen_.load(std::memory_order_seq_cst) || !entry.owner();
        if (contested && !survived_thief(last)) return false;
        entry.move_to(fork);
        return true;
    }

    // Frees what an empty deque has grown.
    void shrink() noexcept {
        assert(size() == 0);
        if (grown_) move_to_ring(nullptr, first_ring_.size());
    }

    // Asks idle workers to leave the deque alone until then, since its owner expects to take its
    // tasks back. Time passes even if the owner blocks, so no task is stranded.
    void reserve_until(Clock::time_point time) noexcept { reserved_until_.set(time); }
    void end_reservation() noexcept { reserved_until_.set({}); }

    // For any thread.

    std::optional<Clock::time_point> reservation() const noexcept {
        const Clock::time_point end = reserved_until_.get();
        if (end == Clock::time_point() || end <= Clock::now()) return std::nullopt;
        return end;
    }

    // Each of these takes a task for which `wanted(set)` is true. That runs under the lock.

    // It looks from `cursor` on and round again, within `span` unless that is null. Keep the cursor
    // between calls, or many takes cost quadratic time.
    template <typename Wanted>
    bool steal(Wanted wanted, const TaskSet::Span* span, Index& cursor, Fork& fork) noexcept {
        const Lock lock(mutex_);
        return steal_locked(wanted, span, SIZE_MAX, cursor, fork);
    }

    // It looks at no more than the `most` oldest entries.
    template <typename Wanted>
    bool steal_oldest(Wanted wanted, std::size_t most, Fork& fork) noexcept {
        Index cursor = 0;
        const Lock lock(mutex_);
        return steal_locked(wanted, nullptr, most, cursor, fork);
    }

    // It gives up if another thief is there.
    template <typename Wanted>
    bool try_steal_oldest(Wanted wanted, Fork& fork) noexcept {
        if (frozen_.load(std::memory_order_relaxed) || !mutex_.try_lock()) return false;
        Index cursor = 0;
        const bool taken = steal_locked(wanted, nullptr, SIZE_MAX, cursor, fork);
        mutex_.unlock();
        return taken;
    }

    // It counts holes too. It is 0 only if each task pushed before the call has been taken.
    std::size_t size() const noexcept {
        const Index tail = tail_.load(std::memory_order_seq_cst);
        return distance(head_.load(std::memory_order_seq_cst), tail);
    }

    std::int64_t priority() const noexcept { return priority_.load(std::memory_order_relaxed); }

    // A hint at the oldest task's key. See Ageing.
    std::int64_t key() const noexcept { return key_.get(); }

private:
    struct Entry {
        TaskSet* owner() const noexcept { return set.load(std::memory_order_relaxed); }

        void move_to(Fork& fork) noexcept {
            fork = {owner(), task};
            set.store(nullptr, std::memory_order_relaxed);
        }

        Atomic<TaskSet*> set{nullptr};  // It is null in a hole, and outside the deque.
        ErasedTask task;
        std::int64_t key = 0;
    };

    using Ring = std::unique_ptr<Entry[]>;  // NOLINT(modernize-avoid-c-arrays)

    static std::size_t distance(Index head, Index tail) noexcept {
        return tail > head ? static_cast<std::size_t>(tail - head) : 0;
    }

    Index own_tail() const noexcept { return tail_.load(std::memory_order_relaxed); }
    Entry& at(Index index) const noexcept { return ring_[index & (capacity_ - 1)]; }

    template <typename Wanted>
    bool steal_locked(Wanted& wanted, const TaskSet::Span* span, std::size_t most, Index& cursor,
                      Fork& fork) noexcept THREADPOOL_REQUIRES(mutex_) {
        frozen_.store(true, std::memory_order_seq_cst);
        const Index tail = tail_.load(std::memory_order_seq_cst);
        Index head = head_.load(std::memory_order_relaxed);
        bool taken = false;
        const Index begin = span ? std::max(head, span->first.get()) : head;
        const Index end = span ? std::min(tail, span->last.get() + 1) : tail;
        for (std::size_t left = std::min(distance(begin, end), most); left != 0 && !taken;
             --left, ++cursor) {
            if (cursor < begin || cursor >= end) cursor = begin;
            const TaskSet* const set = at(cursor).owner();
            taken = set && wanted(*set);
            if (taken) at(cursor).move_to(fork);
        }
        while (head < tail && !at(head).owner()) ++head;
        if (head < tail && at(head).key != key()) key_.set(at(head).key);
        head_.store(head, std::memory_order_release);
        frozen_.store(false, std::memory_order_release);
        return taken;
    }

    // The tail is at `last`. A thief that took that entry may have moved the head past it.
    THREADPOOL_DETAIL_NOINLINE bool survived_thief(Index last) noexcept {
        const Lock lock(mutex_);
        if (at(last).owner()) return true;
        tail_.store(std::max(last, head_.load(std::memory_order_relaxed)),
                    std::memory_order_release);
        return false;
    }

    // Closes the holes, and doubles the ring unless they were half of it. False if out of memory.
    THREADPOOL_DETAIL_NOINLINE bool make_room() noexcept {
        {
            const Lock lock(mutex_);
            compact_into(ring_, capacity_);
        }
        if (size() > capacity_ / 2) {
            Ring larger(new (std::nothrow) Entry[2 * capacity_]);
            if (larger) move_to_ring(std::move(larger), 2 * capacity_);
        }
        return size() < capacity_;
    }

    // Null stands for the first ring.
    void move_to_ring(Ring ring, std::size_t capacity) noexcept {
        const Lock lock(mutex_);
        Entry* const entries = ring ? ring.get() : first_ring_.data();
        compact_into(entries, capacity);
        ring_ = entries;
        capacity_ = capacity;
        grown_.swap(ring);
    }

    void compact_into(Entry* entries, std::size_t capacity) noexcept THREADPOOL_REQUIRES(mutex_) {
        Index kept = head_.load(std::memory_order_relaxed);
        for (Index index = kept, tail = own_tail(); index != tail; ++index) {
            if (!at(index).owner()) continue;
            Fork fork;
            at(index).move_to(fork);
            TaskSet::Span& span = fork.set->span;
            if (fork.set->home() == this && kept < span.first.get()) span.first.set(kept);
            Entry& entry = entries[kept++ & (capacity - 1)];
            entry.key = at(index).key;
            entry.task = fork.task;
            entry.set.store(fork.set, std::memory_order_relaxed);
        }
        tail_.store(kept, std::memory_order_release);
    }

    alignas(false_sharing_range) std::array<Entry, tuned(64)> first_ring_;

    // These are seldom written. The owner changes the ring under the lock.
    Entry* ring_ = first_ring_.data();
    std::size_t capacity_ = first_ring_.size();  // A power of two.
    Ring grown_;
    Atomic<std::int64_t> priority_{0};
    Relaxed<std::int64_t> key_;

    alignas(false_sharing_range) Atomic<Index> tail_{0};
    Atomic<Index> head_{0};       // Written under the lock.
    Atomic<bool> frozen_{false};  // Written under the lock.
    Relaxed<Clock::time_point> reserved_until_;
    Mutex mutex_;
};

// Says when a thread that takes the newest fork should take the oldest instead, so that none waits
// for ever behind a task that keeps forking its successor.
//
// In a recursion the oldest fork opens a large subtree, and makes the deque grow. Then it is taken
// more rarely, so that memory still follows the depth.
class OldestFirst {
public:
    // Call it for each fork that is to be taken.
    bool is_due(const WorkDeque& own) noexcept {
        if (--countdown_ != 0) return false;
        const std::size_t size = own.size();
        period_ = std::clamp(size > last_size_ ? 4 * period_ : period_ / 2, least, most);
        countdown_ = period_;
        last_size_ = size;
        return true;
    }

private:
    static constexpr std::uint32_t least = tuned(32);
    static constexpr std::uint32_t most = std::uint32_t{1} << 24U;

    std::uint32_t period_ = least;
    std::uint32_t countdown_ = least;
    std::size_t last_size_ = 0;
};

}  // namespace threadpool::detail
