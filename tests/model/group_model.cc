#include "scenario.hh"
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
                         group.wait_for(for_ever);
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

}  // namespace model
