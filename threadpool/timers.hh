/// @file
/// Tasks for later, sleeps and timeouts. See docs/timers.md.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "base/errors.hh"
#include "future.hh"
#include "stop.hh"
#include "timers/alarm.hh"

namespace threadpool {

namespace detail {
class ManualHandle;
}  // namespace detail

/// What a future fails with when its timeout has come first.
class TimedOut : public Cancelled {
public:
    TimedOut() : Cancelled("threadpool: timed out") {}
};

/// A copyable handle. It may outlive its Timers, and dropping it cancels nothing.
class Timer {
public:
    Timer() noexcept = default;  ///< Makes a handle of no timer.

    /// Makes another handle of the same timer.
    Timer(const Timer& other) noexcept : state_(other.state_) {
        if (state_) state_->retain();
    }

    /// Takes the handle of `other`, which then names no timer.
    Timer(Timer&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}

    /// Makes this a handle of the other's timer, and cancels nothing.
    Timer& operator=(Timer other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    ~Timer() {
        if (state_) state_->release();
    }

    /// Returns true if this call has kept the function from starting, or from starting again. It
    /// destroys the function, or if that is running, the worker does so afterwards. It never waits.
    bool cancel() const noexcept { return state_ && state_->cancel(false); }

    /// Behaves as cancel(), and then waits until the function has returned and been destroyed.
    /// Called from the function itself, it does not wait.
    bool cancel_and_wait() const noexcept { return state_ && state_->cancel(true); }

    /// Moves the timer's next run to `delay` from now, so 0 makes it due at once. A repeating timer
    /// keeps its period from there. Returns false once the timer has been cancelled, or a single
    /// one has been submitted.
    template <typename Rep, typename Period>
    bool reset(std::chrono::duration<Rep, Period> delay) const noexcept {
        return state_ && state_->reset(detail::to_ticks(delay, true));
    }

private:
    friend class Timers;

    detail::TimerState* state_ = nullptr;  // The handle has a reference to it.
};

/// Submits functions when they are due, to any number of pools: never early, and equal times in the
/// order set. Its thread starts at first use, runs none of your code, and goes over a queue's
/// bound. When `where` stops, its timers and sleeps are dropped, and counted as discarded.
///
/// Every method may be called from any thread. They throw std::system_error if the thread cannot be
/// made, and std::invalid_argument for a null function.
class Timers {
public:
    Timers();

    /// Given a ManualPool, it follows that pool's clock, and has no thread. See testing.hh.
    explicit Timers(const detail::ManualHandle& pool);

    Timers(const Timers&) = delete;
    Timers& operator=(const Timers&) = delete;

    /// Destroys the functions that are not yet submitted, and breaks the sleeps. Its timeouts and
    /// its stop_after()s still come, and its thread stays until the last has. A timer's function
    /// may call it.
    ~Timers();

    /// Returns the time by which its delays are measured: the steady clock's, or a ManualPool's.
    std::chrono::steady_clock::time_point now() const noexcept;

    /// Submits `function` to `where` once `delay` has passed. A delay of 0 or less is due at once,
    /// and the max() of any duration never is.
    template <typename Rep, typename Period, typename Function, typename = detail::CarriedContext>
    Timer after(const Executor& where, std::chrono::duration<Rep, Period> delay,
                Function&& function) {
        return add(where, nullptr, time_after(delay), 0, std::forward<Function>(function));
    }

    /// Submits `function` to `where` at that time. It follows the time point's own clock.
    template <typename Clock, typename Duration, typename Function,
              typename = detail::CarriedContext>
    Timer at(const Executor& where, std::chrono::time_point<Clock, Duration> time,
             Function&& function) {
        const auto [clock, ticks] =
            clock_for(detail::reader_of<Clock>(), detail::to_ticks(time.time_since_epoch(), true));
        return add(where, clock, ticks, 0, std::forward<Function>(function));
    }

