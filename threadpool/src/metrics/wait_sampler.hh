#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "../../detail/erased_task.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// Chooses the tasks whose time in the queue is measured. Not thread-safe.
//
// Tasks are cut into windows of 2^level, and one at a random place in each is stamped and stands
// for the whole window. A task's chance is fixed before it arrives, so the estimate has no bias,
// even on a periodic load. The level keeps samples near one in `sample_gap`: a light load is timed
// in full.
class WaitSampler {
public:
    struct Sample {
        std::chrono::nanoseconds wait;
        std::uint64_t weight;
    };

    void mark(QueuedTask* parcels, std::size_t count) noexcept {
        if (count <= skip_) {
            skip_ -= count;
        } else {
            stamp(parcels, count);
        }
    }

    // After a lull, so that a trickle does not first have to use up a busy period's long window.
    void notice_lull() noexcept {
        if (level() == 0) return;
        const std::uint64_t before = level();
        cool(now());
        if (level() != before) skip_ = open_window();
    }

    static Sample read(std::uint64_t stamp) noexcept {
        const std::uint64_t wait = ((now() << level_bits) - (stamp & ~level_mask)) >> level_bits;
        return {std::chrono::nanoseconds(wait), std::uint64_t{1} << ((stamp & level_mask) - 1)};
    }

private:
    static constexpr std::uint64_t level_bits = 4;  // A stamp is the time, then the level plus 1.
    static constexpr std::uint64_t level_mask = (1U << level_bits) - 1;
    static constexpr std::uint64_t top_level = 8;
    static constexpr std::uint64_t samples_per_level = 128;
    static constexpr std::uint64_t sample_gap_ns = 10'000;  // A sample costs about 0.1 µs.

    static std::uint64_t now() noexcept {
        return static_cast<std::uint64_t>(
            std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
    }

    std::uint64_t level() const noexcept { return heat_ / samples_per_level; }

    [[gnu::noinline]] void stamp(QueuedTask* parcels, std::size_t count) noexcept {
        const std::uint64_t time = now();
        cool(time);
        while (skip_ < count) {
            parcels[skip_].stamp = time << level_bits | (window_level_ + 1);
            heat_ = std::min(heat_ + 1, (top_level + 1) * samples_per_level - 1);
            skip_ += rest_of_window_ + 1;
            skip_ += open_window();
        }
        skip_ -= count;
    }

    void cool(std::uint64_t time) noexcept {
        const std::uint64_t gaps = (time - cooled_at_) / sample_gap_ns;
        heat_ -= std::min(heat_, gaps);
        cooled_at_ += gaps * sample_gap_ns;
    }

    // Returns the chosen task's place in the new window.
    std::size_t open_window() noexcept {
        random_ = random_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's MMIX.
        window_level_ = level();
        const std::size_t last = (std::size_t{1} << window_level_) - 1;
        const std::size_t place = static_cast<std::size_t>(random_ >> 40U) & last;
        rest_of_window_ = last - place;
        return place;
    }

    std::size_t skip_ = 0;  // Tasks to let pass before the next sample.
    std::size_t rest_of_window_ = 0;
    std::uint64_t window_level_ = 0;
    std::uint64_t heat_ = 0;  // Rises by one a sample, and falls by one a sample_gap.
    std::uint64_t cooled_at_ = 0;
    std::uint64_t random_ = 0;
};

}  // namespace threadpool::detail
