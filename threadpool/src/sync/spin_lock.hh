#pragma once

#include <algorithm>
#include <chrono>

#include "primitives.hh"

namespace threadpool::detail {

// A lock for sections of a few nanoseconds.
//
// Nobody is woken on release: unlock() is one plain store, and the last access to the lock, so the
// next holder may destroy it. A contender backs off for whole microseconds, which lets the holder
// run many sections with its cache lines warm. If the holder has been descheduled the contender
// sleeps; yielding would not let a holder of lower real-time priority run.
class SpinLock {
public:
    void lock() noexcept { static_cast<void>(lock_and_time()); }

    // Returns how long it waited. The clock is read only if the lock is contended.
    [[gnu::always_inline]] std::chrono::nanoseconds lock_and_time() noexcept {
        return try_lock() ? std::chrono::nanoseconds::zero() : contend();
    }

    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    static constexpr std::chrono::nanoseconds first_pause{250};
    static constexpr std::chrono::nanoseconds longest_spin{8'000};
    static constexpr std::chrono::nanoseconds longest_nap{1'000'000};

    bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }

    [[gnu::noinline]] std::chrono::nanoseconds contend() noexcept {
        const auto start = Clock::now();
        for (auto pause = first_pause;; pause = std::min(pause * 2, longest_nap)) {
            if (pause <= longest_spin) {
                spin_for(pause);
            } else {
                nap(pause);
            }
            if (try_lock()) return Clock::now() - start;
        }
    }

    Atomic<bool> held_{false};
};

// Holds a SpinLock, and adds the time spent waiting for it to `waited`.
class TimedGuard {
public:
    TimedGuard(SpinLock& lock, std::chrono::nanoseconds& waited) noexcept : lock_(lock) {
        waited += lock_.lock_and_time();
    }
    TimedGuard(const TimedGuard&) = delete;
    TimedGuard& operator=(const TimedGuard&) = delete;
    ~TimedGuard() { lock_.unlock(); }

private:
    SpinLock& lock_;
};

// For an atomic that is written under a lock and read without one: no locked instruction needed.
template <typename T, typename Amount>
void add_locked(Atomic<T>& value, Amount amount) noexcept {
    value.store(value.load(std::memory_order_relaxed) + static_cast<T>(amount),
                std::memory_order_release);
}

// For atomics that no other thread is using.
template <typename T>
void swap_unshared(Atomic<T>& one, Atomic<T>& other) noexcept {
    const T first = one.load(std::memory_order_relaxed);
    one.store(other.load(std::memory_order_relaxed), std::memory_order_relaxed);
    other.store(first, std::memory_order_relaxed);
}

}  // namespace threadpool::detail
