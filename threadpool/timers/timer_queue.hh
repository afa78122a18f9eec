// Keeps alarms in order, and fires them.
#pragma once

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "../base/deadline.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "../sync/pool_clock.hh"
#include "../sync/timing.hh"
#include "alarm.hh"
#include "callback_pool.hh"

namespace threadpool::detail {

// A timer's task waits for two wakeups: the timers' thread's, and a worker's. The thread hides its
// own by waking early and spinning. It learns how early, so that it is late one time in five.
class EarlyWakeup {
public:
    Deadline wakeup_for(Deadline due) const noexcept {
        return due == no_deadline || due < no_waiting + lead_ ? due : due - lead_;
    }

    void learn(bool was_late) noexcept {
        const auto step = timing::early_wakeup_step;
        lead_ = std::clamp(was_late ? lead_ + 4 * step : lead_ - step, {}, timing::earliest_wakeup);
    }

private:
    std::chrono::microseconds lead_{};
};

inline constexpr Ticks never = INT64_MAX;

inline Ticks later_by(Ticks time, Ticks delay) noexcept {
    const Ticks wait = std::max<Ticks>(delay, 0);
    return time > never - wait ? never : time + wait;
}

// Alarms of one clock, earliest first and equals in the order added.
class TimerHeap {
public:
    // Returns `never` if there is none. It takes no lock.
    Ticks first_time() const noexcept { return first_time_.load(std::memory_order_seq_cst); }

    // Returns true if the alarm is now the first.
    bool push(Alarm& alarm, Ticks time) noexcept {
        const Lock lock(mutex_);
        alarm.is_in_heap_ = true;
        heap_.add(alarm, {time, arrivals_++});
        publish();
        return heap_.top() == &alarm;
    }

    // These three return false, or nothing, if the alarm is not here.

    // A repeating alarm that has fired must not fire again before its run has ended.
    bool reset(Alarm& alarm, Ticks time) noexcept {
        const Lock lock(mutex_);
        if (!alarm.is_in_heap_) return false;
        if (alarm.beat_ == Alarm::Beat::waiting) {
            reschedule(alarm, time);
        } else {
            alarm.beat_ = Alarm::Beat::reset;
            alarm.beat_time_ = time;
        }
        return true;
    }

    // For a repeating alarm whose run has ended. Returns when it is next due.
    std::optional<Ticks> repeat(Alarm& alarm, Ticks period, Ticks now) noexcept {
        const Lock lock(mutex_);
        if (!alarm.is_in_heap_) return std::nullopt;
        const Ticks next = alarm.beat_ == Alarm::Beat::reset
                               ? alarm.beat_time_
                               : later_by(now - (now - alarm.beat_time_) % period, period);
        alarm.beat_ = Alarm::Beat::waiting;
        reschedule(alarm, next);
        return next;
    }

    bool remove(Alarm& alarm) noexcept {
        const Lock lock(mutex_);
        if (!alarm.is_in_heap_) return false;
        erase(alarm);
        return true;
    }

    // Returns the first alarm, pinned, if it is due by `now`. Otherwise it returns null. With
    // `never` for the time, it takes any alarm, and takes a repeating one out for good.
    Alarm* pop(Ticks now) noexcept {
        const Lock lock(mutex_);
        while (heap_.top() && heap_.top()->rank().key <= now) {
            auto& alarm = static_cast<Alarm&>(*heap_.top());
            if (alarm.kind_ == Alarm::Kind::repeating && now != never) {
                alarm.beat_ = Alarm::Beat::fired;
                alarm.beat_time_ = alarm.rank().key;
                reschedule(alarm, never);
            } else {
                erase(alarm);
            }
            if (alarm.try_pin()) return &alarm;
        }
        return nullptr;
    }

private:
    void reschedule(Alarm& alarm, Ticks time) noexcept THREADPOOL_REQUIRES(mutex_) {
        heap_.remove(alarm);
        heap_.add(alarm, {time, alarm.rank().arrival});
        publish();
    }

