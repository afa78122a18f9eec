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

template <typename AnyClock, typename Duration>
Deadline deadline_at(std::chrono::time_point<AnyClock, Duration> time) noexcept {
    using Seconds = std::chrono::duration<long double>;
    const Seconds until = time.time_since_epoch();
    if constexpr (std::is_same_v<AnyClock, Deadline::clock>) {
        const Deadline now = waiters_now();
        return deadline_after(until - Seconds(now.time_since_epoch()), now);
    } else {
        return deadline_after(until - Seconds(AnyClock::now().time_since_epoch()));
    }
}

// When to look again at a clock that may jump, or run at another rate, if it should get there at
// `expected`.
Deadline soon_enough(Deadline expected, Deadline now) noexcept;

// When to look at `time`'s clock again, or no_waiting once it has got there.
template <typename AnyClock, typename Duration>
Deadline next_look_at(std::chrono::time_point<AnyClock, Duration> time) noexcept {
    if (time == (decltype(time)::max)()) return no_deadline;
    const Deadline deadline = deadline_at(time);
    if (std::is_same_v<AnyClock, Deadline::clock> || deadline == no_waiting) return deadline;
    return soon_enough(deadline, waiters_now());
}

// Calls `wait(deadline)` until it is true, or the clock has reached `time`.
template <typename TimePoint, typename Wait>
bool wait_by_clock(TimePoint time, Wait wait) {
    for (;;) {
        const Deadline deadline = detail::next_look_at(time);
        if (wait(deadline)) return true;
        if (deadline == no_waiting || std::is_same_v<typename TimePoint::clock, Deadline::clock>)
            return false;
    }
}

}  // namespace threadpool::detail
