// What is behind a Timers.
//
// A timer is pending, then submitted, then running, and then it has ended or is pending again. Each
// step is taken under one lock, so of a cancel and a start exactly one wins. Whoever ends a timer
// destroys its function, but for one that is running, which is left to its worker.
//
// A repeating timer stays in its heap meanwhile, due never. So setting it again needs no memory.
#pragma once

#include <list>
#include <memory>

#include "../../detail/async/timer.hh"
#include "../sync/mutex.hh"
#include "early_wakeup.hh"
#include "timer_heap.hh"

namespace threadpool::detail {

class TimerQueue : public std::enable_shared_from_this<TimerQueue> {
public:
    class Task;

    TimerQueue() : settings_(Options{1}) {}

    // `period` is 0 for a timer that fires once. If this throws, the timer has not been added.
    void add(const std::shared_ptr<TimerState>& timer, ReadClock clock, Ticks time, Ticks period);

    bool cancel(TimerState& timer) noexcept;

    // Ends the thread, and the timers that are pending.
    void close() noexcept;

    bool is_forked_child() const noexcept { return process_.is_forked_child(); }

private:
    class Thread;

    // What a timer lets go of when it leaves its heap, to be destroyed under no lock.
    struct Released {
        std::shared_ptr<TimerState> timer;
        SchedulerHandle pool;
    };

    void serve() noexcept;
    bool submit_first(TimerHeap& heap, Ticks now) noexcept;
    bool sleep() noexcept;
    bool begin_run(TimerState& timer) noexcept;
    void end_turn(TimerState& timer, bool has_run, bool may_repeat) noexcept;

    TimerHeap& heap_of(ReadClock clock) THREADPOOL_REQUIRES(mutex_);
    void remove(TimerState& timer, Released& released) noexcept THREADPOOL_REQUIRES(mutex_);
    bool look_by(Deadline time) noexcept THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const ThreadSettings settings_;

    Mutex mutex_;
    CondVar changed_;  // For the thread, and for close() once that has been told to end.
    std::list<TimerHeap> heaps_ THREADPOOL_GUARDED_BY(mutex_);  // One for each clock. None leaves.
    Deadline next_look_ THREADPOOL_GUARDED_BY(mutex_) = no_waiting;
    EarlyWakeup early_ THREADPOOL_GUARDED_BY(mutex_);
    bool has_thread_ THREADPOOL_GUARDED_BY(mutex_) = false;
    bool closed_ THREADPOOL_GUARDED_BY(mutex_) = false;
    os::ExitedThread exited_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
