// Inspectors and counters, read while they change. A chunk of records and a batch hold two here.
#include "model/scenario.hh"
#include "threadpool/inspect/inspector_handle.hh"
#include "threadpool/label.hh"
#include "threadpool/limit.hh"
#include "threadpool/task.hh"

namespace model {

using threadpool::detail::InspectorHandle;

TEST_CASE("an inspector that is read meanwhile sees whole tasks, and counts each once") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        const InspectorHandle inspector(pool, false, 2);
        together(
            [&] {
                const threadpool::Label label("a");
                for (int i = 0; i < 3; ++i) require(pool.enqueue([] { yield(); }));
            },
            [&] {
                for (int i = 0; i < 3; ++i) {
                    for (const threadpool::TaskInfo& task : inspector.tasks()) {
                        require(task.label == "a" && task.running == task.worker.has_value());
                    }
                }
                require(inspector.timeline().slices.size() <= 3);
            });
        pool.wait();
        require(inspector.by_label().at("a").completed == 3 && inspector.tasks().empty());
    }));
}

TEST_CASE("inspectors come and go, against each other and against tasks") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1);
        const auto watch = [&pool] {
            const InspectorHandle inspector(pool, false, 2);
            Latch seen;
            require(pool.enqueue([&seen] { seen.wait(); }));
            require(!inspector.tasks().empty());
            seen.count_down();
            pool.wait();
            require(inspector.by_label().size() == 1);
        };
        together(watch, [&] { choose(2) == 0 ? watch() : submit_and_await(pool), watch(); });
    }));
}

TEST_CASE("no deadlock is found while tasks sleep, Tasks are suspended, and both go on") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Promise<void> event;
        Pool pool("W", options(2));
        const InspectorHandle inspector(pool, false, 2);
        const auto await = [](threadpool::Future<void> future) -> threadpool::Task<> {
            co_await future;
        };
        const auto nest = [&] { spawn(threadpool::strand(pool), await, event.future()).get(); };
        together([&] { threadpool::spawn(pool, nest).get(); },
                 [&] {
                     dawdle(40);
                     event.set_value();
                 },
                 [&] {
                     for (int i = 0; i < 4; ++i) require(inspector.pool_state().deadlock.empty());
                 });
    }));
}

TEST_CASE("a bystander never counts more tasks than there were") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1);
        const threadpool::Executor where =
            choose(2) == 0 ? pool.executor() : threadpool::strand(pool);
        if (choose(2) == 0) pool.pause();
        together(
            [&] {
                for (int i = 0; i < 2; ++i) require(where.enqueue([] {}));
                pool.clear();
            },
            [&] {
                for (int i = 0; i < 3; ++i) require(pool.size() <= 2);
            });
    }));
}

TEST_CASE("a total is read while counters come and go") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Counters total;
        together([&] { const threadpool::Counters part(&total); },
                 [&] { require(total.stats().submitted == 0); });
    }));
}

TEST_CASE("a thread goes to sleep just as the first inspector comes") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        threadpool::Promise<void> never;
        const threadpool::Future<void> future = never.future();
        together([&] { const InspectorHandle inspector(pool, false, 2); },
                 [&] { require(!future.wait_for(1ms)); });
    }));
}

}  // namespace model
