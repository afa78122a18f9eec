#pragma once

#include <cstdint>
#include <mutex>

#include "deadline.hh"
#include "primitives.hh"

namespace threadpool::detail {

// Lets any number of threads wait for a condition that some other lock guards, at the cost of one
// load to the notifier when nobody waits. An event count, after Eigen's.
//
// The condition must take that lock, and notify() must follow the change made under it. Then either
// the waiter's look comes after the change and sees it, or comes before, and the notifier sees
// `armed_`.
class Watch {
public:
    // False if the deadline passed first. `condition` runs under no lock.
    template <typename Condition>
    bool wait_until(Deadline deadline, Condition condition) {
        if (condition()) return true;
        if (deadline == no_waiting) return false;
        for (;;) {
            const std::uint64_t epoch = arm();
            if (condition()) return true;
            if (!sleep(epoch, deadline)) return condition();
        }
    }

    void notify() noexcept {
        if (armed_.load(std::memory_order_relaxed)) wake_all();
    }

private:
    std::uint64_t arm() noexcept {
        const std::lock_guard lock(mutex_);
        armed_.store(true, std::memory_order_relaxed);
        return epoch_;
    }

    bool sleep(std::uint64_t epoch, Deadline deadline) noexcept {
        std::unique_lock lock(mutex_);
        while (epoch_ == epoch) {
            if (!changed_.wait_until(lock, deadline)) return false;
        }
        return deadline == no_deadline || Clock::now() < deadline;
    }

    [[gnu::noinline]] void wake_all() noexcept {
        {
            const std::lock_guard lock(mutex_);
            armed_.store(false, std::memory_order_relaxed);
            ++epoch_;
        }
        changed_.notify_all();
    }

    Atomic<bool> armed_{false};  // Written under mutex_.
    Mutex mutex_;
    CondVar changed_;
    std::uint64_t epoch_ = 0;  // Guarded by mutex_.
};

}  // namespace threadpool::detail
