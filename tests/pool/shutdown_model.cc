// Every accepted task runs or is discarded, and whoever waits for that is released.
#include "model/scenario.hh"
#include "threadpool/blocking.hh"
#include "threadpool/future.hh"

namespace model {
namespace {

// Fixed, elastic, or elastic and retiring.
std::unique_ptr<Pool> any_pool() {
    if (choose(3) == 0) return std::make_unique<Pool>("W", 2);
    return std::make_unique<Pool>("W", choose(2) == 0 ? options(2) : retiring(2));
}

bool submit_somehow(Pool& pool, Job& job) {
    return choose(2) == 0 ? pool.enqueue(job.task()) : pool.try_enqueue(job.task());
}

}  // namespace

TEST_CASE("submit against end") {
    CHECK(holds_with_preemptions(2, [] {
        Job job;
        Pool pool("W", 1);
        bool accepted = false;
        together([&] { pool.end(); }, [&] { accepted = pool.enqueue(job.task()); });
        require(pool.join(for_ever) && job.destroyed() && job.runs() == (accepted ? 1 : 0));
    }));
    CHECK(holds_in_random_schedules([] {
        Job plain;
        Job parent;
        Job child;
        const auto pool = any_pool();
        if (choose(4) == 0) pool->pause();
        bool plain_accepted = false;
        bool parent_accepted = false;
        const auto add_child = [&] { require(pool->enqueue(child.task())); };
        together([&] { plain_accepted = submit_somehow(*pool, plain); },
                 [&] { parent_accepted = pool->enqueue(parent.task(add_child)); },
                 [&] {
                     pool->end();
                     require(pool->join(for_ever));
                 });
        require(plain.destroyed() && plain.runs() == (plain_accepted ? 1 : 0));
        require(parent.destroyed() && child.done() == parent_accepted);
        require(pool->stats().discarded == 0);
    }));
}

TEST_CASE("submit against finish") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 2> jobs;
        const auto pool = any_pool();
        together([&] { submit_somehow(*pool, jobs[0]); }, [&] { submit_somehow(*pool, jobs[1]); },
                 [&] {
                     pool->finish();
                     require(pool->join(for_ever));
                     require_balanced(*pool);
                 });
        const threadpool::Stats stats = pool->stats();
        require(jobs[0].destroyed() && jobs[1].destroyed());
        require(static_cast<int>(stats.completed) == jobs[0].runs() + jobs[1].runs());
        require(stats.completed + stats.discarded + stats.rejected == 2);
    }));
}

TEST_CASE("tasks that finish() drops are destroyed, though nobody joins") {
    CHECK(holds_in_random_schedules([] {
        Latch destroyed;
        const auto pool = any_pool();
        std::shared_ptr<void> last(nullptr, [&](void*) { destroyed.count_down(); });
        together([&] { static_cast<void>(pool->try_enqueue([last = std::move(last)] {})); },
                 [&] { pool->finish(); });
        destroyed.wait();
    }));
}

TEST_CASE("a waiter in join() drops the task that the running one waits for") {
    CHECK(holds_with_preemptions(2, [] {
        Latch destroyed;
        Pool pool("W", 1);
        pool.enqueue([&] { destroyed.wait(); });
        pool.enqueue([last = on_destruction(destroyed)] {});
        together([&] { require(pool.join(for_ever)); }, [&] { pool.finish(); });
    }));
}

TEST_CASE("join() against a thread that cannot be made") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2));
        submit_and_await(pool);
        failing_thread_starts = 1;
        const std::array<void (*)(), 2> tasks{[] {}, [] {}};
        together([&] { pool.enqueue_bulk(tasks.begin(), tasks.size()); },
                 [&] {
                     pool.finish();
                     require(pool.join(for_ever));
                 });
        failing_thread_starts = 0;
    }));
}

