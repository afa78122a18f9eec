// A long task that lets urgent ones in.
#include "support/workloads.hh"
#include "threadpool/blocking.hh"
#include "threadpool/graph.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/pipeline.hh"
#include "threadpool/testing.hh"

namespace {

using threadpool::Executor;
using threadpool::Priority;

// Submits a task that ends only when another, submitted to `urgent` once it runs, has started.
// `long_work` is given a function that says whether that has happened.
template <typename LongWork>
void check_lets_in(const Executor& slow, const Executor& urgent, LongWork long_work) {
    Latch running;
    std::atomic<bool> has_started{false};
    std::future<void> done = slow.async([&] {
        running.count_down();
        long_work([&has_started] { return has_started.load(); });
    });
    running.wait();
    urgent.async([&has_started] { has_started = true; }).get();
    CHECK_NOTHROW(done.get());
}

const auto keep_yielding = [](const auto& is_over) {
    while (!is_over()) threadpool::yield();
};

// Whether any of many yields, by a task of `slow`, lets in a task of `other`.
bool lets_in(const Executor& slow, const Executor& other) {
    Latch running;
    Latch queued;
    std::future<bool> has_yielded = slow.async([&] {
        running.count_down();
        queued.wait();
        bool any = false;
        for (int i = 0; i < 100; ++i) any = threadpool::yield() || any;
        return any;
    });
    running.wait();
    std::future<void> waiting = other.async(nothing);
    queued.count_down();
    waiting.get();
    return has_yielded.get();
}

}  // namespace

TEST_CASE("a yield lets a more urgent task start, however each was submitted") {
    for (const std::int64_t priority : {std::int64_t{0}, std::int64_t{1}, INT64_MAX}) {
        ThreadPool<> pool("Y{}", elastic(1));
        const Executor slow = pool.executor().with(Priority{priority});
        const Executor urgent = pool.executor().with(Priority{priority - 1});
        for (int round = 0; round < 3; ++round) check_lets_in(slow, urgent, keep_yielding);
        check_lets_in(threadpool::strand(slow), urgent, keep_yielding);
        check_lets_in(slow, threadpool::strand(urgent), keep_yielding);
        check_lets_in(threadpool::Workload(slow), threadpool::Workload(urgent), keep_yielding);
    }
}

TEST_CASE("a yield lets in a workload that is owed time") {
    ThreadPool<> pool("Y{}", elastic(1));
    const threadpool::Workload merges(pool, {1});
    const threadpool::Workload queries(pool, {100});
    for (int round = 0; round < 3; ++round) check_lets_in(merges, queries, keep_yielding);
}

TEST_CASE("that holds for a single task on many workers, and for a workload that has been busy") {
    constexpr std::size_t workers = 8;
    for (const int earlier_tasks : {0, 5000}) {
        ThreadPool<> pool("Y{}", elastic(workers));
        const threadpool::Workload merges(pool, {1});
        const threadpool::Workload queries(pool, {100});
        for (int i = 0; i < earlier_tasks; ++i) queries.enqueue([] { compute_for(2us); });
        pool.wait();
        Gate others(pool, workers - 1);
        for (int round = 0; round < 3; ++round) check_lets_in(merges, queries, keep_yielding);
    }
}

TEST_CASE("a yield lets in no task that is only as urgent, or less") {
    ThreadPool<> pool("Y{}", elastic(1));
    for (const std::int64_t priority : {-3000, -1, 0, 1, 3000}) {
        const Executor slow = pool.executor().with(Priority{priority});
        CHECK(!lets_in(slow, slow));
        CHECK(!lets_in(slow, slow.with(Priority{priority + 1})));
        CHECK(!lets_in(threadpool::strand(slow), slow));
    }
    CHECK(pool.stats().threads_started == 1);
}

TEST_CASE("a yield does not start a second task of the caller's strand") {
    ThreadPool<> pool("Y{}", elastic(1));
    const Executor serial = threadpool::strand(pool);
    CHECK(!lets_in(serial, serial.with(Priority{-1})));
}

