#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../event.hh"
#include "../../stats.hh"
#include "../sync/per_cpu.hh"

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

}  // namespace threadpool::detail