TEST_CASE("a full queue against shutdown") {
    CHECK(holds_with_preemptions(1, [] {
        std::array<Job, 3> jobs;
        Latch released;
        Latch running;
        Pool pool("W", options(1, 1));
        pool.enqueue([&] {
            running.count_down();
            released.wait();
        });
        running.wait();
        require(pool.enqueue(jobs[0].task()));
        together([&] { choose(2) == 0 ? pool.end() : pool.finish(); },
                 [&] { pool.enqueue(jobs[1].task()); }, [&] { pool.enqueue(jobs[2].task()); });
        released.count_down();
        require(pool.join(for_ever));
        for (const Job& job : jobs) require(job.destroyed());
        require_balanced(pool);
    }));
}

TEST_CASE("a full queue lets producers in as room is made, and no sooner") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(2, 1));
        const auto produce = [&pool] {
            for (int i = 0; i < 2; ++i) require(pool.enqueue([] {}) && pool.size() <= 1);
        };
        together(produce, produce);
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 1));
        pool.pause();
        require(pool.enqueue([] {}));
        together([&] { choose(2) == 0 ? pool.clear() : pool.set_max_queued(2); },
                 [&] { require(pool.enqueue([] {})); });
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 1));
        pool.pause();
        together(
            [&] {
                static_cast<void>(pool.try_enqueue(std::function<void()>()));
            },  // Holds a place, then quits.
            [&] { require(pool.enqueue([] {})); });
    }));
}

TEST_CASE("clear() makes room before it destroys tasks that need the room") {
    CHECK(holds_with_preemptions(2, [] {
        Latch admitted;
        Pool pool("W", options(1, 1));
        pool.pause();
        pool.enqueue([last = std::shared_ptr<void>(nullptr, [&](void*) { admitted.wait(); })] {});
        together([&] { pool.clear(); },
                 [&] {
                     require(pool.enqueue([] {}));
                     admitted.count_down();
                 });
    }));
}

TEST_CASE("wait() returns once tasks have run and been destroyed") {
    CHECK(holds_with_preemptions(2, [] {
        Job job;
        Pool pool("W", 1);
        pool.enqueue(job.task());
        pool.wait();
        require(job.done());
    }));
    CHECK(holds_in_random_schedules([] {
        const auto pool = any_pool();
        const auto produce = [&pool] {
            Job parent;
            Job child;
            require(pool->enqueue(parent.task([&] { pool->enqueue(child.task()); })));
            pool->wait();
            require(parent.done() && child.done());
        };
        together(produce, produce);
    }));
}

TEST_CASE("wait() against clear and finish") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        const auto pool = any_pool();
        if (choose(2) == 0) pool->pause();
        require(pool->enqueue(job.task()));
        together([&] { choose(2) == 0 ? pool->clear() : pool->finish(); },
                 [&] {
                     pool->wait();
                     require(job.destroyed());
                     require_balanced(*pool);
                 });
    }));
}

TEST_CASE("finish() releases wait() on a pool with no worker") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 0);
        require(pool.enqueue([] {}));
        together([&] { pool.wait(); }, [&] { pool.finish(); });
    }));
}

TEST_CASE("a task destroys its pool, while enqueue has yet to return") {
    CHECK(holds_with_preemptions(2, [] {
        Latch destroyed;
        Pool* pool = new Pool("W", 1);
        pool->enqueue(threadpool::Priority{choose(2)}, [pool, &destroyed] {
            delete pool;
            destroyed.count_down();
        });
        destroyed.wait();
    }));
    CHECK(holds_with_preemptions(1, [] {
        Latch destroyed;
        Pool* pool = any_pool().release();
        if (choose(2) == 0) submit_and_await(*pool);
        pool->enqueue([pool, &destroyed] {
            delete pool;
            destroyed.count_down();
        });
        destroyed.wait();
    }));
}

