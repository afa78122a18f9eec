// What our own counting costs. These workloads use the library's internals.
#pragma once

#include "../workloads.hh"
#include "threadpool/pool/counters.hh"
#include "threadpool/pool/task_counts.hh"

namespace bench {

// The cost of one count, from `producers` threads at once, beside one shared atomic.
template <typename Pool>
void count(Pool& /*pool*/, Shape shape) {
    constexpr std::uint64_t times = 2'000'000;
    const auto cost_of = [&](auto add) {
        return nanoseconds_each(times, [&] {
            on_threads(shape.producers, [&] {
                for (std::uint64_t i = 0; i < times; ++i) add();
            });
        });
    };
    threadpool::detail::PerCpuCounters counters;
    std::atomic<std::uint64_t> shared{0};
    report("cost", cost_of([&] { counters.add(threadpool::Event::parks, 1); }));
    report("shared atomic", cost_of([&] { shared.fetch_add(1, std::memory_order_relaxed); }));
}

// The percentage of an empty task's cost that is counting. Counters cannot be switched off, so this
// replays on one thread what a real run counted: its events, its samples and its completions.
template <typename Pool>
void counting_share(Pool& pool, Shape shape) {
    using namespace threadpool::detail;
    const double task_cost =
        throughput(shape, 1'000'000, [&](auto) { pool.post([] { Tally::add(); }); });
    const threadpool::Stats stats = pool.stats();
    const std::uint64_t events = stats.wakeups + stats.parks + stats.spin_hits + stats.yield_hits;
    PerCpuCounters counters;
    const std::atomic<std::uint64_t> tickets{0};
    TaskCounts tasks(tickets);
    WorkerCounts worker;
    const double counting_cost = nanoseconds_each(stats.completed, [&] {
        for (std::uint64_t i = 0; i < events; ++i) counters.add(threadpool::Event::parks, 1);
        QueuedTask task;
        for (std::uint64_t i = 0; i < stats.completed; ++i) {
            const PushGuard guard = tasks.enter_before_ticket();
            guard.stamp(&task);
            guard.accept();
            worker.start_task();
            if (task.stamp != 0) worker.add_wait(WaitSampler::read(task.stamp));
            worker.complete_task();
        }
    });
    report("cost", 100 * counting_cost / task_cost);
}

template <typename Pool>
Workloads<Pool> counting_workloads() {
    return {{"count", count<Pool>}, {"counting_share", counting_share<Pool>}};
}

}  // namespace bench
