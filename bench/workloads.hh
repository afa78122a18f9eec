// The workloads that every pool runs. A Pool is constructed from its number of workers, and has
// `post(task)` and `async(task)`. Each workload reports its `cost`, in nanoseconds unless it says.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "measure.hh"

namespace bench {

struct Shape {
    std::size_t producers;
    std::size_t workers;
};

// Times `submit(i)` for `count` tasks until all have run, after a shorter round to warm up.
template <typename Submit>
double throughput(Shape shape, std::uint64_t count, Submit submit) {
    const auto round = [&](std::uint64_t each) {
        return nanoseconds_each(each * shape.producers, [&] {
            on_threads(shape.producers, [&] {
                for (std::uint64_t i = 0; i < each; ++i) submit(i);
            });
            Tally::await(each * shape.producers);
        });
    };
    round(count / 10 / shape.producers);
    return round(count / shape.producers);
}

template <typename Pool>
void empty_tasks(Pool& pool, Shape shape) {
    report("cost", throughput(shape, 1'000'000, [&](auto) { pool.post([] { Tally::add(); }); }));
}

template <typename Pool>
void captures(Pool& pool, Shape shape) {
    report("cost", throughput(shape, 1'000'000, [&](std::uint64_t i) {
               pool.post([words = std::array<std::uint64_t, 5>{i, i, 1, i, i}] {
                   Tally::add(words[0] - words[1] + words[2] + words[3] - words[4]);
               });
           }));
}

struct Job {
    void operator()() const { Tally::add(); }
};

// Long-lived objects, each submitted again and again.
template <typename Submit>
void shared_jobs_with(Shape shape, Submit submit) {
    std::vector<std::shared_ptr<Job>> jobs(1024);
    for (auto& job : jobs) job = std::make_shared<Job>();
    report("cost", throughput(shape, 1'000'000, [&](std::uint64_t i) { submit(jobs[i % 1024]); }));
}

template <typename Pool>
void shared_jobs(Pool& pool, Shape shape) {
    shared_jobs_with(shape, [&pool](const auto& job) { pool.post([job] { (*job)(); }); });
}

inline void microsecond_task() {
    work(600);
    Tally::add();
}

template <typename Pool>
void microsecond(Pool& pool, Shape shape) {
    report("cost",
           throughput(shape, 200'000, [&](auto) { pool.post([] { microsecond_task(); }); }));
}

template <typename Pool>
void async_batch(Pool& pool, Shape /*shape*/) {
    constexpr int count = 200'000;
    const auto submit = [&pool](int i) { return pool.async([i] { return i; }); };
    std::vector<decltype(submit(0))> futures;
    futures.reserve(count);
    report("cost", nanoseconds_each(count, [&] {
               for (int i = 0; i < count; ++i) futures.push_back(submit(i));
               int expected = 0;
               for (auto& future : futures)
                   require(std::move(future).get() == expected++, "wrong answer");
           }));
}

template <typename Pool>
void ping(Pool& pool, Shape /*shape*/) {
    alignas(128) static std::atomic<std::size_t> answers{0};
    std::vector<double> times;
    for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
        times.push_back(nanoseconds_each(1, [&] {
            pool.post([] { ++answers; });
            while (answers.load(std::memory_order_acquire) == times.size()) {
            }
        }));
    }
    require(answers == times.size(), "a task ran more than once");
    report("cost", quantile(times, 0.5));
    report("p99", quantile(times, 0.99));
}

template <typename Pool>
void round_trip(Pool& pool, Shape /*shape*/) {
    int count = 0;
    const double total = nanoseconds_each(1, [&] {
        for (const auto end = Clock::now() + std::chrono::milliseconds(300); Clock::now() < end;) {
            require(pool.async([count] { return count; }).get() == count, "wrong answer");
            ++count;
        }
    });
    report("cost", total / count);
}

template <typename Pool>
void round_trip_busy(Pool& pool, Shape shape) {
    std::atomic<bool> done{false};
    std::thread hogs([&done] {
        on_threads(std::thread::hardware_concurrency(), [&done] {
            while (!done) work(1000);
        });
    });
    round_trip(pool, shape);
    done = true;
    hogs.join();
}

// Posts `branches` children until `depth` runs out.
template <typename Pool, int branches>
struct Spawner {
    void operator()() const {
        for (int i = 0; i < branches && depth != 0; ++i) pool->post(Spawner{pool, depth - 1});
        Tally::add();
    }
    Pool* pool;
    std::uint64_t depth;
};

template <typename Pool, int branches, std::uint64_t depth>
void spawn(Pool& pool, Shape /*shape*/) {
    constexpr std::uint64_t count = branches == 1 ? depth + 1 : (2U << (depth % 32)) - 1;
    report("cost", nanoseconds_each(count, [&pool] {
               pool.post(Spawner<Pool, branches>{&pool, depth});
               Tally::await(count);
           }));
}

// The whole process's CPU time for each task, the producer's sleeps included.
template <typename Pool>
void trickle(Pool& pool, Shape /*shape*/) {
    constexpr int count = 800;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const double before = process_cpu_nanoseconds();
    for (int i = 0; i < count; ++i) {
        pool.post([] { Tally::add(); });
        std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    Tally::await(count);
    report("cost", (process_cpu_nanoseconds() - before) / count);
    report("threads", static_cast<double>(Tally::threads()));
}

// Context switches a second.
template <typename Pool>
void idle(Pool& pool, Shape shape) {
    throughput(shape, 1000, [&](auto) { pool.post([] { microsecond_task(); }); });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const auto switches = [] {
        return context_switches(RUSAGE_SELF) - context_switches(RUSAGE_THREAD);
    };
    const double before = switches();
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    report("cost", 4 * (switches() - before));
}

// Resident bytes for each queued task with 40 bytes of captures. For one worker.
template <typename Pool>
void memory(Pool& pool, Shape /*shape*/) {
    constexpr std::uint64_t count = 1'000'000;
    std::promise<void> release;
    pool.post([released = release.get_future().share()] { released.wait(); });
    const double before = resident_bytes();
    for (std::uint64_t i = 0; i < count; ++i) {
        pool.post([words = std::array<std::uint64_t, 5>{1}] { Tally::add(words[0]); });
    }
    report("cost", (resident_bytes() - before) / count);
    release.set_value();
    Tally::await(count);
}

// For pools with `post(priority, task)`, where lower runs first.

template <typename Pool>
void priorities(Pool& pool, Shape shape) {
    report("cost", throughput(shape, 500'000, [&](std::uint64_t i) {
               pool.post(static_cast<int>(i % 3) - 1, [] { Tally::add(); });
           }));
}

template <typename Pool>
void urgent(Pool& pool, Shape shape) {
    const std::uint64_t backlog = 10'000 * shape.workers;
    std::vector<double> waits(15);
    for (double& wait : waits) {
        for (std::uint64_t i = 0; i < backlog; ++i) pool.post(0, [] { microsecond_task(); });
        pool.post(-1, [&wait, since = Clock::now()] {
            wait = Nanoseconds(Clock::now() - since).count();
            Tally::add();
        });
        Tally::await(backlog + 1);
    }
    report("cost", quantile(waits, 0.5));
}

// For pools with `strand()`, which returns a function that posts to a new one.
template <typename Pool>
void strand(Pool& pool, Shape shape) {
    const auto post = pool.strand();
    report("cost", throughput(shape, 1'000'000, [&](auto) { post([] { Tally::add(); }); }));
}

template <typename Pool>
using Workloads = std::map<std::string, void (*)(Pool&, Shape)>;

template <typename Pool>
Workloads<Pool> priority_workloads() {
    return {{"priorities", priorities<Pool>}, {"urgent", urgent<Pool>}};
}

// The main() of a pool's program. It reports nothing for a workload that the pool lacks.
template <typename Pool>
int run_one_of(int argc, char** argv, const Workloads<Pool>& workloads) {
    require(argc == 4, "arguments: WORKLOAD PRODUCERS WORKERS");
    const Shape shape{std::stoul(argv[2]), std::stoul(argv[3])};
    if (const auto found = workloads.find(argv[1]); found != workloads.end()) {
        Pool pool(shape.workers);
        found->second(pool, shape);
    }
    Tally::check();
    return 0;
}

// The same, for a pool that takes tasks. One in `more` replaces the common one of its name.
template <typename Pool, typename... More>
int run(int argc, char** argv, More... more) {
    Workloads<Pool> common{{"empty", empty_tasks<Pool>},
                           {"captures", captures<Pool>},
                           {"shared_jobs", shared_jobs<Pool>},
                           {"microsecond", microsecond<Pool>},
                           {"async_batch", async_batch<Pool>},
                           {"ping", ping<Pool>},
                           {"round_trip", round_trip<Pool>},
                           {"round_trip_busy", round_trip_busy<Pool>},
                           {"chain", spawn<Pool, 1, 500'000>},
                           {"tree", spawn<Pool, 2, 19>},
                           {"trickle", trickle<Pool>},
                           {"idle", idle<Pool>},
                           {"memory", memory<Pool>}};
    Workloads<Pool> workloads;
    (workloads.merge(more), ...);
    workloads.merge(common);
    return run_one_of(argc, argv, workloads);
}

}  // namespace bench
