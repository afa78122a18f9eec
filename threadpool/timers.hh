// Tasks for later. See docs/futures.md.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "detail/async/timer.hh"
#include "detail/errors.hh"
#include "future.hh"

namespace threadpool {

// A copyable handle. It may outlive its Timers, and dropping it cancels nothing.
class Timer {
public:
    Timer() noexcept = default;  // Of no timer.

    // True if this call has kept the function from starting, or from starting again. It destroys
    // the function, or if that is running, the worker does so afterwards. It never waits.
    bool cancel() const noexcept {
        const auto state = state_;  // The function may own this handle.
        return state && state->cancel();
    }

private:
    friend class Timers;

    explicit Timer(std::shared_ptr<detail::TimerState> state) noexcept : state_(std::move(state)) {}

    std::shared_ptr<detail::TimerState> state_;
};

// Submits functions when they are due, to any number of pools: never early, and equal times in the
// order set. Its one thread starts at first use, runs no task, and goes over a queue's bound.
//
// Every method may be called from any thread. They throw std::system_error if the thread cannot be
// made, and std::invalid_argument for a null function.
class Timers {
public:
    Timers();
    Timers(const Timers&) = delete;
    Timers& operator=(const Timers&) = delete;

    // Destroys the functions that are not yet submitted. A timer's function may call it.
    ~Timers();

    template <typename Rep, typename Period, typename Function, typename = detail::CarriedContext>
    Timer after(const Executor& where, std::chrono::duration<Rep, Period> delay,
                Function&& function) {
        return add_after(make(where, std::forward<Function>(function)),
                         detail::to_ticks(delay, true), false);
    }

    // It follows the time point's own clock.
    template <typename Clock, typename Duration, typename Function,
              typename = detail::CarriedContext>
    Timer at(const Executor& where, std::chrono::time_point<Clock, Duration> time,
             Function&& function) {
        return add_at(make(where, std::forward<Function>(function)), detail::reader_of<Clock>(),
                      detail::to_ticks(time.time_since_epoch(), true));
    }

    // First after one period. It does not drift or overlap itself, and skips the beats that pass
    // while it is queued or running. It ends when its pool does.
    template <typename Rep, typename Period, typename Function, typename = detail::CarriedContext>
    Timer every(const Executor& where, std::chrono::duration<Rep, Period> period,
                Function&& function) {
        const detail::Ticks ticks = detail::to_ticks(period, true);
        if (ticks <= 0)
            detail::throw_error(std::invalid_argument("threadpool: a period must be above 0"));
        return add_after(make(where, std::forward<Function>(function)), ticks, true);
    }

    // Made ready by a task of `where`. If that never runs, it is a broken promise.
    template <typename Rep, typename Period, typename = detail::CarriedContext>
    Future<void> sleep(const Executor& where, std::chrono::duration<Rep, Period> delay) {
        return add_alarm(detail::to_ticks(delay, true))
            .template continue_with<void, detail::NoArgument>(where, detail::Step::Trigger::alarm,
                                                              [] {});
    }

private:
    template <typename Function, typename = detail::CarriedContext>
    static Timer make(const Executor& where, Function&& function) {
        if constexpr (detail::check_task<Function>()) {
            if (detail::is_null(function)) {
                detail::throw_error(
                    std::invalid_argument("threadpool: a timer's function is null"));
            }
            return Timer(std::make_shared<detail::TimerOf<std::decay_t<Function>>>(
                where, std::forward<Function>(function)));
        } else {
            return {};
        }
    }

    Timer add_after(Timer timer, detail::Ticks delay, bool repeats);
    Timer add_at(Timer timer, detail::ReadClock clock, detail::Ticks time);

    // The timers' own thread makes it ready, so only the library's own steps may follow it.
    Future<void> add_alarm(detail::Ticks delay);

    std::shared_ptr<detail::TimerQueue> queue_;
};

}  // namespace threadpool
