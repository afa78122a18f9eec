// Graphs, pipelines and slots.
#include "model/scenario.hh"
#include "threadpool/graph.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/pipeline.hh"

namespace model {
namespace {

threadpool::Executor pool_or_limit(Pool& pool) {
    return choose(3) == 0 ? threadpool::limit(pool, 2) : pool.executor();
}

// One of the things that make a helper give way, or drop it.
void disturb(Pool& pool) {
    const unsigned what = choose(4);
    if (what == 0) pool.clear();
    if (what == 1) pool.finish();
    if (what == 2) pool.enqueue(threadpool::Priority{-1}, [] {});
}

auto source_of(int count, Data& next) {
    return [count, &next]() -> std::optional<int> {
        require(next.get() <= count);
        next.set(next.get() + 1);
        return next.get() <= count ? std::optional(next.get() - 1) : std::nullopt;
    };
}

auto in_turn(Data& next) {
    return threadpool::in_order([&next](int number) {
        require(next.get() == number);
        return next.set(number + 1), number;
    });
}

}  // namespace

TEST_CASE("a pipeline passes every item in order, whatever becomes of its helpers") {
    CHECK(holds_in_random_schedules([] {
        Data read;
        Data first;
        Data second;
        Pool pool("W", options(2));
        const auto run = [&] {
            threadpool::parallel_pipeline(
                pool, 1 + choose(3), source_of(5, read), in_turn(first),
                [](int number) { return number; }, in_turn(second));
        };
        together(run, [&pool] { disturb(pool); });
        require(second.get() == 5);
    }));
}

TEST_CASE("while one item waits for a later one, a thread comes for that") {
    CHECK(holds_in_random_schedules([] {
        Data read;
        Data passed;
        Latch pair(2);
        Pool pool("W", options(2));
        const int waiter = static_cast<int>(choose(3));
        const auto meet = [&](int number) {
            if (number == waiter || number == 3) pair.arrive_and_wait();
        };
        threadpool::parallel_pipeline(pool_or_limit(pool), 2, source_of(4, read), in_turn(passed),
                                      meet);
    }));
}

TEST_CASE("a node sees the writes of all before it, whatever becomes of the helpers") {
    CHECK(holds_in_random_schedules([] {
        std::array<Data, 4> values;
        Pool pool("W", options(2));
        threadpool::Graph graph;
        const auto top = graph.add([&values] { values[0].set(1); });
        const auto left = graph.add([&values] { values[1].set(values[0].get() + 1); }, {top});
        const auto right = graph.add([&values] { values[2].set(values[0].get() + 2); }, {top});
        graph.add([&values] { values[3].set(values[3].get() + values[1].get() + values[2].get()); },
                  {left, right});
        together([&] { graph.run(pool), graph.run(pool); }, [&pool] { disturb(pool); });
        require(values[3].get() == 10);
    }));
}

TEST_CASE("ready nodes run at once") {
    CHECK(holds_in_random_schedules([] {
        Latch pair(2);
        Pool pool("W", options(2));
        threadpool::Graph graph;
        const auto top = graph.add([] {});
        for (int i = 0; i < 2; ++i) graph.add([&pair] { pair.arrive_and_wait(); }, {top});
        graph.run(pool_or_limit(pool));
    }));
}

TEST_CASE("a slot passes from one thread to the next with its writes") {
    CHECK(holds_in_random_schedules([] {
        std::array<Data, 2> counts;
        Pool pool("W", options(2));
        const auto count = [&](int begin, int end, std::size_t slot) {
            counts.at(slot).set(counts[slot].get() + end - begin);
            pool.enqueue(threadpool::Priority{-1}, [] {});
        };
        threadpool::parallel_for_chunks(pool_or_limit(pool), 0, 5, count, {1, {}, 2});
        require(counts[0].get() + counts[1].get() == 5);
    }));
}

TEST_CASE("of two threads that run one graph, the second is refused or comes after the first") {
    CHECK(holds_in_random_schedules([] {
        Data runs;
        Pool pool("W", 0);
        threadpool::Graph graph;
        graph.add([&runs] { runs.set(runs.get() + 1); });
        const auto run = [&] {
            dawdle(60);
            try {
                graph.run(pool);
            } catch (const std::logic_error&) {
            }
        };
        together(run, run);
        require(runs.get() != 0);
    }));
}

}  // namespace model