    void erase(Alarm& alarm) noexcept THREADPOOL_REQUIRES(mutex_) {
        heap_.remove(alarm);
        alarm.is_in_heap_ = false;
        publish();
    }

    void publish() noexcept THREADPOOL_REQUIRES(mutex_) {
        const Heap::Node* const first = heap_.top();
        store_if_changed(first_time_, first ? first->rank().key : never);
    }

    Mutex mutex_;
    Atomic<Ticks> first_time_{never};
    Heap heap_ THREADPOOL_GUARDED_BY(mutex_);
    std::uint64_t arrivals_ THREADPOOL_GUARDED_BY(mutex_) = 0;
};

// What is behind a Timers: its alarms, and the thread that fires them. That thread runs no user
// code, so none can delay it.
//
// A setter changes a heap, and then reads when the thread will next look. The thread clears that
// time, and then reads the heaps. So one of them sees the other, and most setters take only their
// heap's lock.
class TimerQueue : public std::enable_shared_from_this<TimerQueue> {
public:
    TimerQueue() : callbacks_(std::in_place) {}

    // For a manual clock. The queue then has no thread, and its owner calls fire_one().
    explicit TimerQueue(PoolClock manual) : clock_(std::move(manual)), deadlines_(1) {}

    const PoolClock& own_clock() const noexcept { return clock_; }
    Ticks now() const noexcept {
        return std::chrono::nanoseconds(clock_.now().time_since_epoch()).count();
    }

    // These two are for a manual clock. The first is false if no alarm is due.
    bool fire_one() noexcept;
    Ticks first_time() noexcept { return next_alarm().time; }

    // For a manual clock too. It turns a time of the system's clock into one of its own. Throws
    // std::bad_alloc.
    Ticks from_system_time(Ticks time);

    // Throws std::bad_alloc for a clock that it has not had.
    TimerHeap& heap_for(Alarm::Kind kind, ReadClock clock);

    // These are as Alarm's set(), reset(), repeat() and unset(). A background thread leaves them to
    // its deputy.
    void add(Alarm& alarm, Ticks time);
    bool reset(Alarm& alarm, Ticks delay) noexcept;
    bool repeat(Alarm& alarm, Ticks period) noexcept;
    bool remove(Alarm& alarm) noexcept;

    // Ends the timers and sleeps. It waits for the threads, unless a deadline still needs them.
    // Then they exit by themselves after the last one.
    void close() noexcept;

    bool is_forked_child() const noexcept { return process_.is_forked_child(); }

private:
    class Thread;

    enum class State : std::uint8_t {
        open,
        closing,  // Only deadlines fire. The code that close() runs may still set more.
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

    // The alarm of the steady clock that is to fire next. With none, the time is `never`.
    struct NextAlarm {
        TimerHeap* heap;
        Ticks time;
    };

    void start_thread();
    bool is_on_steady_clock(const Alarm& alarm) const noexcept;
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
    void fire_steady() noexcept;
    void fire_other(OtherClock& clock) noexcept;
    std::optional<Ticks> read(OtherClock& clock) noexcept;
    bool sleep(Deadline latest) noexcept;

    Deadline next_look() const noexcept;
    bool look_by(Deadline time, bool is_early) noexcept THREADPOOL_REQUIRES(mutex_);
    Deadline wakeup() const noexcept THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const PoolClock clock_;
    std::optional<CallbackPool> callbacks_;  // A manual clock has none.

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
    bool is_firing_ THREADPOOL_GUARDED_BY(mutex_) = false;    // The thread is outside sleep().
    EarlyWakeup early_ THREADPOOL_GUARDED_BY(mutex_);
    os::ExitedThread exited_ THREADPOOL_GUARDED_BY(mutex_);

    // What from_system_time() has given since the manual clock last moved.
    std::map<Ticks, Ticks> converted_ THREADPOOL_GUARDED_BY(mutex_);
    Ticks converted_at_ THREADPOOL_GUARDED_BY(mutex_) = 0;
};

}  // namespace threadpool::detail
