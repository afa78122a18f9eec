// Decides how long to keep trying before a sleep.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "primitives.hh"
#include "timing.hh"

namespace threadpool::detail {

// Pauses between tries, each half as long again as the last. Meanwhile the winner makes several
// steps with its cache lines warm.
class Backoff {
public:
    explicit Backoff(timing::Pauses pauses) noexcept : next_(pauses.first), longest_(pauses.last) {}

    // Returns false once the pauses have stopped growing.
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

// Whether a way of waiting has been finding work, about one time in four or more. While it has not,
// it is still tried now and then.
class Credit {
public:
    bool should_try() noexcept {
        if (value_ > 0) return true;
        ++skipped_;
        return skipped_ % probe_period == 0;
    }

    void report(bool paid) noexcept { value_ = std::clamp(value_ + (paid ? 3 : -1), 0, most); }

private:
    static constexpr int most = 12;
    static constexpr std::uint32_t probe_period = 128;

    int value_ = 3;
    std::uint32_t skipped_ = 0;
};

}  // namespace threadpool::detail
