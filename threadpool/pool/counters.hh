// Counts a pool's events, and passes them to the user's hook.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../base/hooks.hh"
#include "../counters.hh"
#include "../event.hh"
#include "../stats.hh"
#include "../sync/offloader.hh"
#include "../sync/per_cpu.hh"
#include "task_counts.hh"

namespace threadpool::detail {

inline std::uint64_t as_amount(std::chrono::nanoseconds duration) noexcept {
    return static_cast<std::uint64_t>(duration.count());
}

// A pool's events, in a row for each CPU, summed on reading; after ClickHouse's ProfileEvents.
// Scheduling does not depend on them. The counts that it does depend on are TaskCounts.
class PerCpuCounters {
public:
    explicit PerCpuCounters(std::size_t cpus = cpu_count()) : rows_(cpus) {}

    // Any `cpu` is valid.
    void add(Event event, std::uint64_t amount, int cpu = current_cpu()) noexcept {
        rows_.local(cpu)[index(event)].fetch_add(amount, std::memory_order_relaxed);
    }

    std::uint64_t total(Event event) const noexcept {
        return rows_.sum(
            [event](const Row& row) { return row[index(event)].load(std::memory_order_relaxed); });
    }

    // The first fields of Stats are in the order of the events.
    void read(Stats& stats) const noexcept {
        std::size_t next = 0;
        Stats::for_each_field([this, &stats, &next](const Metric& /*metric*/, auto field) {
            using Value = std::decay_t<decltype(stats.*field)>;
            const auto event = static_cast<Event>(next++);
            if constexpr (!std::is_same_v<Value, Histogram>) {
                if (index(event) < event_count) stats.*field = Value(total(event));
            }
        });
    }

private:
    using Row = std::array<std::atomic<std::uint64_t>, event_count>;

    static constexpr std::size_t index(Event event) noexcept {
        return static_cast<std::size_t>(event);
    }

    PerCpu<Row> rows_;
};

// A live pool's entry in the totals. Counting never touches it: totals are summed when read.
class Registration : private StatsNode {
public:
    using Read = Stats (*)(const void* pool) noexcept;

    Registration(Counters* counters, const void* pool, Read read) noexcept;
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
    ~Registration();  // Reads the pool once more.

private:
    friend class StatsRegistry;

    const void* pool_;
    Read read_;
};

// Calls a hook, whose exception has no reader.
template <typename Hook>
void reporting_errors(const Hook& hook) {
    THREADPOOL_DETAIL_TRY {
        hook();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        report_caught_exception(nullptr);
    }
}

// Counts a pool's events, and passes them to the user's hook. That is user code, so no lock may be
// held round a call that fires it.
class Reporter {
public:
    explicit Reporter(PoolHooks hooks) : hooks_(hooks) {}

    const PoolHooks& hooks() const noexcept { return hooks_; }
    PerCpuCounters& counters() noexcept { return counters_; }
    const PerCpuCounters& counters() const noexcept { return counters_; }

    // Fires the hook for an event that is counted elsewhere.
    void trace(Event event, std::uint64_t amount = 1) const noexcept {
        if (unlikely(hooks_.trace)) fire(hooks_.trace, event, amount);
    }

    // The same with a hook that is not null, for a caller whose pool may be gone.
    THREADPOOL_DETAIL_NOINLINE static void fire(decltype(PoolHooks::trace) hook, Event event,
                                                std::uint64_t amount) noexcept {
        offload([hook, event, amount] { hook(event, amount); });
    }

    void count(Event event, std::uint64_t amount = 1) noexcept {
        counters_.add(event, amount);
        trace(event, amount);
    }

    // Counts the wait of a task that is about to start, if it was sampled.
    void count_wait(WorkerCounts& counts, std::uint64_t stamp) const noexcept {
        if (likely((stamp & QueuedTask::sample) == 0)) return;
        const WaitSampler::Sample sample = WaitSampler::read(stamp);
        counts.add_wait(sample);
        trace(Event::queue_wait, as_amount(sample.wait));
    }

    // Counts what the calling thread has waited for TimedLocks.
    void count_lock_wait() noexcept {
        if (unlikely(per_thread<LockWait>().uncounted.count() != 0)) count_some_lock_wait();
    }

private:
    THREADPOOL_DETAIL_NOINLINE void count_some_lock_wait() noexcept {
        const std::chrono::nanoseconds waited = std::exchange(per_thread<LockWait>().uncounted, {});
        count(Event::lock_wait, as_amount(waited));
    }

    const PoolHooks hooks_;
    PerCpuCounters counters_;
};

}  // namespace threadpool::detail
