// An empty task's cost in each way of using a pool, and its ratio to a plain pool's in the same
// process.
#pragma once

#include "../workloads.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"

namespace bench {

inline constexpr auto empty_task = [] { Tally::add(); };

// `submit(i)` queues one empty task. The two pools take turns, so that both meet the same noise.
template <typename Submit>
void beside_plain(ThreadPool<>& plain, Shape shape, Submit submit) {
    std::vector<double> costs;
    std::vector<double> ratios;
    for (int turn = 0; turn < 5; ++turn) {
        const double base = throughput(shape, 300'000, [&](auto) { plain.enqueue(empty_task); });
        costs.push_back(throughput(shape, 300'000, submit));
        ratios.push_back(costs.back() / base);
    }
    report("cost", quantile(costs, 0.5));
    report("over the plain pool's", quantile(ratios, 0.5));
}

template <typename Pool>
void after_a_pause(Pool& plain, Shape shape) {
    ThreadPool<> pool("W{}", shape.workers);
    pool.pause();
    pool.enqueue(threadpool::Priority{1}, empty_task);
    pool.enqueue(empty_task);
    pool.resume();
    Tally::await(2);
    beside_plain(plain, shape, [&pool](auto) { pool.enqueue(empty_task); });
}

inline threadpool::Options with_room(Shape shape) {
    threadpool::Options options{shape.workers};
    options.max_queued = 1'000'000;
    return options;
}

template <typename Pool>
void bounded_with_room(Pool& plain, Shape shape) {
    ThreadPool<> pool("W{}", with_room(shape));
    beside_plain(plain, shape, [&pool](auto) { pool.enqueue(empty_task); });
}

template <typename Pool>
void limited(Pool& plain, Shape shape) {
    ThreadPool<> pool("W{}", shape.workers);
    const threadpool::Executor limit = threadpool::limit(pool, shape.workers);
    beside_plain(plain, shape, [&limit](auto) { limit.enqueue(empty_task); });
}

template <typename Pool>
void aged(Pool& plain, Shape shape) {
    threadpool::Options options{shape.workers};
    options.ageing = std::chrono::milliseconds(1);
    ThreadPool<> pool("W{}", options);
    beside_plain(plain, shape, [&pool](auto) { pool.enqueue(empty_task); });
}

template <std::uint64_t priorities>
void enqueue_in_turn(ThreadPool<>& pool, std::uint64_t turn) {
    pool.enqueue(threadpool::Priority{static_cast<std::int64_t>(turn % priorities)}, empty_task);
}

template <typename Pool>
void hundred_priorities(Pool& plain, Shape shape) {
    ThreadPool<> pool("W{}", shape.workers);
    beside_plain(plain, shape, [&pool](std::uint64_t i) { enqueue_in_turn<100>(pool, i); });
}

// As ClickHouse has its pools: bounded, and on borrowed threads.
template <typename Pool, std::uint64_t priorities>
void bounded_and_borrowing(Pool& plain, Shape shape) {
    threadpool::SharedThreads shared(shape.workers);
    threadpool::Options options = with_room(shape);
    options.threads_from = &shared;
    ThreadPool<> pool("W{}", options);
    beside_plain(plain, shape, [&pool](std::uint64_t i) { enqueue_in_turn<priorities>(pool, i); });
}

template <typename Pool>
Workloads<Pool> way_workloads() {
    return {{"after_a_pause", after_a_pause<Pool>},
            {"bounded_with_room", bounded_with_room<Pool>},
            {"limited", limited<Pool>},
            {"aged", aged<Pool>},
            {"hundred_priorities", hundred_priorities<Pool>},
            {"borrowing", bounded_and_borrowing<Pool, 1>},
            {"borrowing_priorities", bounded_and_borrowing<Pool, 3>}};
}

}  // namespace bench
