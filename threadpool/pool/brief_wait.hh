#pragma once

#include <utility>

#include "../sync/primitives.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// What a thread does before it sleeps for a borrowing pool, whose whole life may be shorter than a
// wakeup. It yields, since the lent thread may need its CPU. After a yield that lost a time slice,
// it does not yield again for a while.
class BriefWait {
public:
    // Returns true if `ready()` came true.
    template <typename Ready>
    bool yield_until(Ready ready) noexcept {
        const Clock::time_point start = Clock::now();
        for (Clock::time_point time = start;
             time >= no_yield_until_ && time - start < timing::brief_wait;) {
            yield_cpu();
            const Clock::time_point before = std::exchange(time, Clock::now());
            if (time - before >= timing::lost_slice)
                no_yield_until_ = time + timing::brief_wait_pause;
            if (ready()) return true;
        }
        return false;
    }

private:
    Clock::time_point no_yield_until_;
};

}  // namespace threadpool::detail
