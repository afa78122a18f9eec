#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>

#include "../../options.hh"

namespace threadpool::detail {

// How many workers a pool may have. The caller keeps changes apart; the two maxima may be read at
// any time.
//
// Each worker in a Blocking scope lets one more be awake. A *spare* that was made for that stays a
// while afterwards, parked, so that the next scope needs no new thread.
class WorkerLimits {
public:
    explicit WorkerLimits(const Options& options) noexcept
        : min_threads_(options.min_threads),
          max_spare_(options.max_spare_threads),
          max_threads_(options.max_threads),
          max_free_(options.max_free_threads) {}

    std::size_t max_threads() const noexcept {
        return max_threads_.load(std::memory_order_relaxed);
    }
    std::size_t max_free() const noexcept { return max_free_.load(std::memory_order_relaxed); }

    void set_max_threads(std::size_t count) noexcept {
        max_threads_.store(count, std::memory_order_relaxed);
        spares_ = spares_in_use();
    }
    void set_max_free(std::size_t count) noexcept {
        max_free_.store(count, std::memory_order_relaxed);
    }

    // With every spare.
    std::size_t most_ever() const noexcept {
        return max_threads() + std::min(max_spare_, SIZE_MAX - max_threads());
    }

    std::size_t min_threads() const noexcept { return min_threads_; }
    std::size_t blocked() const noexcept { return blocked_; }

    // Whether some workers are blocked, and each of them may have a spare.
    bool allows_spare() const noexcept { return blocked_ != 0 && blocked_ <= max_spare_; }

    void begin_blocking() noexcept { ++blocked_; }
    void end_blocking() noexcept {
        assert(blocked_ != 0);
        --blocked_;
    }

    // Call it after each change to the workers or to the rest.
    void count_spares(std::size_t workers) noexcept {
        const std::size_t spares =
            std::max(spares_in_use(), std::min(spares_, beyond_max(workers)));
        if (spares_ != spares) spares_ = spares;  // Other threads read this cache line.
    }

    std::size_t most_awake() const noexcept {
        return max_threads() + std::min(spares_in_use(), SIZE_MAX - max_threads());
    }

    // If so, one retires at once.
    bool are_too_many(std::size_t workers) const noexcept { return beyond_max(workers) > spares_; }

    // If so, one retires after its idle_timeout.
    bool are_too_many_parked(std::size_t workers, std::size_t parked) const noexcept {
        return workers > min_threads_ && parked != 0 &&
               (parked > max_free() || workers > most_awake());
    }

private:
    std::size_t spares_in_use() const noexcept { return std::min(blocked_, max_spare_); }
    std::size_t beyond_max(std::size_t workers) const noexcept {
        return workers - std::min(workers, max_threads());
    }

    const std::size_t min_threads_;
    const std::size_t max_spare_;
    std::atomic<std::size_t> max_threads_;
    std::atomic<std::size_t> max_free_;
    std::size_t blocked_ = 0;
    std::size_t spares_ = 0;
};

}  // namespace threadpool::detail
