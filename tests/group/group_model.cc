#include "model/scenario.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

namespace model {

using threadpool::TaskGroup;

TEST_CASE("a group's completion against its destruction") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 1);
        Job job;
        TaskGroup group(pool);
        group.run(job.task());
        group.wait();
        require(job.done());
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2, choose(2)));
        std::array<Job, 3> jobs;
        auto group = std::make_unique<TaskGroup>(pool);
        together([&] { group->run(jobs[0].task()); },
                 [&] { group->run(jobs[1].task([&] { group->run(jobs[2].task()); })); });
        group->wait();
        group.reset();
        for (const Job& job : jobs) require(job.done());
    }));
}

TEST_CASE("a group's destructor against its running tasks") {
    CHECK(holds_with_preemptions(1, [] {
        Pool pool("W", 2);
        std::array<Job, 2> jobs;
        {
            TaskGroup group(pool);
            for (Job& job : jobs) group.run(job.task());
        }
        for (const Job& job : jobs) require(job.destroyed() && job.runs() <= 1);
    }));
}

TEST_CASE("a group's wait runs a task that comes late, when no worker is free") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 1);
        Latch child_ran;
        TaskGroup group(pool);
        group.run([&] {
            group.run([&] { child_ran.count_down(); });
            child_ran.wait();
        });
        group.wait();
    }));
}

TEST_CASE("a group's wait against cancel, clear and finish") {
    CHECK(holds_with_preemptions(1, [] {
        Pool pool("W", 2);
        std::array<Job, 2> jobs;
        TaskGroup group(pool);
        const unsigned way = choose(3);
        together([&] { way == 0 ? group.cancel() : (way == 1 ? pool.clear() : pool.finish()); },
                 [&] {
                     bool threw = false;
                     for (Job& job : jobs) group.run(job.task());
                     try {
                         group.wait();
                     } catch (const std::runtime_error&) {
                         threw = true;
                     }
                     for (const Job& job : jobs) {
                         require(job.destroyed() && (job.runs() == 1 || threw || way == 0));
                     }
                 });
    }));
}

TEST_CASE("tasks that found the queue full run with the one that did not, with no wait") {
    CHECK(holds_with_preemptions(1, [] {
        Latch ran(3);
        Pool pool("W", options(1, 1));
        TaskGroup group(pool);
        pool.pause();
        for (int i = 0; i < 3; ++i) group.run([&ran] { ran.count_down(); });
        pool.resume();
        ran.wait();
    }));
}

TEST_CASE("a waiter that runs no task is released when the pool drops one") {
    CHECK(holds_with_preemptions(1, [] {
        Pool pool("W", 1);
        TaskGroup group(pool);
        pool.pause();
        group.run([] {});
        together([&] { pool.clear(); },
                 [&] {
                     try {
                         static_cast<void>(group.wait_for(for_ever));
                         require(false);
                     } catch (const std::runtime_error&) {
                     }
                 });
    }));
}

TEST_CASE("a loop returns once every index is done, and late helpers touch nothing") {
    CHECK(holds_with_preemptions(1, [] {
        Pool pool("W", 2);
        std::array<Data, 3> cells;
        threadpool::parallel_for(pool, cells.begin(), cells.end(),
                                 [](Data& cell) { cell.set(cell.get() + 1); });
        for (const Data& cell : cells) require(cell.get() == 1);
    }));
}

TEST_CASE("a loop's caller that has spun and gone to sleep is woken by the last chunk") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1);
        Latch both(2);
        threadpool::parallel_for(pool, 0, 2, [&both, caller = thread_index()](int) {
            both.arrive_and_wait();
            for (unsigned i = thread_index() == caller ? 0 : 150 + choose(100); i != 0; --i)
                yield();
        });
    }));
}

