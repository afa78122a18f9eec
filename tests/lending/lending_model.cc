// Lending, Blocking and limits.
#include "model/scenario.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"

namespace model {
namespace {

using threadpool::Executor;
using threadpool::SharedThreads;

threadpool::Options borrowing(SharedThreads& shared, std::size_t max_threads) {
    threadpool::Options result = options(max_threads);
    result.threads_from = &shared;
    return result;
}

// Two of these at once are a race.
auto add_one(Data& total) {
    return [&total] { total.set(total.get() + 1); };
}

}  // namespace

TEST_CASE("a task finds a thread that is being given back") {
    CHECK(holds_with_preemptions(2, [] {
        SharedThreads shared(1, choose(2));
        Pool pool("W", borrowing(shared, 1));
        submit_and_await(pool);
        submit_and_await(pool);
    }));
}

TEST_CASE("two pools on a budget of one never run at once, and neither is forgotten") {
    CHECK(holds_in_random_schedules([] {
        SharedThreads shared(1);
        Data total;
        const auto use = [&] {
            Latch ran(2);
            Pool pool("W", borrowing(shared, 2));
            for (int i = 0; i < 2; ++i) {
                require(pool.enqueue([&] { add_one(total)(), ran.count_down(); }));
            }
            ran.wait();
        };
        together(use, use);
        require(total.get() == 4 && shared.stats().threads_started == 1);
    }));
}

TEST_CASE("a request that is left for a thread that waits for the lender's lock is served") {
    CHECK(holds_in_random_schedules([] {
        SharedThreads shared(2);
        const auto use = [&shared] {
            Pool pool("W", borrowing(shared, 1));
            for (int i = 0; i < 3; ++i) submit_and_await(pool);
            pool.enqueue([] {});
            choose(2) == 0 ? pool.end() : pool.finish();
        };
        together(use, use, use);
    }));
}

TEST_CASE("blocking tasks each get a lent thread, as the budget is raised") {
    CHECK(holds_in_random_schedules([] {
        Latch all(4);
        SharedThreads shared(1 + choose(3));
        Pool pool("W", borrowing(shared, 3));
        for (int i = 0; i < 3; ++i) pool.enqueue([&all] { all.arrive_and_wait(); });
        if (shared.max_threads() != 3) shared.set_max_threads(3);
        all.arrive_and_wait();
    }));
}

TEST_CASE("threads that come back to a lowered budget keep within it") {
    CHECK(holds_in_random_schedules([] {
        Latch held(2);
        Latch release;
        Latch ran(2);
        Data total;
        SharedThreads shared(2);
        Pool holder("H", borrowing(shared, 2));
        for (int i = 0; i < 2; ++i) holder.enqueue([&] { held.count_down(), release.wait(); });
        held.wait();
        shared.set_max_threads(1);
        Pool pool("W", borrowing(shared, 2));
        for (int i = 0; i < 2; ++i) pool.enqueue([&] { add_one(total)(), ran.count_down(); });
        release.count_down();
        ran.wait();
    }));
}

TEST_CASE("a pool that waits at the budget ends, against the thread that comes for it") {
    CHECK(holds_in_random_schedules([] {
        Latch release;
        auto shared = std::make_unique<SharedThreads>(1);
        Pool holder("H", borrowing(*shared, 1));
        Job job;
        holder.enqueue([&release] { release.wait(); });
        const bool is_released = choose(2) == 0;
        {
            Pool pool("W", borrowing(*shared, 1));
            if (choose(2) == 0) shared.reset();
            together([&] { pool.enqueue(job.task()); }, [&] { pool.finish(); },
                     [&] { is_released ? release.count_down() : void(); });
            require(pool.join(for_ever));
            require_balanced(pool);
        }
        require(job.destroyed());
        if (!is_released) release.count_down();
    }));
}

TEST_CASE("a finished pool's tasks are dropped with no join, though it has no thread") {
    CHECK(holds_in_random_schedules([] {
        Latch gone(2);
        SharedThreads shared(1);
        Pool pool("W", borrowing(shared, 1));
        const auto submit = [&] { pool.enqueue([capture = on_destruction(gone)] {}); };
        submit();
        if (choose(2) == 0) pool.pause();
        together(submit, [&pool] { pool.finish(); });
        gone.wait();
    }));
}

TEST_CASE("nested pools on a budget of one do not deadlock") {
    CHECK(holds_in_random_schedules([] {
        Latch done;
        SharedThreads shared(1);
        Pool outer("O", borrowing(shared, 1));
        outer.enqueue([&] {
            Job job;
            Pool inner("I", borrowing(shared, 1));
            inner.set_max_queued(choose(2));
            inner.enqueue(job.task());
            if (inner.max_queued() != 0) inner.enqueue([] {});
            inner.wait();
            require(job.done());
            done.count_down();
        });
        done.wait();
    }));
}

TEST_CASE("a task is refused or runs when the lender fails to make a thread") {
    CHECK(holds_in_random_schedules([] {
        SharedThreads shared(2);
        failing_thread_starts = 1;
        const auto use = [&shared] {
            Latch ran;
            Pool pool("W", borrowing(shared, 1));
            if (pool.enqueue([&ran] { ran.count_down(); })) ran.wait();
        };
        together(use, use);
        failing_thread_starts = 0;
    }));
}

TEST_CASE("a blocked task gets a spare, whichever comes first") {
    CHECK(holds_in_random_schedules([] {
        std::array<Latch, 2> ran;
        Latch done(2);
        Pool pool("W", options(1));
        for (Latch& latch : ran) {
            pool.enqueue([&] {
                const threadpool::Blocking blocking;
                latch.wait();
                done.count_down();
            });
            pool.enqueue([&latch] { latch.count_down(); });
        }
        done.wait();
        submit_and_await(pool);
    }));
}

TEST_CASE("a task that meets a strand going idle is run, after the one before") {
    CHECK(holds_with_preemptions(1, [] {
        Data total;
        Latch ran(3);
        Pool pool("W", options(1));
        const Executor serial = threadpool::strand(pool);
        for (int i = 0; i < 3; ++i) {
            serial.enqueue([&, i] {
                require(total.get() == i);
                add_one(total)(), ran.count_down();
            });
        }
        ran.wait();
    }));
}

TEST_CASE("a pool still grows for blocking tasks after nested limits have run") {
    CHECK(holds_in_random_schedules([] {
        Latch barrier(3);
        Pool pool("W", options(1));
        const Executor tenant = threadpool::limit(pool, 1);
        pool.pause();
        for (int i = 0; i < 2; ++i) require(threadpool::strand(tenant).enqueue([] {}));
        pool.resume();
        pool.wait();
        pool.set_max_threads(2);
        for (int i = 0; i < 2; ++i) require(pool.enqueue([&] { barrier.arrive_and_wait(); }));
        barrier.arrive_and_wait();
    }));
}

TEST_CASE("a strand's tasks from two producers never overlap, nested or bounded") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Latch ran(6);
        Pool pool("W", options(2, choose(2)));
        const Executor serial =
            threadpool::strand(choose(2) == 0 ? pool.executor() : threadpool::limit(pool, 2));
        const auto submit = [&] {
            for (int i = 0; i < 3; ++i) serial.enqueue([&] { add_one(total)(), ran.count_down(); });
        };
        together(submit, submit);
        ran.wait();
        pool.wait();
        require(total.get() == 6 && pool.stats().completed == 6);
    }));
}

