#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../../../likely.h"
#include "../../detail/compiler.hh"
#include "../../detail/deadline.hh"
#include "../../detail/function_ref.hh"
#include "../sync/mutex.hh"
#include "../sync/padding.hh"
#include "../sync/waiter.hh"
#include "run_queue.hh"

namespace threadpool::detail {

// Which submissions are let in, by the pool's phase and the queue's bound. An open pool with no
// bound lets everyone in, and its producers only read the two atomics.
//
// Producers wait for room in a list, first come, first served. Whoever makes room admits the oldest
// and pushes its tasks for it. So they enter the queue in that order, and each is woken once.
class Admission {
public:
    // Runs under the lock, on any thread, when the request is granted. True if it has pushed the
    // tasks. Otherwise their place is reserved until end_reservation().
    using OnGranted = FunctionRef<bool()>;

    struct Request {
        std::size_t count;
        std::int64_t priority;
        Phase last_phase;
        bool may_overfill;
        OnGranted on_granted;
    };

    Admission(LifeCycle& life, RunQueue& queue, std::size_t max_queued) noexcept
        : life_(life), queue_(queue), max_queued_(max_queued) {}

    std::size_t max_queued() const noexcept { return max_queued_.load(std::memory_order_relaxed); }

    // False if the pool has stopped, or has no room by the deadline. `when_full` runs before any
    // wait, under no lock.
    bool admit(const Request& request, Deadline deadline, FunctionRef<void()> when_full) noexcept {
        std::optional<WaitingProducer> self;
        {
            const TimedLock lock(mutex_);
            if (life_.phase() > request.last_phase) return false;
            if (request.may_overfill ||
                (waiters_.empty() && fits(request.count, request.priority))) {
                grant(request);
                return true;
            }
            if (deadline != no_waiting) {
                waiters_.push(self.emplace(request));
                has_waiters_.store(true, std::memory_order_seq_cst);
            }
        }
        when_full();
        if (!self) return false;
        admit_waiters();
        if (self->wait_until(deadline, mutex_, &waiters_)) return self->granted;
        admit_waiters();  // The next may need less room than this one did.
        return false;
    }

    // Runs `push` under the lock, so that the tasks are never counted twice, or not at all.
    void end_reservation(std::size_t count, FunctionRef<void()> push) noexcept {
        Wakeups wakeups;
        const TimedLock lock(mutex_);
        push();
        reserved_ -= count;
        admit_waiters(wakeups);
    }

    // Holds a place, if one is free, for a task that waits outside the queue. If this is true,
    // release_place() is owed. The place keeps out only the tasks that would not run before it.
    bool try_hold_place(std::int64_t priority) noexcept {
        if (max_queued() == 0) return false;
        const TimedLock lock(mutex_);
        if (!waiters_.empty() || !fits(1, INT64_MAX)) return false;
        best_holder_ = held_++ == 0 ? priority : std::min(best_holder_, priority);
        return true;
    }

    void release_place() noexcept {
        Wakeups wakeups;
        const TimedLock lock(mutex_);
        --held_;
        admit_waiters(wakeups);
    }

    // Call it after tasks leave the queue. A producer sets `has_waiters_` and then reads the queue,
    // and a consumer changes the queue and then reads the flag, so one of them sees the other.
    void on_room() noexcept {
        if (unlikely(has_waiters_.load(std::memory_order_seq_cst))) admit_waiters();
    }

    void set_max_queued(std::size_t bound) noexcept {
        Wakeups wakeups;
        const TimedLock lock(mutex_);
        max_queued_.store(bound, std::memory_order_relaxed);
        admit_waiters(wakeups);
    }

    // Moves the pool on to `ending` or `finished`, and refuses the producers that are waiting. The
    // lock keeps one of those from being granted room after the change.
    void close(Phase next) noexcept {
        Wakeups wakeups;
        const TimedLock lock(mutex_);
        life_.advance(next);
        while (!waiters_.empty()) wakeups.choose(waiters_, *waiters_.oldest());
    }

    // True for the one caller that finds an ending pool drained.
    bool end_if(FunctionRef<bool()> is_drained) noexcept {
        const TimedLock lock(mutex_);
        if (life_.phase() != Phase::ending || !is_drained()) return false;
        life_.advance(Phase::ended);
        return true;
    }

private:
    struct WaitingProducer : Waiter {
        explicit WaitingProducer(const Request& wanted) noexcept : request(wanted) {}

        const Request& request;
        bool granted = false;
    };

    // A batch above the bound fits an empty queue.
    bool fits(std::size_t count, std::int64_t priority) noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::size_t bound = max_queued();
        if (bound == 0) return true;
        const std::size_t most_before = count < bound ? bound - count : 0;
        const std::size_t taken = reserved_ + (priority < best_holder_ ? 0 : held_);
        return taken <= most_before && queue_.holds_at_most(most_before - taken, head_seen_);
    }

    void grant(const Request& request) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (!request.on_granted()) reserved_ += request.count;
    }

    THREADPOOL_DETAIL_NOINLINE void admit_waiters() noexcept {
        Wakeups wakeups;
        const TimedLock lock(mutex_);
        admit_waiters(wakeups);
    }

    void admit_waiters(Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_) {
        while (auto* oldest = static_cast<WaitingProducer*>(waiters_.oldest())) {
            if (!fits(oldest->request.count, oldest->request.priority)) return;
            grant(oldest->request);
            oldest->granted = true;
            wakeups.choose(waiters_, *oldest);
        }
        if (has_waiters_.load(std::memory_order_relaxed)) {
            has_waiters_.store(false, std::memory_order_relaxed);
        }
    }

    // Read for every task. Written under mutex_.
    LifeCycle& life_;
    RunQueue& queue_;
    Atomic<std::size_t> max_queued_;
    Atomic<bool> has_waiters_{false};
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;  // Taken before the queue's locks.
    IntrusiveList<Waiter> waiters_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t reserved_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t held_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::int64_t best_holder_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    Ticket head_seen_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    [[maybe_unused]] Padding after_mutex_{};
};

}  // namespace threadpool::detail