TEST_CASE("a waiter that runs no task drops those that come with a cancel or a finish") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        TaskGroup group(pool);
        const bool finishes = choose(2) == 0;
        group.run([] {});
        together([&] { finishes ? pool.finish() : group.cancel(); },
                 [&] { finishes ? void() : group.run([] {}); },
                 [&] {
                     try {
                         require(group.wait_for(for_ever));
                     } catch (const std::runtime_error&) {
                         require(finishes);
                     }
                 });
    }));
}

TEST_CASE("a cancel releases a producer that waits for room, and the pool's waiter") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 1));
        TaskGroup group(pool);
        pool.pause();
        group.run([] {});
        together([&] { group.cancel(); },
                 [&] { choose(2) == 0 ? pool.wait() : require(pool.enqueue([] {})); });
    }));
}

TEST_CASE("a group's token, and groups and sources on one token, against a stop") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        const threadpool::StopSource root;
        const auto follow = [&] {
            const threadpool::StopSource child(root.token());
            TaskGroup group(pool, root.token());
            threadpool::StopToken token;
            together([&] { token = group.stop_token(); }, [&] { group.cancel(); });
            require(token.stop_requested());
        };
        together(follow, follow);
    }));
}

TEST_CASE("whoever sees a stop or a cancel sees what was written before it") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        Data reason;
        const threadpool::StopSource source;
        TaskGroup group(pool);
        together(
            [&] {
                reason.set(1);
                choose(2) == 0 ? group.cancel() : void(source.request_stop());
            },
            [&] {
                if (group.cancelled() || source.stop_requested()) require(reason.get() == 1);
            });
    }));
}

TEST_CASE("outsiders borrow runners, and hand them on") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        const auto visit = [&pool] {
            int calls = 0;
            threadpool::parallel_invoke(
                pool, [&] { ++calls; }, [&] { ++calls; });
            require(calls == 2);
        };
        together(visit, visit, [&] { visit(), visit(); });
    }));
}

TEST_CASE("a group that a task makes keeps its pool, unless it is on that task's stack") {
    CHECK(holds_in_random_schedules([] {
        std::unique_ptr<TaskGroup> group;
        {
            Pool pool("W", 1);
            pool.enqueue([&] { group = std::make_unique<TaskGroup>(pool); });
            pool.wait();
        }
        Job job;
        group->run(job.task());
        require(job.destroyed() && job.runs() == 0);
    }));
}

TEST_CASE("wait_for() makes the worker that could not be made before") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        TaskGroup group(pool);
        failing_thread_starts = 1;
        group.run([] {});
        failing_thread_starts = 0;
        require(group.wait_for(for_ever));
    }));
}

TEST_CASE("a group's waiter finds a task on a deque that the group has not used before") {
    CHECK(holds_in_random_schedules([] {
        Latch started;
        Latch ran;
        Pool pool("W", 1);
        TaskGroup group(pool);
        bool has_run = false;
        pool.enqueue([&] {
            started.count_down();
            group.run([&has_run] { has_run = true; });
            ran.wait();
        });
        started.wait();
        while (!has_run) group.wait(), yield();
        ran.count_down();
        pool.wait();
    }));
}

TEST_CASE("a fork that is on its way to a limit is found by its waiter, a worker or a finish") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        const threadpool::Executor two = threadpool::limit(pool, 2);
        const unsigned way = choose(3);
        Latch both(way == 0 ? 2 : 1);
        Data second;
        const auto first_call = [&] {
            dawdle(100);
            both.arrive_and_wait();
        };
        const auto second_call = [&] {
            second.set(1);
            if (way == 0) both.count_down();
        };
        const auto invoke = [&] {
            try {
                threadpool::parallel_invoke(two, first_call, second_call);
                require(second.get() == 1);
            } catch (const std::runtime_error&) {
                require(way == 1);
            }
        };
        together(invoke, [&] {
            dawdle(100);
            if (way == 1) pool.finish();
        });
        pool.wait();
        require_balanced(pool);
    }));
}

}  // namespace model