TEST_CASE("a limit of two gives two blocking tasks a worker each") {
    CHECK(holds_in_random_schedules([] {
        Latch all(3);
        Pool pool("W", options(2));
        const Executor two = threadpool::limit(pool, 2);
        for (unsigned i = choose(3); i != 0; --i) two.enqueue([] {});
        for (int i = 0; i < 2; ++i) two.enqueue([&all] { all.arrive_and_wait(); });
        all.arrive_and_wait();
    }));
}

TEST_CASE("a worker that is between a strand's tasks is not taken for a free one") {
    CHECK(holds_in_random_schedules([] {
        Latch all(3);
        const auto meet = [&all] { all.arrive_and_wait(); };
        Pool pool("W", options(2));
        const Executor serial = threadpool::strand(pool);
        Latch ran;
        serial.enqueue([&ran] { ran.count_down(); });
        ran.wait();
        pool.enqueue(meet);
        serial.enqueue(meet);
        meet();
    }));
}

TEST_CASE("a strand's tasks against end, finish and clear") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 4> jobs;
        Pool pool("W", options(1));
        const unsigned way = choose(3);
        together(
            [&] {
                const Executor serial = threadpool::strand(
                    choose(2) == 0 ? pool.executor() : threadpool::limit(pool, 1));
                for (Job& job : jobs) serial.enqueue(job.task());
            },
            [&] { way == 0   ? pool.end()
                  : way == 1 ? pool.finish()
                             : pool.clear(); });
        way < 2 ? require(pool.join(for_ever)) : pool.wait();
        for (const Job& job : jobs) require(job.destroyed());
        require_balanced(pool);
        require(way != 0 || pool.stats().discarded == 0);
    }));
}