TEST_CASE("a joiner destroys the pool, while end() or finish() has yet to return") {
    CHECK(holds_with_preemptions(1, [] {
        Pool* pool = any_pool().release();
        together([pool] { choose(2) == 0 ? pool->end() : pool->finish(); },
                 [pool] {
                     require(pool->join(for_ever));
                     delete pool;
                 });
    }));
}

TEST_CASE("a producer that gives up its wait for room lets the next one in") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, 1));
        pool.pause();
        require(pool.enqueue([] {}));
        together(
            [&] {
                static_cast<void>(
                    pool.try_enqueue_for(std::chrono::seconds(1), std::function<void()>()));
            },
            [&] { require(pool.enqueue([] {})); }, [&] { pool.resume(); });
        pool.wait();
        require(pool.stats().completed == 2);
    }));
}

TEST_CASE("the first task of a bulk call destroys the pool, and the rest are not leaked") {
    CHECK(holds_in_random_schedules([] {
        Latch gone(3);
        Pool* pool = any_pool().release();
        const auto counted = [&gone] { return [last = on_destruction(gone)] {}; };
        const auto destroy = [pool, &gone] {
            delete pool;
            gone.count_down();
        };
        std::array<std::function<void()>, 3> tasks{destroy, counted(), counted()};
        require(pool->enqueue_bulk(tasks.begin(), tasks.size()));
        tasks = {};
        gone.wait();
    }));
}

TEST_CASE("a pool that is finished stays so, though it was ending") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 0);
        together([&] { pool.end(); }, [&] { pool.finish(); });
        require(pool.finished());
    }));
}

TEST_CASE("a submission that end() has missed is refused") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", 0);
        bool accepted = false;
        bool has_ended = false;
        together([&] { accepted = pool.enqueue([] {}); },
                 [&] {
                     pool.end();
                     has_ended = pool.wait_for(0s);
                 });
        require(!(accepted && has_ended));
    }));
}

TEST_CASE("of two tasks that throw at once, wait() rethrows one") {
    CHECK(holds_in_random_schedules([] {
        Latch both(2);
        threadpool::Options settings = options(2);
        settings.on_error = threadpool::OnError::rethrow;
        Pool pool("W", settings);
        for (int i = 0; i < 2; ++i) pool.enqueue([&both] { both.arrive_and_wait(), throw 0; });
        try {
            pool.wait();
            require(false);
        } catch (int) {
        }
    }));
}

TEST_CASE("of two tasks that throw at once, a wait has one's exception") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Options rethrowing = options(2);
        rethrowing.on_error = threadpool::OnError::rethrow;
        Latch pair(2);
        Data caught;
        Pool pool("W", rethrowing);
        for (int i = 0; i < 2; ++i) {
            pool.enqueue([&pair] { pair.arrive_and_wait(), throw std::bad_cast(); });
        }
        const auto wait = [&] {
            try {
                pool.wait();
            } catch (const std::bad_cast&) {
                caught.set(caught.get() + 1);
            }
        };
        together(wait, wait);
        require(caught.get() == 1);
    }));
}

TEST_CASE(
    "a task that throws finishes the pool, and what is queued goes, though all workers block") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Options settings = options(1);
        settings.on_error = threadpool::OnError::finish;
        settings.on_exception = [](const std::exception_ptr& /*error*/) {};
        Latch dropped;
        Latch blocked;
        Pool pool("W", settings);
        auto failing = threadpool::spawn(pool, [] { throw std::bad_cast(); });
        failing.wait();
        pool.enqueue([&] {
            pool.pause();
            pool.enqueue([last = on_destruction(dropped)] {});
            blocked.count_down();
            const threadpool::Blocking blocking;
            dropped.wait();
        });
        blocked.wait();
        dawdle(40);
        failing = {};
        dropped.wait();
    }));
}

TEST_CASE("a task's own submission is refused once its pool has finished") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1);
        pool.enqueue([&pool] {
            pool.finish();
            require(!pool.enqueue(any_sign(), [] {}));
        });
        require(pool.join(for_ever));
    }));
}

}  // namespace model
