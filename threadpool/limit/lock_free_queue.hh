// The queue of a busy limit whose tasks are all alike: plain ones of one priority.
//
// A producer pushes its task, and then counts it. A worker uncounts a task when it has ended. The
// count alone says how many workers the limit has, or has asked for:
//
//     They are as many as the count, and at most as many as the permits.
//
// So a producer that finds the count below the permits sends a proxy, and a worker that finds it
// above them goes on to the next task. A worker may take a task that is not counted yet, and then
// another finds the queue empty. That one acts as if it had run a task.
//
// The queue is open for an *epoch*, under the lock of the limit that owns it. Anything that the
// count cannot express closes it, and the limit takes back its tasks and its running workers. Each
// count shares a word with the epoch, so a thread that changes one learns whether it still holds.
//
// It lasts as long as its pool, so a thread that is late touches no freed memory.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>

#include "../base/utility.hh"
#include "../queue/segment_queue.hh"
#include "../waiting/permits.hh"

namespace threadpool::detail {

class OutermostLimit;

class LockFreeQueue {
public:
    using Entry = Limiter::Taken;
    using Consumer = SegmentQueue::Consumer;

    enum class Epoch : std::uint32_t {};

    // A count as it was before a change. Changes to a closed queue have no effect.
    struct Before {
        bool is_open() const noexcept { return LockFreeQueue::is_open(epoch); }

        Epoch epoch;
        std::uint32_t count;
    };

    static bool is_open(Epoch epoch) noexcept { return static_cast<std::uint32_t>(epoch) % 2 != 0; }

    Epoch epoch() const noexcept { return epoch_.load(std::memory_order_seq_cst); }
    bool is_open() const noexcept { return is_open(epoch()); }
    OutermostLimit* owner() const noexcept { return owner_.load(std::memory_order_seq_cst); }
    std::int64_t priority() const noexcept { return priority_.load(std::memory_order_seq_cst); }
    std::uint32_t permits() const noexcept { return permits_.load(std::memory_order_seq_cst); }
    std::uint32_t tasks() const noexcept {
        return split(tasks_.load(std::memory_order_relaxed)).count;
    }

    // Returns false if it is not open for such a task, or is out of memory.
    bool push(const OutermostLimit& limit, Priority wanted, Entry& entry) noexcept {
        const Epoch seen = epoch();
        const auto may_go = [this, seen] { return epoch() == seen; };
        if (!is_open(seen) || owner() != &limit || priority() != wanted.value) return false;
        for (const QueuedTask task = wrap(entry); may_go();) {
            const PushResult result = queue_.try_push(task, may_go);
            if (result != PushResult::not_pushed) return result != PushResult::out_of_memory;
        }
        return false;
    }

    // For a worker that is counted as running. It returns null if the queue is empty.
    Entry* pop(Consumer& consumer) noexcept {
        QueuedTask task;
        do {
            PopResult result = queue_.pop(consumer, task);
            if (result == PopResult::claimed) result = queue_.give_up(consumer, task);
            if (result == PopResult::task) return unwrap(task);
        } while (queue_.size() != 0);
        return nullptr;
    }

    // See SegmentQueue::leave.
    void leave(Consumer& consumer) noexcept { queue_.leave(consumer); }

    Before count_task() noexcept { return split(tasks_.fetch_add(one, order)); }
    Before uncount_task() noexcept { return split(tasks_.fetch_sub(one, order)); }

    // While a worker is counted as running, the queue keeps its owner.
    Before begin_running() noexcept { return split(running_.fetch_add(one, order)); }
    Before end_running() noexcept { return split(running_.fetch_sub(one, order)); }

    // The rest need the owner's lock.

    void set_owner(OutermostLimit* limit) noexcept {
        assert(!is_open(epoch()));
        owner_.store(limit, std::memory_order_seq_cst);
    }

    // Adds a task before open(), and is false if out of memory.
    bool preload(Entry& entry) noexcept {
        return queue_.push(wrap(entry)) != PushResult::out_of_memory;
    }

    Epoch open(Priority priority, std::uint32_t permits, std::uint32_t running,
               std::uint32_t queued) noexcept {
        const Epoch next = after(epoch());
        assert(is_open(next) && running <= permits);
        priority_.store(priority.value, std::memory_order_seq_cst);
        permits_.store(permits, std::memory_order_seq_cst);
        running_.store(join(next, running), std::memory_order_seq_cst);
        tasks_.store(join(next, running + queued), std::memory_order_seq_cst);
        epoch_.store(next, std::memory_order_seq_cst);
        return next;
    }

    // Returns how many workers are running. Call take_all() next.
    std::uint32_t close() noexcept {
        const Epoch next = after(epoch());
        assert(!is_open(next));
        epoch_.store(next, std::memory_order_seq_cst);
        tasks_.store(join(next, 0), std::memory_order_seq_cst);
        return split(running_.exchange(join(next, 0), order)).count;
    }

    // Calls `take` for each task, oldest first.
    template <typename Take>
    void take_all(Take take) noexcept {
        SegmentQueue::Detached detached;
        queue_.detach(detached);
        for (QueuedTask task; detached.take(task);) take(*unwrap(task));
    }

    LockFreeQueue* next_in_pool = nullptr;

private:
    static constexpr std::size_t spare_segments = 8;
    static constexpr std::memory_order order = std::memory_order_acq_rel;

    // The count is the upper half, so that it cannot carry into the epoch.
    static constexpr std::uint64_t one = std::uint64_t{1} << 32U;

    static Before split(std::uint64_t word) noexcept {
        return {Epoch{static_cast<std::uint32_t>(word)}, static_cast<std::uint32_t>(word / one)};
    }
    static std::uint64_t join(Epoch epoch, std::uint32_t count) noexcept {
        return count * one + static_cast<std::uint32_t>(epoch);
    }
    static Epoch after(Epoch epoch) noexcept {
        return Epoch{static_cast<std::uint32_t>(epoch) + 1};
    }

    // The queue carries only the entry's address, so closing needs no memory.
    static QueuedTask wrap(Entry& entry) noexcept { return {{}, as_word(&entry)}; }
    static Entry* unwrap(const QueuedTask& task) noexcept {
        return as_pointer<Entry>(static_cast<std::uintptr_t>(task.stamp));
    }

    Atomic<Epoch> epoch_{Epoch{}};
    Atomic<OutermostLimit*> owner_{nullptr};
    Atomic<std::int64_t> priority_{0};
    Atomic<std::uint32_t> permits_{0};
    alignas(false_sharing_range) Atomic<std::uint64_t> tasks_{0};
    alignas(false_sharing_range) Atomic<std::uint64_t> running_{0};
    SegmentQueue queue_{spare_segments};
};

}  // namespace threadpool::detail
