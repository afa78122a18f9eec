#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include "../../detail/compiler.hh"
#include "../queue/run_queue.hh"
#include "../sync/primitives.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// Keeps a worker out of the way when tasks are shorter than a cache miss.
//
// Such a worker can slow the pool down, in two ways, and there is a remedy for each.
//
//  - Right behind a producer, it takes each cache line as it is written. It *batches*: it lets a
//    few hundred tasks gather before it goes on.
//  - Beside another worker, it takes the head's line for every task. It *stands by*: it leaves the
//    tasks to the others, and yields its CPU, for as long as they keep the pace up.
//
// It measures the queue's traffic while it takes part, and again while it does not. A remedy that
// was not faster ends at once, and the next trial comes later.
class Pacer {
public:
    enum class Advice : std::uint8_t { go_on, batch, stand_by };

    // Call it after each task that met another thread in the queue, and each while it is measuring.
    Advice advise(const RunQueue& queue) noexcept {
        return --countdown_ == 0 ? measure(queue) : Advice::go_on;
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
        for (; time_ - start < timing::longest_standby; paid = true) {
            do {
                yield_cpu();
            } while (Clock::now() - time_ < timing::standby_step);
            if (take_reading(queue).pops < active_.pops) break;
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
        if (time_ - start < window * timing::short_task) {
            if (traffic_.pops - pops > window + window / 4) return Advice::stand_by;
            if (traffic_.pushes < traffic_.pops + short_backlog) return Advice::batch;
        }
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
