// A Task against what completes, cancels and stops it.
#include "model/scenario.hh"
#include "threadpool/limit.hh"
#include "threadpool/task.hh"

namespace model {
namespace {

// Its Data makes it a race if two stretches of the Task are not in order.
template <typename Capture>
threadpool::Task<> await_and_hop(threadpool::Future<void> event, Data& steps, Capture /*capture*/) {
    steps.set(1);
    co_await event;
    steps.set(2);
    co_await threadpool::schedule(co_await threadpool::current_executor());
    steps.set(3);
}

template <typename Wait>
bool throws(const Wait& wait) try {
    wait();
    return false;
} catch (const std::exception&) {
    return true;
}

}  // namespace

TEST_CASE("a Task's frame is destroyed, whichever of a result, a cancel and a stop comes first") {
    CHECK(holds_in_random_schedules([] {
        Job frame;
        Data steps;
        threadpool::Promise<void> event;
        const threadpool::StopSource source;
        Pool pool("W", options(1 + choose(2)));
        const threadpool::Executor where =
            choose(2) == 0 ? pool.executor() : threadpool::strand(pool);
        auto future =
            spawn(where.until(source.token()), await_and_hop(event.future(), steps, frame.task()));
        const unsigned way = choose(5);
        const bool completes = way >= 3 || choose(2) == 0;
        together([&] { completes ? event.set_value() : void(); },
                 [&] {
                     dawdle(30);
                     if (way == 0) future.cancel();
                     if (way == 1) source.request_stop();
                     if (way == 2) pool.finish();
                     if (way == 3) pool.clear();
                     if (way == 4) pool.end();
                 });
        const bool has_failed = throws([&future] { future.get(); });
        require(frame.destroyed() && (has_failed ? way != 4 : steps.get() == 3));
        pool.shutdown(for_ever);
        require_balanced(pool);
    }));
}

TEST_CASE("the only worker waits for a Task, which a result makes ready to go on") {
    CHECK(holds_in_random_schedules([] {
        Data steps;
        threadpool::Promise<void> event;
        Pool pool("W", 1);
        const threadpool::Executor where =
            choose(2) == 0 ? pool.executor() : threadpool::strand(pool);
        where.enqueue([&, awaited = event.future()]() mutable {
            spawn(where, await_and_hop(std::move(awaited), steps, 0)).get();
        });
        dawdle(40);
        event.set_value();
        pool.wait();
        require(steps.get() == 3);
    }));
}

TEST_CASE("a cancel reaches a future that the Task has only just made") {
    CHECK(holds_in_random_schedules([] {
        Latch started;
        Pool pool("W", 1);
        const auto await_for_ever = [](Latch* running) -> threadpool::Task<> {
            running->count_down();
            threadpool::Promise<void> never;
            co_await never.future();
        };
        auto future = spawn(pool, await_for_ever(&started));
        started.wait();
        dawdle(6);
        future.cancel();
        require(throws([&future] { future.get(); }));
    }));
}

}  // namespace model
