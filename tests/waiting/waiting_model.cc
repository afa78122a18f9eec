// The rule of waiting: stalls, traced futures, lent turns, and waits for dropped work.
#include "model/scenario.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

namespace model {
namespace {

using threadpool::Executor;
using threadpool::Future;
using threadpool::Promise;
using threadpool::TaskGroup;

Future<threadpool::Indexed<void>> either(Future<void> one, Future<void> other) {
    std::vector<Future<void>> race(2);
    race[0] = std::move(one);
    race[1] = std::move(other);
    return when_any(std::move(race));
}

Executor any_place(Pool& pool) {
    const unsigned depth = choose(3);
    if (depth == 0) return pool;
    return threadpool::strand(depth == 1 ? pool.executor() : threadpool::limit(pool, 1));
}

// Has `task` run on `where`, and waits for it in one of the ways that the library can trace.
template <typename Task>
void wait_somehow(const Executor& where, Task task) {
    const unsigned way = choose(4);
    if (way == 0) return threadpool::spawn(where, task).get();
    if (way == 1)
        return void(threadpool::spawn(where, [=] { return threadpool::spawn(where, task); }).get());
    TaskGroup on_stack(where);
    const auto on_heap = std::make_unique<TaskGroup>(where);
    TaskGroup& group = way == 2 ? on_stack : *on_heap;
    group.run(task);
    if (choose(2) == 0) yield();
    group.wait();
}

}  // namespace

TEST_CASE("the only worker runs a step that comes while it waits, wherever that is queued") {
    CHECK(holds_with_preemptions(1, [] {
        Job job;
        Latch done;
        Promise<void> start;
        Promise<void> never;
        Pool pool("W", 1);
        Future<void> step = start.future().then(any_place(pool), job.task());
        const bool races = choose(2) == 0;
        pool.enqueue([&] {
            races ? void(either(never.future(), std::move(step)).get()) : step.get();
            done.count_down();
        });
        start.set_value();
        done.wait();
        require(job.done());
    }));
}

TEST_CASE("of two workers that wait for one strand, the last to block serves it") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Latch done(2);
        Pool pool("W", 2);
        const Executor serial = threadpool::strand(pool);
        const auto add = [&total] { total.set(total.get() + 1); };
        for (int i = 0; i < 2; ++i) {
            pool.enqueue([&] {
                serial.enqueue(add);
                wait_somehow(serial, add);
                done.count_down();
            });
        }
        done.wait();
        pool.wait();
        require(total.get() == 4 && pool.stats().completed == pool.stats().submitted);
    }));
}

TEST_CASE("a resume reaches a stalled pool's waiter") {
    CHECK(holds_in_random_schedules([] {
        Latch paused;
        Latch done;
        Pool pool("W", 1);
        pool.enqueue([&] {
            pool.pause();
            paused.count_down();
            threadpool::spawn(threadpool::strand(pool), [] {}).get();
            done.count_down();
        });
        paused.wait();
        pool.resume();
        done.wait();
    }));
}

TEST_CASE("a strand's turn reaches the work that its task waits for, through any waits") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Latch done;
        Pool pool("W", 3);
        const Executor serial = threadpool::strand(pool);
        const auto add = [&total] { total.set(total.get() + 1); };
        serial.enqueue([&] {
            add();
            wait_somehow(pool, [&] { wait_somehow(pool, [&] { wait_somehow(serial, add); }); });
            add();
            done.count_down();
        });
        serial.enqueue(add);
        done.wait();
        pool.wait();
        require(total.get() == 4);
    }));
}

TEST_CASE("two children take turns with one lent turn, and a race's winner waits to have it back") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Pool pool("W", 3);
        const Executor tenant = threadpool::limit(pool, 1);
        const auto add = [&total] { total.set(total.get() + 1); };
        const auto child = [&] {
            wait_somehow(choose(2) == 0 ? tenant : threadpool::strand(tenant), add);
        };
        tenant.enqueue([&] {
            Future<void> one = threadpool::spawn(pool, child);
            Future<void> other = threadpool::spawn(pool, child);
            choose(2) == 0 ? void(either(std::move(one), std::move(other)).get())
                           : void(when_all(std::move(one), std::move(other)).get());
            add();
        });
        pool.wait();
        require(total.get() == 3);
    }));
}

