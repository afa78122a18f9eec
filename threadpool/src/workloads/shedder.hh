#pragma once

#include <algorithm>
#include <chrono>

#include "../sync/primitives.hh"
#include "../sync/relaxed.hh"

namespace threadpool::detail {

// Decides which new tasks to shed. As in Nichols and Jacobson's CoDel, a burst is told from
// overload by how long the line *stands*, which is while its oldest new task has waited longer than
// the target. As in folly's, overload then sheds every task that is late, and not one now and then.
class Shedder {
public:
    explicit Shedder(std::chrono::nanoseconds target) noexcept
        : target_(std::min(target, std::chrono::nanoseconds::max() / (2 * targets_to_overload))) {}

    bool is_on() const noexcept { return target_.count() != 0; }

    // A hint, which needs no lock.
    bool is_standing() const noexcept { return is_standing_.get(); }

    // Call it under the tree's lock, as each new task leaves the line. True if that is to be shed.
    bool on_start(Clock::time_point arrival, Clock::time_point now) noexcept {
        const Clock::time_point late_from = arrival + target_;
        if (late_from > last_start_) standing_since_ = late_from;
        last_start_ = now;
        is_standing_.set_if_changed(now > late_from);
        return now - standing_since_ >= targets_to_overload * target_ && now > late_from + target_;
    }

private:
    static constexpr int targets_to_overload = 20;

    const std::chrono::nanoseconds target_;
    Relaxed<bool> is_standing_;
    Clock::time_point last_start_ = Clock::time_point::min();
    Clock::time_point standing_since_;
};

}  // namespace threadpool::detail