TEST_CASE("a waiter that hands a strand back wakes a worker for the task behind") {
    CHECK(holds_in_random_schedules([] {
        Latch ran;
        Pool pool("W", options(1));
        const Executor serial = threadpool::strand(pool);
        threadpool::TaskGroup group(serial);
        group.run([&] { serial.enqueue([&ran] { ran.count_down(); }); });
        group.wait();
        ran.wait();
    }));
}

TEST_CASE("a waiter runs its group's tasks on a strand only with the permit") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Latch done;
        Pool pool("W", options(1, choose(2)));
        const Executor serial = threadpool::strand(pool);
        const auto use = [&] {
            threadpool::TaskGroup group(serial);
            for (int i = 0; i < 2; ++i) group.run(add_one(total));
            group.wait();
        };
        pool.enqueue([&] { use(), done.count_down(); });
        use();
        done.wait();
        submit_and_await(pool);
        require(total.get() == 4);
    }));
}

TEST_CASE("a waiter that runs a strand's last task releases the pool's waiter") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 0);
        threadpool::TaskGroup group(threadpool::strand(pool));
        group.run([] {});
        together([&] { group.wait(); }, [&] { pool.wait(); });
    }));
}

TEST_CASE("strands inside one limit come and go, and their groups are run or cancelled") {
    CHECK(holds_in_random_schedules([] {
        Data total;
        Pool pool("W", choose(2));
        const Executor outer = threadpool::limit(pool, 1);
        const auto use = [&] {
            threadpool::TaskGroup group(threadpool::strand(outer));
            for (int i = 0; i < 2; ++i) group.run(add_one(total));
            if (choose(2) == 0) group.wait();
        };
        together(use, use);
    }));
}

TEST_CASE("a borrowing pool's joiner is released, whoever withdraws or is refused its request") {
    CHECK(holds_in_random_schedules([] {
        Latch release;
        Latch held;
        SharedThreads shared(1);
        Pool holder("H", borrowing(shared, 1));
        holder.enqueue([&] { held.count_down(), release.wait(); });
        held.wait();
        Pool pool("W", borrowing(shared, 1));
        const auto join = [&pool] { require(pool.join(for_ever)); };
        together([&] { pool.enqueue([] {}); }, [&] { pool.finish(); }, join, join);
        release.count_down();
    }));
}

TEST_CASE("a task that joins a busy strand as the pool finishes is dropped") {
    CHECK(holds_in_random_schedules([] {
        Latch running;
        Latch gone;
        Pool pool("W", 1);
        const Executor serial = threadpool::strand(pool);
        serial.enqueue([&] { running.count_down(), gone.wait(); });
        running.wait();
        together([&] { serial.enqueue([last = on_destruction(gone)] {}); },
                 [&] {
                     pool.finish();
                     require(pool.join(for_ever));
                 });
    }));
}

TEST_CASE("a request that comes after a borrowing pool has ended is refused") {
    CHECK(holds_with_preemptions(1, [] {
        Latch release;
        Latch held;
        SharedThreads shared(1);
        Pool holder("H", borrowing(shared, 1));
        holder.enqueue([&] { held.count_down(), release.wait(); });
        held.wait();
        Pool pool("W", borrowing(shared, 1));
        pool.pause();
        pool.enqueue([] {});
        together([&] { pool.resume(); },
                 [&] {
                     pool.clear();
                     pool.end();
                     require(pool.join(for_ever));
                 });
        release.count_down();
    }));
}

}  // namespace model
