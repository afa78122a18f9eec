// Decides when a worker spins or yields. No guarantee depends on any of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../base/compiler.hh"
#include "../queue/run_queue.hh"
#include "../sync/backoff.hh"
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
        const auto seen = std::clamp(latency, timing::shortest_wakeup, timing::longest_wakeup);
        wakeup_time_ += (seen - wakeup_time_) / 8;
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
            const Clock::time_point before = time;
            time = Clock::now();
            if (time - before >= timing::lost_slice && !flooded) on_lost_slice(time);
            if (time - before < timing::context_switch || time < no_yield_until_) break;
        }
        yield_credit_.report(paid);
        return paid;
    }

private:
    void on_lost_slice(Clock::time_point now) noexcept {
        ++lost_slices_;
        if (lost_slices_ % most_lost_slices == 0) no_yield_until_ = now + timing::crowded_machine;
    }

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

// Keeps a worker out of the way when tasks are shorter than a cache miss.
//
// Such a worker can slow the pool down, in two ways, and there is a remedy for each.
//
//  - Right behind a producer, it takes each cache line as it is written. It *batches*: it lets a
//    few hundred tasks gather before it goes on.
//  - Beside another worker, it takes the head's line for every task, or every other step of a
//    chain. It *stands by*: it leaves the tasks to the others, and yields its CPU, for as long as
//    they keep the pace up.
//
// It measures the queue's traffic while it takes part, and again while it does not. A remedy that
// was not faster ends at once, and the next trial comes later.
class Pacer {
public:
    enum class Advice : std::uint8_t { go_on, batch, stand_by };

    // Call it after each task that met another thread in the queue, and each while it is measuring.
    Advice advise(const RunQueue& queue) noexcept {
        --countdown_;
        return countdown_ == 0 ? measure(queue) : Advice::go_on;
    }

    bool is_measuring() const noexcept { return measuring_; }

    void batch(const RunQueue& queue) noexcept {
        spin_for(timing::batch_trial);
        const bool pays = take_reading(queue).pushes >= flood;
        if (pays) spin_for(timing::batch);
        report(pays);
    }

    void stand_by(const RunQueue& queue) noexcept {
        const Clock::time_point start = time_;
        bool paid = false;
        while (time_ - start < timing::longest_standby) {
            do {
                yield_cpu();
            } while (Clock::now() - time_ < timing::standby_step);
            if (take_reading(queue).pops < active_.pops) break;
            paid = true;
        }
        report(paid);
    }

private:
    // Tasks a second.
    struct Rates {
        double pushes = 0;
        double pops = 0;
    };

    static constexpr std::uint32_t window = tuned(16);  // Tasks, to measure over.
    static constexpr std::uint32_t longest_hold_off = 4096;
    static constexpr std::uint64_t short_backlog = 32;
    static constexpr double flood = 4e6;  // Pushes a second.

    THREADPOOL_DETAIL_NOINLINE Advice measure(const RunQueue& queue) noexcept {
        const Clock::time_point start = time_;
        const std::uint64_t pops = traffic_.pops;
        active_ = take_reading(queue);
        measuring_ = !measuring_;
        countdown_ = window;
        if (measuring_) return Advice::go_on;
        const std::uint64_t taken = traffic_.pops - pops;
        const bool is_short = time_ - start < window * timing::short_task;
        const bool is_passed_on =
            taken / window < 3 && time_ - start < window * timing::passed_task;
        if ((is_short || is_passed_on) && taken > window + window / 4) return Advice::stand_by;
        if (is_short && traffic_.pushes < traffic_.pops + short_backlog) return Advice::batch;
        report(false);
        return Advice::go_on;
    }

    // Since the last reading.
    Rates take_reading(const RunQueue& queue) noexcept {
        const RunQueue::Traffic last = std::exchange(traffic_, queue.traffic());
        const Clock::time_point then = std::exchange(time_, Clock::now());
        const double seconds = std::max(std::chrono::duration<double>(time_ - then).count(), 1e-9);
        return {static_cast<double>(traffic_.pushes - last.pushes) / seconds,
                static_cast<double>(traffic_.pops - last.pops) / seconds};
    }

    void report(bool paid) noexcept {
        countdown_ = paid ? 1 : hold_off_;
        hold_off_ = paid ? window : std::min(2 * hold_off_, longest_hold_off);
    }

    std::uint32_t countdown_ = window;
    std::uint32_t hold_off_ = window;
    bool measuring_ = false;
    Rates active_;
    RunQueue::Traffic traffic_{};
    Clock::time_point time_;
};

}  // namespace threadpool::detail
