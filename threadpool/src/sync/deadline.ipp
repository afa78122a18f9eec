// Arithmetic on durations is slow to compile, so it is done here and not in every user's file.

#include <algorithm>
#include <chrono>

#include "../../detail/deadline.hh"
#include "timing.hh"

namespace threadpool::detail {

Deadline deadline_after(std::chrono::duration<double> timeout, Deadline start) noexcept {
    constexpr std::chrono::hours century{24 * 365 * 100};
    if (timeout >= century) return no_deadline;
    if (!(timeout.count() > 0)) return no_waiting;

    // A whole number of ticks may have come through the double a little too large.
    return start + std::chrono::ceil<Deadline::duration>(timeout * (1 - 1e-15));
}

Deadline soon_enough(Deadline expected, Deadline now) noexcept {
    return std::clamp<Deadline>(expected, now + timing::soonest_clock_check,
                                now + timing::latest_clock_check);
}

}  // namespace threadpool::detail
