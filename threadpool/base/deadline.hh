// Turns users' durations and time points into deadlines.
#pragma once

#include <chrono>
#include <type_traits>

namespace threadpool::detail {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline no_deadline = (Deadline::max)();
inline constexpr Deadline no_waiting = (Deadline::min)();

// The time on the clock of the calling thread's deadlines. That is the steady clock, unless the
// thread has a ManualPool.
Deadline waiters_now() noexcept;
Deadline on_real_clock(Deadline deadline) noexcept;

// Call it when a wait has ended without its event. If that had no deadline, this throws Deadlock.
void require_no_deadlock(Deadline missed);

// Saturates, so that any duration's max() means for ever and its min() means at once.
Deadline deadline_after(std::chrono::duration<double> timeout,
                        Deadline start = waiters_now()) noexcept;

// Which clock a time point of the steady clock is on, for a thread that has a ManualPool. It is the
// virtual one only if that thread is waiting for the manual pool's work.
enum class TimeBase : bool { real, manual };

Deadline now_on(TimeBase base) noexcept;

template <typename AnyClock, typename Duration>
Deadline deadline_at(std::chrono::time_point<AnyClock, Duration> time, TimeBase base) noexcept {
    using Seconds = std::chrono::duration<long double>;
    const Seconds until = time.time_since_epoch();
    if constexpr (std::is_same_v<AnyClock, Deadline::clock>) {
        const Seconds now = now_on(base).time_since_epoch();
        return deadline_after(until - now);
    } else {
        const Seconds now = AnyClock::now().time_since_epoch();
        return deadline_after(until - now);
    }
}

// When to look again at a clock that may jump, or run at another rate, if it should get there at
// `expected`.
Deadline soon_enough(Deadline expected, Deadline now) noexcept;

// Calls `wait(deadline)` until it is true, or the clock has reached `time`. No other clock follows
// a ManualPool's, so there a time on one counts as a delay from the call.
template <typename TimePoint, typename Wait>
bool wait_by_clock(TimePoint time, TimeBase base, Wait wait) {
    if (time == (TimePoint::max)()) return wait(no_deadline);
    const bool is_steady = std::is_same_v<typename TimePoint::clock, Deadline::clock>;
    if (is_steady || base == TimeBase::manual) return wait(detail::deadline_at(time, base));
    for (;;) {
        const Deadline deadline = detail::deadline_at(time, base);
        if (deadline == no_waiting) return wait(no_waiting);
        if (wait(soon_enough(deadline, waiters_now()))) return true;
    }
}

}  // namespace threadpool::detail
