// The bound on the tasks that wait in a limit or a workload.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../base/intrusive_list.hh"
#include "../pool/limiter.hh"
#include "../pool/scheduler.hh"
#include "../sync/mutex.hh"
#include "../sync/parking_lot.hh"
#include "../sync/sleep.hh"

namespace threadpool::detail {

// A task has a place from before it is pushed until it leaves the queue. While there is room and
// nobody waits, neither side takes a lock. Other producers wait in a list, and whoever frees a
// place hands it to the oldest.
//
// A producer sets `has_waiters_` and then looks for room. A task that leaves makes room and then
// reads the flag. So one of them sees the other, and no producer sleeps beside a free place.
class QueueBound {
public:
    // `most` is 0 for no bound. Call admit_waiters() after changing it.
    explicit QueueBound(const Atomic<std::size_t>& most) noexcept : most_(most) {}

    void overfill() noexcept { entered_.fetch_add(1, std::memory_order_relaxed); }

    // Returns false if there is no room by the deadline, or if the pool or the token has stopped.
    bool enter(Scheduler& pool, const Limiter::Applicant& applicant) noexcept {
        if (!has_waiters_.load(std::memory_order_relaxed) && try_enter()) return true;
        if (applicant.may_overfill) {
            overfill();
            return true;
        }
        WaitingProducer self;
        {
            const Lock lock(mutex_);
            waiters_.push(self);
            has_waiters_.store(true, std::memory_order_seq_cst);
            hand_out_places();
            if (self.has_place.load(std::memory_order_relaxed)) return true;
            if (applicant.deadline == no_waiting) remove(self);
        }
        pool.waker().retry();  // The queue may be full only because a thread could not be made.
        if (applicant.deadline == no_waiting) return false;
        await_place(self, pool, applicant);
        const Lock lock(mutex_);
        if (self.has_place.load(std::memory_order_relaxed)) return true;
        remove(self);
        return false;
    }

    void leave() noexcept {
        left_.fetch_add(1, std::memory_order_seq_cst);
        if (has_waiters_.load(std::memory_order_seq_cst)) admit_waiters();
    }

    void admit_waiters() noexcept {
        const Lock lock(mutex_);
        hand_out_places();
    }

private:
    struct WaitingProducer : ListLinks<WaitingProducer> {
        Atomic<bool> has_place{false};
    };

    static void await_place(WaitingProducer& self, Scheduler& pool,
                            const Limiter::Applicant& applicant) noexcept {
        const ParkingLot::Key key = ParkingLot::key_of(&self);
        const auto is_over = [&] {
            return self.has_place.load(std::memory_order_seq_cst) || !applicant.is_welcome() ||
                   (applicant.stop && applicant.stop->is_stopped());
        };
        const auto wait = [&] {
            ParkingLot::instance().wait_until(key, topic::finish, applicant.deadline, is_over,
                                              {WaitReason::Kind::limit_room, &pool});
        };
        Stoppable::wait_with(applicant.stop, wait, [key] { ParkingLot::instance().unpark(key); });
    }

    // Both counts only rise, so an old `left` errs on the side of no room.
    bool try_enter() noexcept {
        const std::size_t most = most_.load(std::memory_order_relaxed);
        if (most == 0) {
            overfill();
            return true;
        }
        const std::uint64_t left = left_.load(std::memory_order_seq_cst);
        std::uint64_t entered = entered_.load(std::memory_order_relaxed);
        while (entered - left < most) {
            if (entered_.compare_exchange_strong(entered, entered + 1, std::memory_order_relaxed,
                                                 std::memory_order_relaxed)) {
                return true;
            }
        }
        return false;
    }

    void hand_out_places() noexcept THREADPOOL_REQUIRES(mutex_) {
        while (!waiters_.empty() && try_enter()) {
            WaitingProducer& oldest = *waiters_.oldest();
            remove(oldest);
            oldest.has_place.store(true, std::memory_order_seq_cst);
            ParkingLot::instance().unpark(ParkingLot::key_of(&oldest));
        }
    }

    void remove(WaitingProducer& waiter) noexcept THREADPOOL_REQUIRES(mutex_) {
        waiters_.remove(waiter);
        if (waiters_.empty()) has_waiters_.store(false, std::memory_order_seq_cst);
    }

    // The workers write this.
    Atomic<std::uint64_t> left_{0};

    // Both sides read these, and they are written only when the queue is full.
    const Atomic<std::size_t>& most_;
    Atomic<bool> has_waiters_{false};
    Mutex mutex_;  // It is taken after a tree's lock.
    IntrusiveList<WaitingProducer> waiters_ THREADPOOL_GUARDED_BY(mutex_);

    // The producers write this. The members above keep it off the cache line of `left_`.
    Atomic<std::uint64_t> entered_{0};
};

}  // namespace threadpool::detail
