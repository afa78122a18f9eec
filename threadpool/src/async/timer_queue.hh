// What is behind a Timers: its alarms, and the thread that rings them. That thread runs no user
// code, so none can delay it.
//
// A setter changes a heap, and then reads when the thread will next look. The thread clears that
// time, and then reads the heaps. So one of them sees the other, and most setters take only their
// heap's lock.
#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <memory>
#include <optional>

#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "../sync/pool_clock.hh"
#include "early_wakeup.hh"
#include "offload_threads.hh"
#include "timer_heap.hh"

namespace threadpool::detail {

inline Ticks later_by(Ticks time, Ticks delay) noexcept {
    return delay >= never - time ? never : time + std::max<Ticks>(delay, 0);
}

class TimerQueue : public std::enable_shared_from_this<TimerQueue> {
public:
    TimerQueue() : thread_parts_(std::in_place) {}

    // For a manual clock. The queue then has no thread, and its owner calls ring_one().
    explicit TimerQueue(PoolClock manual) : clock_(std::move(manual)), deadlines_(1) {}

    const PoolClock& own_clock() const noexcept { return clock_; }
    Ticks now() const noexcept {
        return std::chrono::nanoseconds(clock_.now().time_since_epoch()).count();
    }

    // These two are for a manual clock. The first is false if no alarm is due.
    bool ring_one() noexcept;
    Ticks first_time() noexcept { return next_alarm().time; }

    // Throws std::bad_alloc for a clock that it has not had.
    TimerHeap& heap_for(Alarm::Kind kind, ReadClock clock);

    // These are as Alarm's set(), set_again() and unset().
    void add(Alarm& alarm, Ticks time);
    bool move(Alarm& alarm, Ticks time) noexcept;

    bool remove(Alarm& alarm) noexcept;

    // Ends the timers and sleeps. It waits for the threads, unless a deadline still needs them.
    // Then they exit by themselves after the last one.
    void close() noexcept;

    bool is_forked_child() const noexcept { return process_.is_forked_child(); }

private:
    class Thread;

    enum class State : std::uint8_t {
        open,
        closing,  // Only deadlines ring. The code that close() runs may still set more.
        closed,   // None will be set any more, so the thread exits when none is left.
    };

    // Any but the steady clock. The queue's lock guards the fields.
    struct OtherClock : TimerHeap {
        explicit OtherClock(ReadClock source) noexcept : read(source) {}

        const ReadClock read;
        std::optional<Ticks> reading;  // Another thread has left it here.
        bool is_being_read = false;
        Deadline next_reading = no_waiting;
    };

    // The alarm of the steady clock that is to ring next. With none, the time is `never`.
    struct NextAlarm {
        TimerHeap* heap;
        Ticks time;
    };

    struct ThreadParts {
        ThreadParts()
            : settings(Options{1}), offloader(std::make_shared<OffloadThreads>(settings)) {}

        const ThreadSettings settings;
        const std::shared_ptr<OffloadThreads> offloader;
    };

    void start_thread();
    void on_new_first(const Alarm& alarm, Ticks time) noexcept;
    void drop_timers() noexcept;
    void set_state(State next) noexcept;
    void await_thread(bool until_exit) noexcept;
    NextAlarm next_alarm() noexcept;
    bool is_spent() noexcept;
    OtherClock* other_clock(std::size_t index) noexcept;

    // These are for the thread.
    void serve() noexcept;
    bool is_open() const noexcept;
    void ring_steady() noexcept;
    void ring_other(OtherClock& clock) noexcept;
    std::optional<Ticks> read(OtherClock& clock) noexcept;
    bool sleep(Deadline latest) noexcept;

    Deadline next_look() const noexcept;
    bool look_by(Deadline time, bool is_early) noexcept THREADPOOL_REQUIRES(mutex_);
    Deadline wakeup() const noexcept THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const PoolClock clock_;
    const std::optional<ThreadParts> thread_parts_;

    // A server sets a deadline for each request, and those promise no order.
    PerCpu<TimerHeap> deadlines_;

    // These are written under mutex_.
    Atomic<Deadline::rep> next_look_{no_waiting.time_since_epoch().count()};
    Atomic<bool> has_thread_{false};
    Atomic<State> state_{State::open};
    Relaxed<bool> has_other_clock_;
    [[maybe_unused]] Padding before_steady_{};
    TimerHeap steady_;

    Mutex mutex_;
    CondVar changed_;  // For the thread, and for close() once that has been told to end.
    std::list<OtherClock> other_clocks_ THREADPOOL_GUARDED_BY(mutex_);  // None leaves.
    bool wakes_early_ THREADPOOL_GUARDED_BY(mutex_) = false;  // It does so for the next look.
    bool is_ringing_ THREADPOOL_GUARDED_BY(mutex_) = false;   // The thread is outside sleep().
    EarlyWakeup early_ THREADPOOL_GUARDED_BY(mutex_);
    os::ExitedThread exited_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
