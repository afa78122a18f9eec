// The places where a pool's forks wait.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../base/compiler.hh"
#include "../sync/mutex.hh"
#include "task_set.hh"
#include "work_deque.hh"

namespace threadpool::detail {

// A pool's deques, with a bit for each that may have tasks. Only a deque's owner changes its bit,
// so a pool that forks nothing reads one word, and a thief reads only the deques in use.
class DequeSet {
    struct Block;

public:
    static constexpr std::uint64_t all_bits = UINT64_MAX;

    // A deque, and its owner's record of its bit. Deques in different blocks share bits.
    class Member : public WorkDeque {
    public:
        std::size_t number() const noexcept { return number_; }
        std::uint64_t bit() const noexcept { return bit_; }

        // Call it before a push.
        void activate() noexcept {
            if (active_) return;
            active_ = true;
            block_->active.fetch_add(bit_, std::memory_order_seq_cst);
        }

        void deactivate_if_empty() noexcept {
            if (!active_ || size() != 0) return;
            active_ = false;
            block_->active.fetch_sub(bit_, std::memory_order_seq_cst);
            shrink();
        }

    private:
        friend class DequeSet;

        Block* block_ = nullptr;
        std::size_t number_ = 0;
        std::uint64_t bit_ = 0;
        bool active_ = false;
    };

    DequeSet() = default;
    DequeSet(const DequeSet&) = delete;
    DequeSet& operator=(const DequeSet&) = delete;
    ~DequeSet() {
        for (const Block* block = first_.following(); block;) {
            delete std::exchange(block, block->following());
        }
    }

    // It takes one caller at a time. `deque` must last as long as this does. Throws std::bad_alloc.
    void add(Member& deque) {
        if (last_->count == width) {
            auto* const block = new Block;
            last_->next.store(block, std::memory_order_seq_cst);
            last_ = block;
        }
        deque.block_ = last_;
        deque.number_ = size_++;
        deque.bit_ = std::uint64_t{1} << last_->count;
        last_->deques[last_->count++] = &deque;
    }

    bool any_active() const noexcept {
        for (const Block* block = &first_; block; block = block->following()) {
            if (block->active_bits() != 0) return true;
        }
        return false;
    }

    // Calls `visit(deque)` for the active ones among `bits`, until it is true. Thieves give
    // different `start`s, so that they do not all meet at one deque.
    template <typename Visit>
    bool find(std::uint64_t bits, std::size_t start, Visit visit) const noexcept {
        const std::uint64_t first = all_bits << (start % width);
        for (const Block* block = &first_; block; block = block->following()) {
            const std::uint64_t active = block->active_bits() & bits;
            for (std::uint64_t left : {active & first, active & ~first}) {
                for (; left != 0; left &= left - 1) {
                    if (visit(*block->deques[lowest_bit(left)])) return true;
                }
            }
        }
        return false;
    }

private:
    static constexpr std::size_t width = tuned(64);

    struct Block {
        Block* following() const noexcept { return next.load(std::memory_order_seq_cst); }
        std::uint64_t active_bits() const noexcept {
            return active.load(std::memory_order_seq_cst);
        }

        Atomic<std::uint64_t> active{0};
        Atomic<Block*> next{nullptr};
        [[maybe_unused]] Padding after_active{};
        std::array<WorkDeque*, width> deques{};  // Each is written before its bit is first set.
        std::size_t count = 0;
    };

    Block first_;
    Block* last_ = &first_;
    std::size_t size_ = 0;
};

// A fork in the InjectionQueue. It lives in a cell.
struct Injected : Awaited::Link {
    Fork fork;
    Precedence precedence;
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
        if (set.queued.empty()) sets_.add(set, task.precedence);
        set.queued.push(task);
        store_if_changed(set.has_injected, true);
        sets_.publish(size() + 1);
    }

    // Returns null if no task's key is as low as `key`.
    Injected* pop_best(std::int64_t key) noexcept {
        const TimedLock lock(mutex_);
        auto* const best = static_cast<TaskSet*>(sets_.top());
        return best && oldest(*best).precedence.key <= key ? pop_locked(*best) : nullptr;
    }

    // Returns null if the set has none.
    Injected* pop(TaskSet& set) noexcept {
        if (!set.has_injected.load(std::memory_order_seq_cst)) return nullptr;
        const TimedLock lock(mutex_);
        return set.queued.empty() ? nullptr : pop_locked(set);
    }

    // These take no lock.
    std::size_t size() const noexcept { return sets_.size(); }
    std::optional<Precedence> best() const noexcept { return sets_.best(); }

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
            sets_.add(set, oldest(set).precedence);
        }
        sets_.publish(size() - 1);
        return task;
    }

    Mutex mutex_;
    PrecedenceHeap sets_;
};

}  // namespace threadpool::detail
