#pragma once

#include <chrono>

#include "primitives.hh"

namespace threadpool::detail {

// Pauses between tries, each half as long again as the last. Meanwhile the winner makes several
// steps with its cache lines warm.
class Backoff {
public:
    Backoff(std::chrono::nanoseconds first, std::chrono::nanoseconds longest) noexcept
        : next_(first), longest_(longest) {}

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
