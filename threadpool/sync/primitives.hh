// Everything that the scheduler synchronises or tells time with. The model checker replaces this
// file's contents and so runs the shipped code; see tests/model/relacy_primitives.hh.
#pragma once

#include "../base/atomic.hh"

#ifndef THREADPOOL_DETAIL_PRIMITIVES

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>

#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "../os/intrinsics.hh"
#include "../os/os.hh"
#include "item_ring.hh"

namespace threadpool::detail {

using RawMutex = std::mutex;
using Clock = std::chrono::steady_clock;
using os::block_signals;
using os::cpu_count;
using os::current_cpu;
using os::name_worker;
using os::start_worker_thread;
using os::ThreadSettings;

// A length or a count that was chosen for speed. The model shrinks it, so that a few tasks reach
// it.
constexpr std::size_t tuned(std::size_t value) noexcept {
    return value;
}

// The calling thread's own T. T has no destructor, so it works until the thread's very end.
template <typename T>
T& per_thread() noexcept {
    static thread_local T value;
    return value;
}

// The process's one T, which is never destroyed. T is constant-initialised, and its folder
// calls renew_after_fork() for it.
template <typename T>
T& per_process() noexcept {
    static NoDestructor<T> one;
    return one.value;
}

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic push)
#if defined(__SANITIZE_THREAD__) && !defined(__clang__) && __GNUC__ >= 11
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wtsan")  // No fence of ours publishes data.
#endif
inline void full_fence() noexcept {
    std::atomic_thread_fence(std::memory_order_seq_cst);
}
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)

// The same, for a thread whose last write of note was an atomic read-modify-write.
inline void fence_after_update() noexcept {
    if constexpr (os::updates_are_fences) {
        std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
        full_fence();
    }
}

class CondVar {
public:
    // Returns false once the deadline has passed. The largest time point sets no timer. May wake
    // early.
    bool wait_until(RawMutex& held, Clock::time_point deadline) noexcept {
        const os::CancellationDeferred deferred;
        std::unique_lock lock(held, std::adopt_lock);
        bool in_time = true;
        if (deadline == Clock::time_point::max()) {
            condition_.wait(lock);
        } else {
            in_time = condition_.wait_until(lock, deadline) == std::cv_status::no_timeout;
        }
        lock.release();
        return in_time;
    }
    void notify_one() noexcept { condition_.notify_one(); }
    void notify_all() noexcept { condition_.notify_all(); }

private:
    std::condition_variable condition_;
};

// Returns false if the time ran out. It is bounded by time, because the cost of cpu_relax() differs
// several-fold between CPUs.
template <typename Condition>
bool spin_until(Clock::time_point end, Condition condition) noexcept {
    do {
        for (int look = 0; look < 4; ++look) {
            if (condition()) return true;
            os::cpu_relax();
        }
    } while (Clock::now() < end);
    return false;
}

inline void spin_for(std::chrono::nanoseconds duration) noexcept {
    spin_until(Clock::now() + duration, [] { return false; });
}

inline void yield_cpu() noexcept {
    std::this_thread::yield();
}

inline void nap(std::chrono::nanoseconds duration) noexcept {
    const os::CancellationDeferred deferred;
    std::this_thread::sleep_for(duration);
}

}  // namespace threadpool::detail

#endif

namespace threadpool::detail {

// Gives each forked child a new per_process<T>(), since the parent's other threads may have been
// inside the old one.
template <typename... T>
void renew_after_fork() noexcept {
    os::at_fork(nullptr, nullptr, [] { (::new (&per_process<T>()) T(), ...); });
}

}  // namespace threadpool::detail
