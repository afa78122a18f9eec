#pragma once

#include <chrono>

#include "primitives.hh"
#include "timing.hh"

namespace threadpool::detail {

// Pauses between tries, each half as long again as the last. Meanwhile the winner makes several
// steps with its cache lines warm.
class Backoff {
public:
    explicit Backoff(timing::Pauses pauses) noexcept : next_(pauses.first), longest_(pauses.last) {}

    // False once the pauses have stopped growing.
    bool pause() noexcept {
        spin_for(next_);
        if (next_ >= longest_) return false;
        next_ += next_ / 2;
        return true;
    }

private:
    std::chrono::nanoseconds next_;
    std::chrono::nanoseconds longest_;
};

}  // namespace threadpool::detail
