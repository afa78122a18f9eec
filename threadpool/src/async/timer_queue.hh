// What is behind a Timers: its alarms, and the thread that rings them. That thread runs no user
// code, so none can delay it.
#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <memory>
#include <optional>

#include "../../detail/async/alarm.hh"
#include "../sync/mutex.hh"
#include "early_wakeup.hh"
#include "offload_threads.hh"
#include "timer_heap.hh"

namespace threadpool::detail {

inline constexpr Ticks never = INT64_MAX;

inline Ticks steady_ticks() noexcept {
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

inline Ticks later_by(Ticks time, Ticks delay) noexcept {
    return delay >= never - time ? never : time + std::max<Ticks>(delay, 0);
}

class TimerQueue : public std::enable_shared_from_this<TimerQueue> {
public:
    TimerQueue() : settings_(Options{1}), offloader_(std::make_shared<OffloadThreads>(settings_)) {}

    // These are as Alarm's set(), set_again() and unset().
    void add(Alarm& alarm, ReadClock clock, Ticks time);
    bool move(Alarm& alarm, Ticks time) noexcept;
    bool remove(Alarm& alarm) noexcept;

    // Ends the threads, and the alarms that are set.
    void close() noexcept;

    bool is_forked_child() const noexcept { return process_.is_forked_child(); }

private:
    class Thread;

    void drop_alarms() noexcept;
    void serve() noexcept;
    TimerHeap* heap_at(std::size_t index) noexcept;
    std::optional<Ticks> read_clock(TimerHeap& heap) noexcept;
    bool ring_first(TimerHeap& heap, Ticks now) noexcept;
    bool sleep(Deadline latest) noexcept;

    TimerHeap& heap_of(ReadClock clock) THREADPOOL_REQUIRES(mutex_);
    bool look_by(Deadline time, const Alarm* alarm = nullptr) noexcept THREADPOOL_REQUIRES(mutex_);
    Deadline wakeup() const noexcept THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const ThreadSettings settings_;
    const std::shared_ptr<OffloadThreads> offloader_;

    Mutex mutex_;
    CondVar changed_;  // For the thread, and for close() once that has been told to end.
    std::list<TimerHeap> heaps_ THREADPOOL_GUARDED_BY(mutex_);  // One for each clock. None leaves.
    Deadline next_look_ THREADPOOL_GUARDED_BY(mutex_) = no_waiting;
    bool wakes_early_ THREADPOOL_GUARDED_BY(mutex_) = false;  // It does so for that look.
    EarlyWakeup early_ THREADPOOL_GUARDED_BY(mutex_);
    bool has_thread_ THREADPOOL_GUARDED_BY(mutex_) = false;
    bool closed_ THREADPOOL_GUARDED_BY(mutex_) = false;
    os::ExitedThread exited_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