TEST_CASE("a yield is false wherever there can be no spare") {
    CHECK(!threadpool::yield());
    ThreadPool<> fixed("F{}", 1);
    CHECK(!lets_in(fixed, fixed.executor().with(Priority{-1})));

    threadpool::Options options = elastic(1);
    options.max_spare_threads = 0;
    ThreadPool<> without_spares("N{}", options);
    CHECK(!lets_in(without_spares, without_spares.executor().with(Priority{-1})));

    threadpool::ManualPool manual;
    bool has_yielded = true;
    manual.enqueue([&] {
        manual.enqueue(Priority{-1}, nothing);
        has_yielded = threadpool::yield();
    });
    manual.run_until_idle();
    CHECK(!has_yielded);
}

TEST_CASE("a yield is safe under a mutex that the urgent task needs") {
    ThreadPool<> pool("Y{}", elastic(1));
    std::mutex mutex;
    std::future<std::thread::id> urgent;
    const auto hold_and_yield = [&] {
        const std::lock_guard lock(mutex);
        urgent = pool.async(Priority{-1}, [&mutex] {
            const std::lock_guard inner(mutex);
            return std::this_thread::get_id();
        });
        until(threadpool::yield);
        return std::this_thread::get_id();
    };
    const std::thread::id yielder = pool.async(hold_and_yield).get();
    CHECK(urgent.get() != yielder);
}

TEST_CASE("the spare of a yield leaves the other long tasks alone") {
    ThreadPool<> pool("Y{}", elastic(1));
    std::atomic<int> long_tasks{0};
    std::atomic<int> most_at_once{0};
    for (int i = 0; i < 20; ++i) {
        pool.enqueue([&] {
            most_at_once = std::max(most_at_once.load(), ++long_tasks);
            const std::future<void> urgent = pool.async(Priority{-1}, nothing);
            keep_yielding([&urgent] { return is_ready(urgent); });
            --long_tasks;
        });
    }
    pool.wait();
    CHECK(most_at_once == 1);
}

TEST_CASE("a task that calls a loop, a pipeline or a graph yields between its chunks") {
    ThreadPool<> pool("Y{}", elastic(1));
    const Executor urgent = pool.executor().with(Priority{-1});
    check_lets_in(pool, urgent, [&pool](const auto& is_over) {
        while (!is_over()) threadpool::parallel_for(pool, 0, 4, [](int) { compute_for(1ms); });
    });
    check_lets_in(pool, urgent, [&pool](const auto& is_over) {
        const auto source = [&is_over] { return is_over() ? std::nullopt : std::optional(1); };
        threadpool::parallel_pipeline(pool, 2, source, [](int /*item*/) {});
    });
    check_lets_in(pool, urgent, [&pool](const auto& is_over) {
        threadpool::Graph graph;
        const threadpool::Node first = graph.add(nothing);
        graph.precede(first, graph.add(nothing));
        while (!is_over()) graph.run(pool);
    });
}

TEST_CASE("a loop that has only its caller calls a spare for an urgent task, between two chunks") {
    ThreadPool<> pool("Y{}", elastic(1));
    const auto step = [&pool](int index) {
        if (index == 0) pool.enqueue(Priority{-1}, nothing);
    };
    const auto count_workers_after_loop = [&] {
        threadpool::parallel_for(pool, 0, 2, step, {1, {}, 1});
        return pool.stats().workers;
    };
    CHECK(pool.async(count_workers_after_loop).get() == 2);
}

TEST_CASE("a strand's task yields by its own priority, and not by that of the task before it") {
    ThreadPool<> pool("Y{}", elastic(1));
    const Executor serial = threadpool::strand(pool);
    pool.pause();
    serial.enqueue(Priority{1}, nothing);
    std::future<bool> has_yielded = serial.async(Priority{-1}, [&pool] {
        pool.enqueue(nothing);
        return threadpool::yield();
    });
    pool.resume();
    CHECK(!has_yielded.get());
}
