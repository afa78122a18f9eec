// This library. Built twice: as a fixed pool, and with BENCH_SLEEP as Waiting::sleep.
#include "threadpool.hh"

#include "../workloads.hh"
#include "threadpool/parallel.hh"
#include "threadpool/src/metrics/per_cpu_counters.hh"
#include "threadpool/src/metrics/task_counts.hh"

namespace {

struct Pool : ThreadPool<> {
#ifdef BENCH_SLEEP
    explicit Pool(std::size_t workers) : ThreadPool("W{}", sleeping(workers)) {}

    static threadpool::Options sleeping(std::size_t workers) {
        threadpool::Options options{workers};
        options.waiting = threadpool::Waiting::sleep;
        return options;
    }
#else
    explicit Pool(std::size_t workers) : ThreadPool("W{}", workers) {}
#endif

    template <typename Task>
    void post(Task task) {
        enqueue(std::move(task));
    }
    template <typename Task>
    void post(int priority, Task task) {
        enqueue(threadpool::Priority{priority}, std::move(task));
    }
    template <typename Body>
    void parallel_for(std::size_t count, Body body) {
        threadpool::parallel_for(*this, std::size_t{0}, count, body);
    }
};

void bulk(Pool& pool, bench::Shape shape) {
    const auto task = [] { bench::Tally::add(); };
    const std::vector tasks(100, task);
    bench::report("cost", bench::throughput(shape, 1'000'000, [&](std::uint64_t i) {
                      if (i % tasks.size() == 0) pool.enqueue_bulk(tasks.begin(), tasks.size());
                  }));
}

// The cost of one count, from `producers` threads at once, beside one shared atomic.
void count(Pool& /*pool*/, bench::Shape shape) {
    constexpr std::uint64_t times = 2'000'000;
    const auto cost_of = [&](auto add) {
        return bench::nanoseconds_each(times, [&] {
            bench::on_threads(shape.producers, [&] {
                for (std::uint64_t i = 0; i < times; ++i) add();
            });
        });
    };
    threadpool::detail::PerCpuCounters counters;
    std::atomic<std::uint64_t> shared{0};
    bench::report("cost", cost_of([&] { counters.add(threadpool::Event::parks, 1); }));
    bench::report("shared atomic",
                  cost_of([&] { shared.fetch_add(1, std::memory_order_relaxed); }));
}

// The percentage of an empty task's cost that is counting. Counters cannot be switched off, so this
// replays on one thread what a real run counted: its events, its samples and its completions.
void counting_share(Pool& pool, bench::Shape shape) {
    using namespace threadpool::detail;
    const double task_cost =
        bench::throughput(shape, 1'000'000, [&](auto) { pool.post([] { bench::Tally::add(); }); });
    const threadpool::Stats stats = pool.stats();
    const std::uint64_t events = stats.wakeups + stats.parks + stats.spin_hits + stats.yield_hits;
    PerCpuCounters counters;
    TaskCounts tasks;
    WorkerCounts worker;
    const double counting_cost = bench::nanoseconds_each(stats.completed, [&] {
        for (std::uint64_t i = 0; i < events; ++i) counters.add(threadpool::Event::parks, 1);
        QueuedTask task;
        for (std::uint64_t i = 0; i < stats.completed; ++i) {
            const PushGuard guard = tasks.enter(1);
            guard.stamp(&task);
            guard.accept();
            worker.start_task();
            if (task.stamp != 0) worker.add_wait(WaitSampler::read(task.stamp));
            worker.complete_task();
        }
    });
    bench::report("cost", 100 * counting_cost / task_cost);
}

}  // namespace

int main(int argc, char** argv) {
    return bench::run<Pool>(
        argc, argv, bench::priority_workloads<Pool>(), bench::loop_workloads<Pool>(),
        bench::Workloads<Pool>{
            {"bulk", bulk}, {"count", count}, {"counting_share", counting_share}});
}
