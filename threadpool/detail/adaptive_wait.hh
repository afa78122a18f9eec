#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "primitives.hh"

namespace threadpool::detail {

// Whether yielding has been paying. Lost updates are harmless.
class YieldCredit {
public:
    static constexpr std::int32_t step = 1 << 17;
    static constexpr std::int32_t decay = 1024;
    static constexpr std::int32_t bound = step * decay;  // Where the decay cancels the step.

    std::int32_t value() const noexcept { return value_.load(std::memory_order_relaxed); }

    void report(bool paid) noexcept {
        const std::int32_t before = value();
        value_.store(before - before / decay + (paid ? step : -step), std::memory_order_relaxed);
    }

private:
    std::atomic<std::int32_t> value_{0};
};

// What a searcher does before it sleeps: spin, then yield if that has been paying. After RocksDB's
// writer wait. It only ever delays a sleep, so correctness does not depend on it.
class AdaptiveWait {
public:
    enum class Outcome : std::uint8_t { spin_hit, yield_hit, miss };

    template <typename Ready>
    Outcome wait(Ready ready) noexcept {
        const auto start = Clock::now();
        auto time = start;
        while (time - start < spin_time) {
            if (ready()) return Outcome::spin_hit;
            cpu_relax();
            time = Clock::now();
        }
        if (time < no_yield_before_.load(std::memory_order_relaxed)) return Outcome::miss;
        const std::uint32_t waits = waits_.load(std::memory_order_relaxed) + 1;
        waits_.store(waits, std::memory_order_relaxed);
        const bool probe = waits % probe_period == 0;
        if (!probe && credit_.value() < 0) return Outcome::miss;
        const bool paid = yield_until(ready, time);
        credit_.report(paid);
        return paid ? Outcome::yield_hit : Outcome::miss;
    }

private:
    static constexpr std::chrono::microseconds spin_time{1};
    static constexpr std::chrono::microseconds yield_time{100};
    static constexpr std::chrono::microseconds slow_yield{3};  // Another thread ran meanwhile.
    static constexpr int most_slow_yields = 3;
    static constexpr std::uint32_t probe_period = 256;

    // A yield to a busy thread costs a whole time slice, during which producers count on this
    // searcher and wake nobody. Sitting out this many times as long keeps that loss near 1%.
    static constexpr std::chrono::microseconds lost_time_slice{500};
    static constexpr int lost_time_penalty = 100;

    template <typename Ready>
    bool yield_until(Ready& ready, Clock::time_point start) noexcept {
        int slow_yields = 0;
        for (auto before = start; before - start < yield_time && slow_yields < most_slow_yields;) {
            yield_cpu();
            const auto after = Clock::now();
            if (after - before >= lost_time_slice) {
                const auto penalty = std::min<Clock::duration>((after - before) * lost_time_penalty,
                                                               std::chrono::seconds(1));
                no_yield_before_.store(after + penalty, std::memory_order_relaxed);
                return false;
            }
            if (ready()) return true;
            if (after - before >= slow_yield) ++slow_yields;
            before = after;
        }
        return false;
    }

    YieldCredit credit_;
    std::atomic<std::uint32_t> waits_{0};
    std::atomic<Clock::time_point> no_yield_before_{Clock::time_point()};
};

}  // namespace threadpool::detail
