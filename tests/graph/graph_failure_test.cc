// Graphs, pipelines and the algorithms, running short.
#include "faults/every_failure.hh"
#include "support/places.hh"
#include "threadpool/graph.hh"
#include "threadpool/parallel.hh"
#include "threadpool/per_thread.hh"
#include "threadpool/pipeline.hh"

TEST_CASE(
    "a graph that runs out of memory stays whole, and a run that returns has run every node") {
    for_every_failure(memory, [](const auto& arm) {
        ThreadPool<> pool("W", 1);
        const auto capture = std::make_shared<int>();
        std::atomic<std::size_t> runs{0};
        threadpool::Graph graph;
        arm();
        const bool has_run = succeeds([&] {
            const threadpool::Node first = graph.add([&runs] { ++runs; });
            for (int i = 0; i < 10; ++i) graph.add([&runs, capture] { ++runs; }, {first});
            for (int i = 0; i < 600; ++i) graph.add([&runs] { ++runs; }, {first});
            return graph.run(pool), true;
        });
        const bool has_failed = memory.restore();
        CHECK(runs.exchange(0) == (has_run ? graph.size() : 0));
        graph.run(pool);
        CHECK(runs == graph.size());
        graph = {};
        CHECK(capture.use_count() == 1);
        return has_failed;
    });
}

TEST_CASE("a pipeline that runs out of memory says so, or has passed every item") {
    for (const bool is_limited : {false, true}) {
        for_every_failure(memory, [is_limited](const auto& arm) {
            ThreadPool<> pool("W", 1);
            const threadpool::Executor where = is_limited ? threadpool::limit(pool, 2) : pool;
            threadpool::PerThread<int> counts;
            int next = 0;
            int reads = 0;
            auto source = [&reads, numbers = count_to(20)]() mutable {
                ++reads;
                return numbers();
            };
            arm();
            const bool has_run = succeeds([&] {
                threadpool::parallel_pipeline(
                    where, 4, source, [&counts](int number) { return ++counts.local(), number; },
                    threadpool::in_order(
                        [&next](int number) { next += number == next ? 1 : 100; }));
                return true;
            });
            const bool has_failed = memory.restore();

            // The read that would find the source's end may need memory too.
            const bool is_complete = next == 20 && reads == 21;
            CHECK(has_run == is_complete);
            CHECK((has_run || (has_failed && next <= 20)));
            return has_failed;
        });
    }
}

TEST_CASE("a stable sort that runs out of memory keeps every value") {
    for_every_failure(memory, [](const auto& arm) {
        ThreadPool<> pool("W", 1);
        std::vector<std::unique_ptr<int>> owners(5000);
        for (std::size_t i = 0; i < owners.size(); ++i)
            owners[i] = std::make_unique<int>(i * 7 % 100);
        const auto less = [](const auto& one, const auto& other) { return *one < *other; };
        arm();
        const bool has_run =
            succeeds([&] { return threadpool::parallel_stable_sort(pool, owners, less), true; });
        const bool has_failed = memory.restore();
        REQUIRE(std::count(owners.begin(), owners.end(), nullptr) == 0);
        CHECK((!has_run || std::is_sorted(owners.begin(), owners.end(), less)));
        return has_failed;
    });
}
