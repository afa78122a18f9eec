// Decides how many chunks of a loop a thread takes at a time.
#pragma once

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstdint>
#include <optional>

#include "../sync/primitives.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// A loop has enough chunks to share dear elements well, so a chunk of cheap ones takes less time
// than claiming it does. A thread therefore claims a *batch* of chunks. That is one at first, and
// grows while batches are short.
class Pace {
public:
    // No other thread can take part of a batch. So a batch is at most a part of the loop, which
    // bounds the harm if the elements turn dear. `chunks` is 0 if batches must not grow.
    Pace(std::uint64_t chunks, std::uint64_t threads) noexcept
        : left_(chunks),
          largest_(std::max<std::uint64_t>(
              chunks / std::clamp<std::uint64_t>(16 * threads, 32, 128), 1)),
          is_timing_(chunks >= fewest_timed) {
        if (is_timing_) time_ = Clock::now();
    }

    std::uint64_t batch() const noexcept { return batch_; }

    // Call it before going on in another part of the loop, whose elements may be dearer.
    void start_afresh() noexcept {
        if (is_timing_) batch_ = 1;
    }

    bool is_timing() const noexcept { return is_timing_; }

    // While it is timing, call this when a batch of that many chunks has ended. If the rest is not
    // worth sharing, it returns the time by which this thread alone will have done that.
    std::optional<Clock::time_point> on_batch(std::uint64_t count) noexcept {
        assert(is_timing_);
        const Clock::time_point start = time_;
        time_ = Clock::now();
        const Length of_chunk =
            std::max(Length(time_ - start), Length(1)) / static_cast<double>(count);
        const auto most = static_cast<double>(std::min(growth * batch_, largest_));
        batch_ = static_cast<std::uint64_t>(std::clamp(timing::loop_batch / of_chunk, 1.0, most));

        left_ -= count;
        const Length rest = of_chunk * static_cast<double>(left_);
        if (rest > timing::worth_sharing) return std::nullopt;

        // In so short a loop, the clock would be most of the cost.
        if (batch_ == largest_) is_timing_ = false;
        return time_ + std::chrono::duration_cast<Clock::duration>(rest);
    }

private:
    using Length = std::chrono::duration<double, std::nano>;

    static constexpr std::uint64_t growth = 8;
    static constexpr std::uint64_t fewest_timed = 8;

    std::uint64_t left_;  // This thread has yet to run these chunks.
    const std::uint64_t largest_;
    bool is_timing_;
    std::uint64_t batch_ = 1;
    Clock::time_point time_;
};

}  // namespace threadpool::detail
