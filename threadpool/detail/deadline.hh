#pragma once

#include <chrono>

namespace threadpool::detail {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline no_deadline = Deadline::max();
inline constexpr Deadline no_waiting = Deadline::min();

// Saturates, so that any duration's max() means for ever and its min() means at once.
template <typename Rep, typename Period>
Deadline deadline_after(std::chrono::duration<Rep, Period> timeout,
                        Deadline start = Deadline::clock::now()) noexcept {
    constexpr std::chrono::hours century{24 * 365 * 100};
    const std::chrono::duration<double> seconds = timeout;
    if (seconds >= century) return no_deadline;
    if (seconds.count() > 0) return start + std::chrono::ceil<Deadline::duration>(seconds);
    return no_waiting;
}

template <typename AnyClock, typename Duration>
Deadline deadline_at(std::chrono::time_point<AnyClock, Duration> time) noexcept {
    using Seconds = std::chrono::duration<long double>;
    const Seconds left =
        Seconds(time.time_since_epoch()) - Seconds(AnyClock::now().time_since_epoch());
    return deadline_after(left);
}

}  // namespace threadpool::detail
