// Everything that the scheduler synchronises or tells time with. The model checker replaces this
// file's contents and so runs the shipped code; see tests/model/relacy_primitives.hh.
//
// A plain std::atomic elsewhere in the library holds a statistic, a hint or a reference count.
#pragma once

#ifdef THREADPOOL_DETAIL_PRIMITIVES
#include THREADPOOL_DETAIL_PRIMITIVES
#else

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cancellation.hh"
#include "os.hh"
#include "unit_stream.hh"

namespace threadpool::detail {

template <typename T>
using Atomic = std::atomic<T>;
using Mutex = std::mutex;
using Clock = std::chrono::steady_clock;
using os::start_thread;
using os::thread_role;

// Data that atomics, and no one lock, hand from thread to thread. The model checker sees its races.
template <typename T>
class Plain {
public:
    const T& read() const noexcept { return value_; }
    T& write() noexcept { return value_; }

private:
    T value_{};
};

class CondVar {
public:
    // False once the deadline has passed. The largest time point sets no timer. May wake early.
    bool wait_until(std::unique_lock<Mutex>& lock, Clock::time_point deadline) noexcept {
        const CancellationDeferred deferred;
        if (deadline != Clock::time_point::max()) {
            return condition_.wait_until(lock, deadline) == std::cv_status::no_timeout;
        }
        condition_.wait(lock);
        return true;
    }
    void notify_one() noexcept { condition_.notify_one(); }
    void notify_all() noexcept { condition_.notify_all(); }

private:
    std::condition_variable condition_;
};

inline void cpu_relax() noexcept {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on most ARM cores.
#endif
}

// Bounded by time, because the cost of cpu_relax() differs several-fold between CPUs.
inline void spin_for(std::chrono::nanoseconds duration) noexcept {
    const Clock::time_point end = Clock::now() + duration;
    do {
        cpu_relax();
    } while (Clock::now() < end);
}

inline void yield_cpu() noexcept {
    std::this_thread::yield();
}

inline void nap(std::chrono::nanoseconds duration) noexcept {
    const CancellationDeferred deferred;
    std::this_thread::sleep_for(duration);
}

}  // namespace threadpool::detail

#endif