TEST_CASE("a waiter that times out leaves no mark on the steps that go on") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 2> jobs;
        Pool pool("W", 2);
        threadpool::strand(pool).enqueue([&] {
            const auto inner = [&] { return threadpool::spawn(pool, jobs[0].task()); };
            static_cast<void>(
                either(threadpool::spawn(pool, inner), threadpool::spawn(pool, jobs[1].task()))
                    .wait_for(1ms));
        });
        pool.wait();
        require(jobs[0].done() && jobs[1].done());
    }));
}

TEST_CASE("a wait for dropped work ends with no join, whenever the pool finishes") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch queued;
        Promise<void> never;
        Latch done;
        const unsigned way = choose(3);
        Pool pool("W", options(1));
        const auto wait = [&] {
            pool.pause();
            Future<void> future = threadpool::spawn(any_place(pool), job.task());
            pool.enqueue([last = on_destruction(done)] {});
            queued.count_down();
            if (way != 0) return either(std::move(future), never.future()).wait();
            const threadpool::Blocking blocking;
            done.wait();
        };
        if (way < 2) pool.enqueue(wait);
        together([&] { way == 2 ? wait() : void(); }, [&] { queued.wait(), pool.finish(); });
        done.wait();
        require(pool.join(for_ever) && job.runs() == 0);
    }));
}

TEST_CASE("an outsider drops the step that it waits for, while the only worker is held") {
    CHECK(holds_with_preemptions(1, [] {
        Job job;
        Latch held;
        Latch release;
        Pool pool("W", 1);
        pool.enqueue([&] { held.count_down(), release.wait(); });
        held.wait();
        const Future<void> future = threadpool::spawn(any_place(pool), job.task());
        together([&] { future.wait(); }, [&] { pool.finish(); });
        require(job.destroyed() && job.runs() == 0);
        release.count_down();
    }));
}

TEST_CASE("a loop is whole though its helpers give way") {
    CHECK(holds_in_random_schedules([] {
        std::array<Data, 3> cells;
        Pool pool("W", options(2));
        const Executor where = choose(2) == 0 ? pool.executor() : threadpool::limit(pool, 2);
        threadpool::parallel_for(where, cells.begin(), cells.end(), [&pool](Data& cell) {
            cell.set(cell.get() + 1);
            if (choose(2) == 0) pool.enqueue(threadpool::Priority{-1}, [] {});
        });
        for (const Data& cell : cells) require(cell.get() == 1);
    }));
}

TEST_CASE("a source is stopped from the same moment as its ancestors") {
    CHECK(holds_with_preemptions(2, [] {
        const threadpool::StopSource root;
        const threadpool::StopSource child(root.token());
        const threadpool::StopSource grandchild(child.token());
        together([&] { root.request_stop(); },
                 [&] { choose(2) == 0 ? void(child.request_stop()) : void(); },
                 [&] {
                     if (!root.stop_requested()) return;
                     require(grandchild.stop_requested());
                     require(threadpool::StopSource(grandchild.token()).stop_requested());
                 });
    }));
}

TEST_CASE("a strand's permit reaches a step that was running before its task began to wait") {
    CHECK(holds_in_random_schedules([] {
        Latch holding;
        Latch done;
        Pool pool("W", 2);
        const Executor serial = threadpool::strand(pool);
        Future<void> inner = threadpool::spawn(pool, [&] {
            holding.wait();
            wait_somehow(serial, [] {});
        });
        Promise<void> start;
        serial.enqueue([&] {
            holding.count_down();
            start.future().then(pool, [&inner] { return std::move(inner); }).get();
            done.count_down();
        });
        dawdle(200);
        start.set_value();
        done.wait();
    }));
}

TEST_CASE("a pool's waiter is released when an outsider has run its last task") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        TaskGroup group(any_place(pool));
        group.run([] {});
        together([&] { pool.wait(); }, [&] { group.wait(); });
    }));
}

TEST_CASE("a task that waits for a chain on a strand gets it, from a worker or by itself") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1 + choose(2));
        const Executor serial = threadpool::strand(pool);
        Promise<void> start;
        Future<void> late = start.future().then(serial, [] {});
        Latch has_ended;
        pool.enqueue([&] {
            when_all(threadpool::spawn(serial, [] {}).then(serial, [] {}), std::move(late)).get();
            has_ended.count_down();
        });
        dawdle(300);
        start.set_value();
        has_ended.wait();
        pool.wait();
    }));
}

}  // namespace model
