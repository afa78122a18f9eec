#pragma once

#include <cstddef>
#include <cstdint>

#include "../../detail/intrusive_list.hh"
#include "../sched/subqueue.hh"
#include "../sync/padding.hh"
#include "../sync/parking_lot.hh"

namespace threadpool::detail {

// A workload's `max_queued`. A task has a place from before it is pushed until it leaves the line.
// While there is room and nobody waits, a producer takes one with no lock. The rest wait in a list,
// and whoever frees a place hands it to the oldest. `tree` is the lock of the workload's tree.
class LineBound {
public:
    explicit LineBound(std::size_t most) noexcept : most_(most) {}

    void overfill() noexcept { entered_.fetch_add(1, std::memory_order_relaxed); }

    // False if there is no room by the deadline, or the pool has stopped. `when_full` runs before
    // any wait, under no lock.
    bool enter(Scheduler& pool, Mutex& tree, const Subqueue::Applicant& applicant,
               FunctionRef<void()> when_full) noexcept {
        if (!has_waiters_.load(std::memory_order_relaxed) && try_enter()) return true;
        if (applicant.may_overfill) return overfill(), true;
        WaitingProducer self;
        {
            const Lock lock(tree);
            if (waiters_.empty() && try_enter()) return true;
            if (applicant.deadline != no_waiting) {
                waiters_.push(self);
                has_waiters_.store(true, std::memory_order_relaxed);
            }
        }
        when_full();
        if (applicant.deadline == no_waiting) return false;
        ParkingLot::instance().wait_until(
            ParkingLot::key_of(&self), topic::finish, applicant.deadline,
            [&] {
                return self.has_place.load(std::memory_order_seq_cst) || !applicant.is_welcome();
            },
            {WaitReason::Kind::workload_room, &pool});
        const Lock lock(tree);
        if (self.has_place.load(std::memory_order_relaxed)) return true;
        remove(self);
        return false;
    }

    // These two need the tree's lock.

    void leave() noexcept {
        add_exclusively<std::uint64_t>(left_, 1);
        admit_waiters();
    }

    void set(std::size_t most) noexcept {
        most_.store(most, std::memory_order_relaxed);
        admit_waiters();
    }

private:
    struct WaitingProducer : ListLinks<WaitingProducer> {
        Atomic<bool> has_place{false};
    };

    // Both counts only rise, so an old `left` errs on the side of no room.
    bool try_enter() noexcept {
        const std::size_t most = most_.load(std::memory_order_relaxed);
        if (most == 0) return overfill(), true;
        const std::uint64_t left = left_.load(std::memory_order_acquire);
        for (std::uint64_t entered = entered_.load(std::memory_order_relaxed);
             entered - left < most;) {
            if (entered_.compare_exchange_strong(entered, entered + 1, std::memory_order_relaxed,
                                                 std::memory_order_relaxed)) {
                return true;
            }
        }
        return false;
    }

    void admit_waiters() noexcept {
        while (!waiters_.empty() && try_enter()) {
            WaitingProducer& oldest = *waiters_.oldest();
            remove(oldest);
            oldest.has_place.store(true, std::memory_order_seq_cst);
            ParkingLot::instance().unpark(ParkingLot::key_of(&oldest));
        }
    }

    void remove(WaitingProducer& waiter) noexcept {
        waiters_.remove(waiter);
        has_waiters_.store(!waiters_.empty(), std::memory_order_relaxed);
    }

    Atomic<std::uint64_t> left_{0};
    IntrusiveList<WaitingProducer> waiters_;
    [[maybe_unused]] Padding before_producers_{};
    Atomic<std::size_t> most_;
    Atomic<bool> has_waiters_{false};
    Atomic<std::uint64_t> entered_{0};
};

}  // namespace threadpool::detail
