// Short queries beside long tasks, as in a storage engine. An Engine has `post_query(task)`,
// `post_long(task)`, and `run_long(count, slice)`, which calls `slice` that many times.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "workloads.hh"

namespace bench {

// It counts only the time for which the thread has a CPU.
inline void compute(std::chrono::microseconds length) {
    const double end = thread_cpu_nanoseconds() + Nanoseconds(length).count();
    while (thread_cpu_nanoseconds() < end) work(1000);
}

struct RunsStraightThrough {
    template <typename Slice>
    static void run_long(int count, Slice slice) {
        for (int i = 0; i < count; ++i) slice();
    }
};

// Each query has four parts of 150 µs. They come at random, 200 a second for each worker.
template <typename Engine>
double queries_p99(Engine& engine, std::size_t workers) {
    constexpr int parts = 4;
    std::vector<double> latencies(1000);
    std::vector<std::atomic<int>> parts_done(latencies.size());
    std::mt19937 random(1);
    std::exponential_distribution<double> gap(200e-9 * static_cast<double>(workers));
    Clock::time_point due = Clock::now();
    for (std::size_t query = 0; query < latencies.size(); ++query) {
        due += std::chrono::nanoseconds(static_cast<std::int64_t>(gap(random)));
        std::this_thread::sleep_until(due);
        const auto part = [&, query, start = Clock::now()] {
            compute(std::chrono::microseconds(150));
            if (++parts_done[query] != parts) return;
            latencies[query] = Nanoseconds(Clock::now() - start).count();
            Tally::add();
        };
        for (int i = 0; i < parts; ++i) engine.post_query(part);
    }
    Tally::await(latencies.size());
    return quantile(latencies, 0.99);
}

// Each worker has an endless series of 50 ms tasks.
template <typename Engine, typename Pool>
void queries_beside_long_tasks(Pool& /*pool*/, Shape shape) {
    constexpr std::chrono::microseconds slice_length{200};
    std::atomic<bool> is_over{false};
    std::atomic<std::int64_t> slices{0};
    std::function<void()> long_task;
    Engine engine(shape.workers);
    const double alone = queries_p99(engine, shape.workers);

    long_task = [&] {
        engine.run_long(250, [&] {
            compute(slice_length);
            ++slices;
        });
        is_over ? Tally::add() : engine.post_long([&long_task] { long_task(); });
    };
    const Clock::time_point start = Clock::now();
    for (std::size_t i = 0; i < shape.workers; ++i) engine.post_long([&long_task] { long_task(); });
    report("cost", queries_p99(engine, shape.workers) / alone);
    report("per cent of a core for the long tasks",
           100 * Nanoseconds(slice_length * slices.load()) / Nanoseconds(Clock::now() - start));
    report("p99 with none, in microseconds", alone / 1000);
    is_over = true;
    Tally::await(shape.workers);
}

}  // namespace bench
