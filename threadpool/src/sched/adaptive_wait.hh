#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "../sync/primitives.hh"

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
//
// A yield to a busy thread costs a whole time slice, and producers who count on this searcher wake
// nobody meanwhile. So after one such loss, searchers stand aside while they yield. If tasks keep
// waiting through lost slices even so, searchers stop yielding for a while.
class AdaptiveWait {
public:
    enum class Outcome : std::uint8_t { spin_hit, yield_hit, miss };

    // The caller is not counted as a searcher while the result of `stand_aside()` lives.
    template <typename Ready, typename StandAside>
    Outcome wait(Ready ready, StandAside stand_aside) noexcept {
        const auto start = Clock::now();
        auto time = start;
        while (time - start < spin_time) {
            if (ready()) return Outcome::spin_hit;
            cpu_relax();
            time = Clock::now();
        }
        if (time < no_yield_until_.load(std::memory_order_relaxed)) return Outcome::miss;
        const bool probe = increment(waits_) % probe_period == 0;
        if (!probe && credit_.value() < 0) return Outcome::miss;
        if (time >= crowded_until_.load(std::memory_order_relaxed)) return yield(ready, time);
        [[maybe_unused]] const auto aside = stand_aside();
        return yield(ready, time);
    }

private:
    static constexpr std::chrono::microseconds spin_time{1};
    static constexpr std::chrono::microseconds yield_time{100};
    static constexpr std::chrono::microseconds slow_yield{3};  // Another thread ran meanwhile.
    static constexpr int most_slow_yields = 3;
    static constexpr std::uint32_t probe_period = 256;

    static constexpr std::chrono::microseconds lost_slice{500};
    static constexpr std::chrono::seconds crowd_memory{1};
    // With 4, the kernel had no time to bring a worker to its producer's CPU.
    static constexpr std::uint32_t most_late_tasks = 16;

    // Lost updates are harmless.
    static std::uint32_t increment(std::atomic<std::uint32_t>& count) noexcept {
        const std::uint32_t next = count.load(std::memory_order_relaxed) + 1;
        count.store(next, std::memory_order_relaxed);
        return next;
    }

    template <typename Ready>
    Outcome yield(Ready& ready, Clock::time_point start) noexcept {
        bool found = false;
        int slow_yields = 0;
        for (auto before = start;
             !found && before - start < yield_time && slow_yields < most_slow_yields;) {
            yield_cpu();
            const auto after = Clock::now();
            found = ready();
            if (after - before >= lost_slice) {
                lose_slice(after, found);
            } else if (found) {
                late_tasks_.store(0, std::memory_order_relaxed);
            }
            if (after - before >= slow_yield) ++slow_yields;
            before = after;
        }
        credit_.report(found);
        return found ? Outcome::yield_hit : Outcome::miss;
    }

    void lose_slice(Clock::time_point now, bool task_waited) noexcept {
        crowded_until_.store(now + crowd_memory, std::memory_order_relaxed);
        if (task_waited && increment(late_tasks_) % most_late_tasks == 0) {
            no_yield_until_.store(now + crowd_memory, std::memory_order_relaxed);
        }
    }

    YieldCredit credit_;
    std::atomic<std::uint32_t> waits_{0};
    std::atomic<std::uint32_t> late_tasks_{0};  // In a row, found only after a lost slice.
    std::atomic<Clock::time_point> crowded_until_{Clock::time_point()};
    std::atomic<Clock::time_point> no_yield_until_{Clock::time_point()};
};

}  // namespace threadpool::detail
