#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../../thread.hh"
#include "../../../threadpool_trace.h"
#include "../../event.hh"
#include "../../stats.hh"
#include "../os/os.hh"
#include "../sync/padding.hh"

namespace threadpool::detail {

inline std::uint64_t as_amount(std::chrono::nanoseconds duration) noexcept {
    return static_cast<std::uint64_t>(duration.count());
}

// A pool's counts, in one padded row for each CPU, summed on reading; after ClickHouse's
// ProfileEvents. `submitted` and `completed` are not here: the queue has them already.
class PerCpuCounters {
public:
    explicit PerCpuCounters(std::size_t cpus = os::cpu_count(), PoolHooks hooks = {})
        : hook_(hooks.trace), rows_(cpus) {}

    void trace(Event event, std::uint64_t amount) const noexcept {
        if (hook_) hook_(event, amount);
    }

    // Counts and fires the hook.
    void count(Event event, std::uint64_t amount = 1) noexcept {
        add(event, amount);
        trace(event, amount);
    }

    // Counts only, so it may be called under a lock. Any `cpu` is valid.
    void add(Event event, std::uint64_t amount, int cpu = sched_getcpu()) noexcept {
        auto row = static_cast<std::size_t>(cpu);
        if (row >= rows_.size()) row %= rows_.size();
        rows_[row].counts[index(event)].fetch_add(amount, std::memory_order_relaxed);
    }

    // One sampled wait, which stands for `weight` tasks. Samples are few, so one histogram serves.
    void count_wait(std::chrono::nanoseconds wait, std::uint64_t weight) noexcept {
        wait_buckets_[Histogram::bucket_of(wait)].fetch_add(weight, std::memory_order_relaxed);
        const double seconds =
            std::chrono::duration<double>(wait).count() * static_cast<double>(weight);
        double sum = wait_seconds_.load(std::memory_order_relaxed);
        while (
            !wait_seconds_.compare_exchange_weak(sum, sum + seconds, std::memory_order_relaxed)) {
        }
        trace(Event::queue_wait, as_amount(wait));
    }

    std::uint64_t total(Event event) const noexcept {
        std::uint64_t sum = 0;
        for (const Row& row : rows_)
            sum += row.counts[index(event)].load(std::memory_order_relaxed);
        return sum;
    }

    void read(Stats& stats) const noexcept {
        stats.failed = total(Event::failed);
        stats.rejected = total(Event::rejected);
        stats.discarded = total(Event::discarded);
        stats.wakeups = total(Event::wakeups);
        stats.parks = total(Event::parks);
        stats.spin_hits = total(Event::spin_hits);
        stats.yield_hits = total(Event::yield_hits);
        stats.threads_started = total(Event::threads_started);
        stats.threads_retired = total(Event::threads_retired);
        stats.lock_wait = std::chrono::nanoseconds(total(Event::lock_wait));
        stats.thread_creation = std::chrono::nanoseconds(total(Event::thread_creation));
        for (std::size_t i = 0; i < Histogram::bucket_count; ++i) {
            stats.queue_wait.buckets[i] = wait_buckets_[i].load(std::memory_order_relaxed);
        }
        stats.queue_wait.sum =
            std::chrono::duration<double>(wait_seconds_.load(std::memory_order_relaxed));
    }

private:
    struct alignas(false_sharing_range) Row {
        std::array<std::atomic<std::uint64_t>, event_count> counts{};
    };

    static constexpr std::size_t index(Event event) noexcept {
        return static_cast<std::size_t>(event);
    }

    decltype(PoolHooks::trace) hook_;
    std::vector<Row> rows_;
    [[maybe_unused]] Padding before_waits_{};
    std::atomic<double> wait_seconds_{0};
    std::array<std::atomic<std::uint64_t>, Histogram::bucket_count> wait_buckets_{};
};

}  // namespace threadpool::detail
