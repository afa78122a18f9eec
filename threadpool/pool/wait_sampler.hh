// Measures how long a sample of the tasks wait in the queue.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../histogram.hh"
#include "../queue/erased_task.hh"
#include "../sync/mutex.hh"
#include "../sync/primitives.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// Chooses the tasks whose time in the queue is measured.
//
// Tasks are cut into windows of 2^level, and one at a random place in each is stamped and stands
// for the whole window. A task's chance is fixed before it arrives, so the estimate has no bias,
// even on a periodic load. The level keeps samples near one in `sample_gap`, so a light load is
// timed in full. Threads may share a sampler: a lost update only shifts a window.
class WaitSampler {
public:
    struct Sample {
        std::chrono::nanoseconds wait;
        std::uint64_t weight;
    };

    // For the next task. It is 0 if that task is not sampled.
    std::uint64_t stamp() noexcept {
        const std::uint64_t skip = skip_.get();
        if (unlikely(skip == 0)) return sample();
        skip_.set(skip - 1);
        return 0;
    }

    // After a lull, so that a trickle does not first have to use up a busy period's long window.
    void notice_lull() noexcept {
        const std::uint64_t before = level();
        if (before == 0) return;
        cool(now());
        if (level() != before) skip_.set(open_window());
    }

    static Sample read(std::uint64_t stamp) noexcept {
        const std::uint64_t ticks = (now() / tick_ns - (stamp >> level_bits)) & time_mask;
        return {std::chrono::nanoseconds(ticks * tick_ns), std::uint64_t{1} << level_of(stamp)};
    }

private:
    // A stamp is the time, then the level plus 1. It wraps round after 13 days.
    static constexpr std::uint64_t tick_ns = 16;
    static constexpr std::uint64_t level_bits = 4;
    static constexpr std::uint64_t time_mask = QueuedTask::sample >> level_bits;
    static constexpr std::uint64_t top_level = 8;
    static_assert(top_level + 1 < 1U << level_bits);
    static constexpr std::uint64_t samples_per_level = tuned(128);
    static constexpr std::uint64_t sample_gap_ns = timing::wait_sample_gap.count();

    static std::uint64_t now() noexcept {
        const std::chrono::nanoseconds time = Clock::now().time_since_epoch();
        return static_cast<std::uint64_t>(time.count());
    }

    static std::uint64_t level_of(std::uint64_t stamp) noexcept {
        return (stamp & ((1U << level_bits) - 1)) - 1;
    }

    std::uint64_t level() const noexcept { return heat_.get() / samples_per_level; }

    THREADPOOL_DETAIL_NOINLINE std::uint64_t sample() noexcept {
        const std::uint64_t time = now();
        const std::uint64_t stamp =
            (time / tick_ns & time_mask) << level_bits | (window_level_.get() + 1);
        cool(time);
        heat_.set(std::min(heat_.get() + 1, (top_level + 1) * samples_per_level - 1));
        const std::uint64_t rest = rest_of_window_.get();
        skip_.set(rest + open_window());
        return stamp;
    }

    void cool(std::uint64_t time) noexcept {
        const std::uint64_t last = std::min(cooled_at_.get(), time);
        const std::uint64_t gaps = (time - last) / sample_gap_ns;
        const std::uint64_t heat = heat_.get();
        heat_.set(heat - std::min(heat, gaps));
        cooled_at_.set(last + gaps * sample_gap_ns);
    }

    // Returns the chosen task's place in the new window.
    std::uint64_t open_window() noexcept {
        random_.set(random_.get() * 6364136223846793005U + 1442695040888963407U);  // Knuth's MMIX.
        window_level_.set(level());
        const std::uint64_t last = (std::uint64_t{1} << window_level_.get()) - 1;
        const std::uint64_t place = (random_.get() >> 40U) & last;
        rest_of_window_.set(last - place);
        return place;
    }

    Relaxed<std::uint64_t> skip_;  // Tasks to let pass before the next sample.
    Relaxed<std::uint64_t> rest_of_window_;
    Relaxed<std::uint64_t> window_level_;
    Relaxed<std::uint64_t> heat_;  // Rises by one a sample, and falls by one a sample_gap.
    Relaxed<std::uint64_t> cooled_at_;
    Relaxed<std::uint64_t> random_;
};

// Any thread may read it.
class WaitHistogram {
public:
    // For a histogram that has one writer at a time.
    void add(const WaitSampler::Sample& sample) noexcept {
        add_with(sample, [](Count& count, std::uint64_t amount) {
            count.store(count.load(relaxed) + amount, relaxed);
        });
    }

    void add_concurrently(const WaitSampler::Sample& sample) noexcept {
        add_with(sample,
                 [](Count& count, std::uint64_t amount) { count.fetch_add(amount, relaxed); });
    }

    void add_to(Histogram& total) const noexcept {
        for (std::size_t i = 0; i < buckets_.size(); ++i) {
            total.buckets[i] += buckets_[i].load(relaxed);
        }
        total.sum += std::chrono::duration<double, std::micro>(microseconds_.load(relaxed));
        total.sum += std::chrono::duration<double, std::nano>(nanoseconds_.load(relaxed));
    }

private:
    using Count = std::atomic<std::uint64_t>;

    static constexpr std::memory_order relaxed = std::memory_order_relaxed;

    // A long queue's waits would overflow a sum of nanoseconds within months.
    template <typename Add>
    void add_with(const WaitSampler::Sample& sample, Add add_to_count) noexcept {
        add_to_count(buckets_[Histogram::bucket_of(sample.wait)], sample.weight);
        const auto wait = static_cast<std::uint64_t>(sample.wait.count());
        if (sample.wait < std::chrono::milliseconds(1)) {
            add_to_count(nanoseconds_, wait * sample.weight);
        } else {
            add_to_count(microseconds_, wait / 1000 * sample.weight);
        }
    }

    Count nanoseconds_{0};
    Count microseconds_{0};
    std::array<Count, Histogram::bucket_count> buckets_{};
};

}  // namespace threadpool::detail
