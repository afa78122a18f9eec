#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../queue/run_queue.hh"
#include "../sync/credit.hh"
#include "../sync/primitives.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// What one worker does before it parks: it spins, and then it yields, each only if that has been
// paying. The idea is from RocksDB's writers. It only ever delays a sleep, so correctness does not
// depend on it.
class AdaptiveWait {
public:
    explicit AdaptiveWait(std::chrono::nanoseconds wakeup_time = timing::shortest_wakeup) noexcept
        : wakeup_time_(wakeup_time) {}

    // A spin is worth a few times what a wakeup would cost, so it follows the wakeups of this
    // machine.
    void on_wakeup(std::chrono::nanoseconds latency) noexcept {
        wakeup_time_ +=
            (std::clamp(latency, timing::shortest_wakeup, timing::longest_wakeup) - wakeup_time_) /
            8;
    }

    // Returns true if `ready()` came true.
    template <typename Ready>
    bool spin(Ready ready, bool is_brief = false) noexcept {
        last_spin_ = Clock::now();
        if (spin_until(last_spin_ + timing::short_spin, ready)) return true;
        if (is_brief || !spin_credit_.should_try()) return false;
        const bool paid = spin_until(last_spin_ + wakeups_per_spin * wakeup_time_, ready);
        spin_credit_.report(paid);
        return paid;
    }

    // When the last spin began.
    Clock::time_point last_spin() const noexcept { return last_spin_; }

    // This pays when the producer is waiting for the worker's CPU. True if tasks have come.
    //
    // A yield to some other busy thread costs a whole time slice. If only a few tasks came
    // meanwhile, they waited for nothing. After some such losses, the worker does not yield again
    // for a while.
    template <typename HasWork>
    bool yield(const RunQueue& queue, HasWork has_work) noexcept {
        if (!yield_credit_.should_try()) return false;
        Clock::time_point time = Clock::now();
        if (time < no_yield_until_) return false;
        const std::uint64_t earlier = queue.traffic().pushes;
        bool paid = false;
        for (std::size_t yields = 0; !paid && yields < most_yields; ++yields) {
            yield_cpu();
            const bool flooded = queue.traffic().pushes - earlier >= flood;
            paid = flooded || has_work();
            const Clock::time_point before = std::exchange(time, Clock::now());
            if (time - before >= timing::lost_slice && !flooded &&
                ++lost_slices_ % most_lost_slices == 0) {
                no_yield_until_ = time + timing::crowded_machine;
            }
            if (time - before < timing::context_switch || time < no_yield_until_) break;
        }
        yield_credit_.report(paid);
        return paid;
    }

private:
    static constexpr int wakeups_per_spin = 3;

    static constexpr std::size_t most_yields = tuned(3);
    static constexpr std::uint64_t flood = 64;
    // It takes Linux about this many to bring a worker to its producer's CPU.
    static constexpr std::size_t most_lost_slices = tuned(16);

    std::chrono::nanoseconds wakeup_time_;  // A moving average.
    Credit spin_credit_;
    Credit yield_credit_;
    std::size_t lost_slices_ = 0;
    Clock::time_point last_spin_;
    Clock::time_point no_yield_until_;
};

}  // namespace threadpool::detail