    /// Submits `function` in each period, first after one has passed. It does not drift or overlap
    /// itself, and skips the beats that pass while it is queued or running.
    template <typename Rep, typename Period, typename Function, typename = detail::CarriedContext>
    Timer every(const Executor& where, std::chrono::duration<Rep, Period> period,
                Function&& function) {
        const detail::Ticks ticks = detail::to_ticks(period, true);
        if (ticks <= 0)
            detail::throw_error(std::invalid_argument("threadpool: a period must be above 0"));
        return add(where, nullptr, time_after(period), ticks, std::forward<Function>(function));
    }

    /// Returns a future that is ready after `delay`. That is on time, however busy `where` is. If
    /// the pool stops first, it is a broken promise. Its timer is freed when it is cancelled, or
    /// when nobody can read it any more.
    template <typename Rep, typename Period, typename = detail::CarriedContext>
    [[nodiscard]] Future<void> sleep(const Executor& where,
                                     std::chrono::duration<Rep, Period> delay) {
        return add_sleep(where, time_after(delay));
    }

    /// Returns a future with that one's result, or TimedOut if `delay` passes first, and then
    /// cancels the future. It does not wait for a function that is running. A delay of 0 or less
    /// has passed already.
    template <typename T, typename Rep, typename Period>
    [[nodiscard]] Future<T> timeout(Future<T>&& future, std::chrono::duration<Rep, Period> delay) {
        if (future.ready()) return std::move(future);
        auto timed = detail::make_state<detail::TimeoutOf<T>>(detail::Cells{}, checked_queue());
        auto& source = detail::FutureAccess::state(future);
        timed->start(*source, deadline_after(delay));
        static_cast<void>(source.release());
        return detail::FutureAccess::make<Future<T>>(std::move(timed));
    }

    /// Turns any other first argument into one short error.
    template <typename Given, typename Rep, typename Period,
              typename = std::enable_if_t<!detail::is_future<Given>>>
    auto timeout(Given&& /*given*/, std::chrono::duration<Rep, Period> /*delay*/) {
        return detail::refuse_inputs<Future<void>, Given>();
    }

    /// Returns a source that stops after `delay`, or when `parent` does. Its timer is freed when it
    /// stops, or when its last copy and token have gone. With a delay of 0 or less, it has stopped
    /// already.
    template <typename Rep, typename Period>
    [[nodiscard]] StopSource stop_after(std::chrono::duration<Rep, Period> delay,
                                        const StopToken& parent = {}) {
        return add_stop(deadline_after(delay), parent);
    }

private:
    template <typename Rep, typename Period>
    detail::Ticks time_after(std::chrono::duration<Rep, Period> delay) const noexcept {
        return after_ticks(detail::to_ticks(delay, true));
    }

    // A deadline that has passed must not wait for the timers' thread, or work could start after
    // it.
    template <typename Rep, typename Period>
    detail::Ticks deadline_after(std::chrono::duration<Rep, Period> delay) const noexcept {
        const detail::Ticks ticks = detail::to_ticks(delay, true);
        return ticks <= 0 ? detail::already_passed : after_ticks(ticks);
    }

    template <typename Function, typename = detail::CarriedContext>
    Timer add(const Executor& where, detail::ReadClock clock, detail::Ticks time,
              detail::Ticks period, Function&& function) {
        Timer timer;
        if constexpr (detail::check_task<Function>()) {
            if (detail::is_null(function)) {
                detail::throw_error(
                    std::invalid_argument("threadpool: a timer's function is null"));
            }
            timer.state_ = new detail::TimerOf<std::decay_t<Function>>(
                checked_queue(), clock, period, std::forward<Function>(function));
            timer.state_->start(where, time);
        }
        return timer;
    }

    detail::Ticks after_ticks(detail::Ticks delay) const noexcept;
    std::pair<detail::ReadClock, detail::Ticks> clock_for(detail::ReadClock clock,
                                                          detail::Ticks time) const;
    Future<void> add_sleep(const Executor& where, detail::Ticks time);
    StopSource add_stop(detail::Ticks time, const StopToken& parent);

    // It throws in a forked child.
    const std::shared_ptr<detail::TimerQueue>& checked_queue() const;

    std::shared_ptr<detail::TimerQueue> queue_;
};

}  // namespace threadpool
