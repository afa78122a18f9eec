#pragma once

#include <algorithm>
#include <chrono>

#include "../../detail/deadline.hh"
#include "../sync/timing.hh"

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

}  // namespace threadpool::detail
