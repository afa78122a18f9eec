// A pool's time, which a test may move by hand.
#pragma once

#include <memory>
#include <utility>

#include "../../likely.h"
#include "mutex.hh"
#include "primitives.hh"

namespace threadpool::detail {

// The time by which tasks are measured and timers are due. It is the steady clock's, except for a
// ManualPool.
class PoolClock {
public:
    using Manual = Relaxed<Clock::duration::rep>;

    PoolClock() noexcept = default;
    explicit PoolClock(std::shared_ptr<const Manual> manual) noexcept
        : manual_(std::move(manual)) {}

    bool is_manual() const noexcept { return manual_ != nullptr; }

    Clock::time_point now() const noexcept {
        return likely(!manual_) ? Clock::now() : Clock::time_point(Clock::duration(manual_->get()));
    }

private:
    std::shared_ptr<const Manual> manual_;
};

}  // namespace threadpool::detail
