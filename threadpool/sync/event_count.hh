#pragma once

#include <cstdint>

#include "../base/compiler.hh"
#include "../base/deadline.hh"
#include "mutex.hh"
#include "sleep.hh"

namespace threadpool::detail {

// Lets any number of threads wait for a condition on other data. When nobody waits, it costs the
// notifier a fence and a load. The idea is from Eigen.
//
// A waiter arms the event count and then reads the condition. A notifier changes the condition and
// then reads `armed_`. Each has a fence between its two steps, so at least one sees the other.
class EventCount {
public:
    // False if the deadline passed first. `condition` runs under no lock.
    template <typename Condition>
    bool wait_until(Deadline deadline, Condition condition, const WaitReason& reason = {}) {
        if (condition()) return true;
        if (deadline == no_waiting) return false;
        for (;;) {
            const std::uint64_t epoch = arm();
            full_fence();
            if (condition()) return true;
            const auto block = [this, epoch](Deadline real) { return await_change(epoch, real); };
            if (!sleep_for_event(reason, deadline, block) ||
                (deadline != no_deadline && waiters_now() >= deadline)) {
                return condition();
            }
        }
    }

    // For a notifier that would rather not wake anyone while the condition is still false.
    bool has_waiters() const noexcept {
        full_fence();
        return armed_.load(std::memory_order_relaxed);
    }

    void notify() noexcept {
        if (has_waiters()) wake_all();
    }

private:
    std::uint64_t arm() noexcept {
        const Lock lock(mutex_);
        armed_.store(true, std::memory_order_relaxed);
        return epoch_;
    }

    bool await_change(std::uint64_t epoch, Deadline deadline) noexcept {
        const Lock lock(mutex_);
        while (epoch_ == epoch) {
            if (deadline == no_waiting || !mutex_.wait_until(changed_, deadline)) return false;
        }
        return true;
    }

    THREADPOOL_DETAIL_NOINLINE void wake_all() noexcept {
        {
            const Lock lock(mutex_);
            armed_.store(false, std::memory_order_relaxed);
            ++epoch_;
        }
        changed_.notify_all();
    }

    Atomic<bool> armed_{false};  // Written under mutex_.
    Mutex mutex_;
    CondVar changed_;
    std::uint64_t epoch_ THREADPOOL_GUARDED_BY(mutex_) = 0;
};

}  // namespace threadpool::detail
