// The workloads of the simulated machine. Each prints "<figure> <value>" lines, and lower is
// better. A Pool is constructed from its number of workers, and has `post(task)`.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "machine.hh"

// The harness's own bookkeeping is free: the simulator sees none of it.
#define UNSEEN __attribute__((no_sanitize("thread"), noinline))

namespace manycore {

class Times {
public:
    UNSEEN void note(double since) { values_[count_++] = machine_now() - since; }

    double quantile_us(double q) {
        std::sort(values_, values_ + count_);
        return values_[static_cast<std::size_t>(q * static_cast<double>(count_ - 1))] / 1e3;
    }

private:
    double values_[1 << 18];  // Not a std::array, whose operator[] the simulator would see.
    std::size_t count_;
};

inline int workers;
inline int completed;
inline double last_completion;
inline double producers_time;
inline Times waits;
inline Times cold_waits;
inline Times submissions;

UNSEEN inline void done() {
    ++completed;
    if (machine_now() > last_completion) last_completion = machine_now();
}
UNSEEN inline int done_so_far() {
    return completed;
}

inline void report(const std::string& figure, double value) {
    std::printf("%s %.3f\n", figure.c_str(), value);
}

inline void rest(int microseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
}

inline void await(int count) {
    while (done_so_far() < count) rest(100);
    if (done_so_far() == count) return;
    std::fputs("a task ran twice\n", stderr);
    _exit(1);
}

inline int producers() {
    return std::max(1, workers / 4);
}

// Runs `body(producer, start)` on a thread for each producer, all from one moment, and returns
// that.
inline double on_producers(const std::function<void(int, double)>& body) {
    const double start = machine_now() + 40'000.0 * (producers() + 1);
    std::vector<std::thread> threads(static_cast<std::size_t>(producers()));
    int next = 0;
    for (std::thread& thread : threads) {
        thread = std::thread([&body, start, producer = next++] {
            machine_work(std::max(0.0, start - machine_now()));
            body(producer, start);
            producers_time += machine_own_cpu();
        });
    }
    for (std::thread& thread : threads) thread.join();
    return start;
}

// A task's length varies by a half either way, as a function of its number.
inline double length(double mean, int index, int producer) {
    const std::int64_t number = std::int64_t{index} * 64 + producer;
    return mean * (0.5 + static_cast<double>(number * 2654435761 % 1000) / 999.0);
}

// A producer to every four workers submits as fast as it can. Returns the time for a task.
template <typename Post>
double flood(double mean, int each, Post post) {
    const double start = on_producers([&](int producer, double /*start*/) {
        for (int i = 0; i < each; ++i) {
            post(i, [time = length(mean, i, producer)] {
                machine_work(time);
                done();
            });
        }
    });
    await(each * producers());
    return (last_completion - start) / (each * producers());
}

// Requests arrive at random, at a rate that would keep 70% of the workers busy. Returns the CPU
// time over the work's, with the producers left out.
//
// The first ones find every worker asleep, and their longest wait is a figure of its own. At this
// load the backlog of such a start takes several times that long to drain, so the rest are timed
// only after a warm-up.
template <typename Post>
double serve_for_p99(const std::string& name, double mean, Post post) {
    constexpr double least_warm_up = 3e6;
    const double gap = mean * producers() / (0.7 * workers);
    const int cold = std::max(2'400 / producers(), static_cast<int>(least_warm_up / gap));
    const int each = cold + 9'600 / producers();
    const double cpu_before = machine_cpu();
    on_producers([&](int producer, double due) {
        std::minstd_rand random(static_cast<unsigned>(producer) * 7919 + 1);
        for (int i = 0; i < each; ++i) {
            due += std::exponential_distribution<double>(1 / gap)(random);
            machine_work(std::max(0.0, due - machine_now()));
            const bool warm = i >= cold;
            const double begun = machine_now();
            Times* const times = warm ? &waits : &cold_waits;
            post(i, [times, due, time = length(mean, i, producer)] {
                times->note(due);
                machine_work(time);
                done();
            });
            if (warm) submissions.note(begun);
        }
    });
    await(each * producers());
    report(name + "_cold_wait_max_us", cold_waits.quantile_us(1));
    report(name + "_wait_p99_us", waits.quantile_us(0.99));
    return (machine_cpu() - cpu_before - producers_time) / (mean * each * producers());
}

template <typename Post>
void serve(const std::string& name, double mean, Post post) {
    report(name + "_cpu_over_work", serve_for_p99(name, mean, post));
    report(name + "_wait_p50_us", waits.quantile_us(0.5));
    report(name + "_submit_p999_us", submissions.quantile_us(0.999));
}

// From all asleep, one thread submits a long task for each worker. How long until the last starts?
template <typename Pool>
void ramp(Pool& pool) {
    const double start = machine_now();
    for (int i = 0; i < workers; ++i) {
        pool.post([start] {
            waits.note(start);
            machine_work(2e6);
            done();
        });
    }
    await(workers);
    report("ramp_us", waits.quantile_us(1));
}

template <typename Pool>
struct Tree {
    void operator()() const {
        machine_work(1000);
        done();
        for (int i = 0; i < 2 && depth != 0; ++i) pool->post(Tree{pool, depth - 1});
    }

    Pool* pool;
    std::int64_t depth;
};

template <typename Pool>
void tree(Pool& pool) {
    constexpr int tasks = (1 << 17) - 1;
    const double start = machine_now();
    pool.post(Tree<Pool>{&pool, 16});
    await(tasks);
    report("tree_1us_over_ideal", (last_completion - start) * workers / (tasks * 1000.0));
}

template <typename Pool>
void split(Pool& pool, int depth) {
    if (depth == 0) {
        machine_work(2000);
        return done();
    }
    const auto half = [&pool, depth] { split(pool, depth - 1); };
    pool.both(half, half);
}

template <typename Pool>
void fork_join(Pool& pool) {
    constexpr int leaves = 1 << 16;
    const double start = machine_now();
    pool.post([&pool] { split(pool, 16); });
    await(leaves);
    report("fork_join_2us_over_ideal", (last_completion - start) * workers / (leaves * 2000.0));
}

// Fifty loops one after another, each of which would take 100 µs if shared perfectly.
template <typename Pool>
void loops(Pool& pool) {
    const double start = machine_now();
    for (int i = 0; i < 50; ++i) {
        pool.each(workers * 100, [](int /*index*/) {
            machine_work(1000);
            done();
        });
    }
    await(50 * workers * 100);
    report("loop_100us_over_ideal", (machine_now() - start) / (50 * 100e3));
}

// A wavefront of 10 µs nodes. Its ideal is the greater of its work over the workers, and its
// longest path. It is built before the clock starts.
template <typename Pool>
void graph(Pool& pool) {
    constexpr int side = 256;
    const auto built = pool.wavefront(side, [] { machine_work(10'000), done(); });
    const double start = machine_now();
    pool.run_graph(*built);
    const double ideal = 1e4 * std::max(1.0 * side * side / workers, 2.0 * side - 1);
    report("graph_10us_over_ideal", (machine_now() - start) / ideal);
    await(side * side);
}

// Items of 10 µs or 100 µs on average, between a reader and a writer that keep their order.
template <typename Pool>
void pipeline(Pool& pool, const std::string& name, double mean) {
    const int count = 300 * workers;
    const double start = machine_now();
    pool.pipeline(
        4 * static_cast<std::size_t>(workers), count,
        [mean](int item) { machine_work(mean * (0.5 + item * 37 % 101 / 100.0)); }, done);
    report(name + "_over_ideal", (machine_now() - start) * workers / (count * mean));
    await(count);
}

template <typename Pool>
using Workloads = std::map<std::string, std::function<void(Pool&)>>;

template <typename Pool>
auto plain(Pool& pool) {
    return [&pool](int /*index*/, auto task) { pool.post(task); };
}

template <typename Pool>
auto by_three_priorities(Pool& pool) {
    return [&pool](int index, auto task) { pool.post(index % 3 - 1, task); };
}

template <typename Post>
void flood_over_ideal(const std::string& name, double mean, int each, Post post) {
    report(name + "_over_ideal", flood(mean, each, post) * workers / mean);
}

// For pools with `post(priority, task)`, where lower runs first.
template <typename Pool>
Workloads<Pool> priority_workloads() {
    return {{"priorities",
             [](Pool& pool) { serve("priorities_10us", 1e4, by_three_priorities(pool)); }},
            {"priority_flood", [](Pool& pool) {
                 flood_over_ideal("priority_flood_10us", 1e4, 2000, by_three_priorities(pool));
             }}};
}

// For pools with `both(first, second)` and `each(count, body)`.
template <typename Pool>
Workloads<Pool> fork_workloads() {
    return {{"fork_join", fork_join<Pool>}, {"loops", loops<Pool>}};
}

// For pools with `wavefront(side, task)`, `run_graph` and `pipeline(in_flight, count, change,
// sink)`.
template <typename Pool>
Workloads<Pool> data_workloads() {
    return {{"graph", graph<Pool>},
            {"pipeline_10us", [](Pool& pool) { pipeline(pool, "pipeline_10us", 1e4); }},
            {"pipeline_100us", [](Pool& pool) { pipeline(pool, "pipeline_100us", 1e5); }}};
}

// The main() of a pool's program: WORKLOAD WORKERS. With no arguments, it lists its workloads.
template <typename Pool, typename... More>
int run(int argc, char** argv, More... more) {
    Workloads<Pool> workloads{
        {"empty",
         [](Pool& pool) { report("empty_task_ns", flood(0, 30'000 / producers(), plain(pool))); }},
        {"flood_1us",
         [](Pool& pool) { flood_over_ideal("flood_1us", 1e3, 30'000 / producers(), plain(pool)); }},
        {"flood_10us", [](Pool& pool) { flood_over_ideal("flood_10us", 1e4, 2000, plain(pool)); }},
        {"serve_10us", [](Pool& pool) { serve("serve_10us", 1e4, plain(pool)); }},
        {"serve_100us", [](Pool& pool) { serve("serve_100us", 1e5, plain(pool)); }},
        {"ramp", ramp<Pool>},
        {"tree", tree<Pool>}};
    (workloads.merge(more), ...);
    if (argc < 3) {
        for (const auto& workload : workloads) std::puts(workload.first.c_str());
        return 0;
    }
    workers = std::atoi(argv[2]);
    Pool pool(static_cast<std::size_t>(workers));
    rest(5000);
    workloads.at(argv[1])(pool);
    std::fflush(stdout);
    _exit(0);
}

}  // namespace manycore
