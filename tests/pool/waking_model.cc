// No task waits while a worker sleeps or could be hired.
#include "model/scenario.hh"

namespace model {
namespace {

// Three tasks that need three workers at once, from two producers.
void meet_at_a_barrier(Pool& pool) {
    Latch barrier(3);
    Latch left(3);
    const auto task = [&] {
        barrier.arrive_and_wait();
        left.count_down();
    };
    const threadpool::Priority priority = any_sign();
    together([&] { require(pool.enqueue(priority, task)); },
             [&] {
                 const std::array tasks{task, task};
                 require(choose(2) == 0 ? pool.enqueue_bulk(tasks.begin(), 2)
                                        : pool.enqueue(task) && pool.enqueue(task));
             });
    left.wait();
}

void two_producers(Pool& pool) {
    const auto twice = [&pool] {
        submit_and_await(pool);
        submit_and_await(pool, any_sign());
    };
    together(twice, twice);
}

}  // namespace

TEST_CASE("with Waiting::sleep, no task is found by spinning or yielding") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Options sleeping{1};
        sleeping.waiting = threadpool::Waiting::sleep;
        Pool pool("W", sleeping);
        for (int i = 0; i < 3; ++i) submit_and_await(pool);
        require(pool.stats().spin_hits + pool.stats().yield_hits == 0);
    }));
}

TEST_CASE("submit against going to sleep") {
    CHECK(holds_with_preemptions(2, [] {
        Pool pool("W", options(1));
        submit_and_await(pool);
        submit_and_await(pool);
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1 + choose(2));
        two_producers(pool);
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1 + choose(2)));
        two_producers(pool);
    }));
}

TEST_CASE("the searcher's hand-off, with blocking tasks") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 3);
        if (choose(2) == 0) submit_and_await(pool);
        meet_at_a_barrier(pool);
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(3));
        if (choose(2) == 0) submit_and_await(pool);
        meet_at_a_barrier(pool);
    }));
}

TEST_CASE("a pool that settles for a wait() strands no task, whenever that comes") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(3));
        const auto wait_for_some = [&pool] {
            for (unsigned i = choose(3); i != 0; --i) require(pool.enqueue([] {}));
            pool.wait();
        };
        wait_for_some();
        together([&] { meet_at_a_barrier(pool); }, wait_for_some);
        wait_for_some();
        submit_and_await(pool);
    }));
}

TEST_CASE("submit against retirement") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", retiring(1 + choose(2)));
        two_producers(pool);
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", retiring(3));
        submit_and_await(pool);
        meet_at_a_barrier(pool);
    }));
}

TEST_CASE("submit against resizing") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 2);
        together([&] { pool.set_max_threads(1); }, [&] { two_producers(pool); });
    }));
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        together([&] { pool.set_max_threads(3); }, [&] { meet_at_a_barrier(pool); });
    }));
}

TEST_CASE("a task does not wait for a leaving worker's stop hook") {
    CHECK(holds_in_random_schedules([] {
        Latch ran;
        threadpool::Options settings = options(2);
        settings.on_worker_stop = [&ran](std::size_t) { ran.wait(); };
        Pool pool("W", settings);
        Latch meeting(3);
        for (int i = 0; i < 2; ++i) pool.enqueue([&] { meeting.arrive_and_wait(); });
        meeting.arrive_and_wait();
        together([&] { pool.set_max_threads(1); },
                 [&] { pool.enqueue([&] { ran.count_down(); }); });
        ran.wait();
        pool.wait();
    }));
}

TEST_CASE("unwanted workers leave, with no further call") {
    CHECK(holds_in_random_schedules([] {
        Latch first_left;
        bool any_left = false;
        threadpool::Options settings = options(2);
        settings.on_worker_stop = [&](std::size_t) {
            if (!std::exchange(any_left, true)) first_left.count_down();
        };
        Pool pool("W", settings);
        Latch both_running(2);
        for (int i = 0; i < 2; ++i) pool.enqueue([&] { both_running.arrive_and_wait(); });
        both_running.wait();
        choose(2) == 0 ? pool.set_max_threads(1) : pool.set_max_free_threads(1);
        first_left.wait();
        pool.wait();
    }));
}

TEST_CASE("the last worker is kept for a paused task, and no longer") {
    CHECK(holds_in_random_schedules([] {
        Latch left;
        Latch ran;
        bool any_left = false;
        threadpool::Options settings = retiring(1);
        settings.on_worker_stop = [&](std::size_t) {
            if (!std::exchange(any_left, true)) left.count_down();
        };
        Pool pool("W", settings);
        pool.pause();
        require(pool.enqueue([&] { ran.count_down(); }));
        if (choose(2) == 0) {
            pool.clear();
        } else {
            pool.resume();
            ran.wait();
        }
        left.wait();
    }));
}

TEST_CASE("submit against pause and resume") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 2);
        together(
            [&] {
                pool.pause();
                pool.resume();
            },
            [&] { submit_and_await(pool); }, [&] { submit_and_await(pool); });
    }));
}

TEST_CASE("end(), or a higher max_threads, starts the tasks that were held back") {
    CHECK(holds_with_preemptions(1, [] {
        Latch ran;
        Pool pool("W", 1);
        pool.pause();
        require(pool.enqueue([&] { ran.count_down(); }));
        pool.end();
        ran.wait();
    }));
    CHECK(holds_with_preemptions(1, [] {
        Latch running;
        Latch barrier(3);
        Pool pool("W", options(1));
        require(pool.enqueue([&] {
            running.count_down();
            barrier.arrive_and_wait();
        }));
        running.wait();
        require(pool.enqueue([&] { barrier.arrive_and_wait(); }));
        pool.set_max_threads(2);
        barrier.arrive_and_wait();
    }));
}

TEST_CASE("submit against the last worker's retirement") {
    CHECK(holds_with_preemptions(2, [] {
        threadpool::Options settings{1, 0, std::chrono::milliseconds(0)};
        settings.waiting = threadpool::Waiting::sleep;
        Pool pool("W", settings);
        submit_and_await(pool);
        failing_thread_starts = 1;
        Latch ran;
        if (pool.enqueue([&ran] { ran.count_down(); })) ran.wait();
        failing_thread_starts = 0;
    }));
}

TEST_CASE("a slot that was abandoned as the last worker left does not fill a bounded queue") {
    CHECK(holds_with_preemptions(2, [] {
        threadpool::Options settings{1, 0, std::chrono::milliseconds(0)};
        settings.waiting = threadpool::Waiting::sleep;
        Pool pool("W", settings);
        submit_and_await(pool);
        failing_thread_starts = 1;
        const bool accepted = pool.enqueue([] {});
        failing_thread_starts = 0;
        if (accepted) return;
        pool.set_max_queued(1);
        submit_and_await(pool);
    }));
}

TEST_CASE("submit against a thread that cannot be made") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", choose(2) == 0 ? options(2) : retiring(2));
        if (choose(2) == 0) submit_and_await(pool);
        failing_thread_starts = 1 + choose(3);
        const auto produce = [&pool] {
            Latch ran;
            if (pool.enqueue([&ran] { ran.count_down(); })) ran.wait();
        };
        together(produce, produce);
        failing_thread_starts = 0;
        submit_and_await(pool);
    }));
}

TEST_CASE("wait() hires the worker that could not be made before") {
    CHECK(holds_with_preemptions(1, [] {
        Latch running;
        Latch released;
        Pool pool("W", options(2));
        require(pool.enqueue([&] {
            running.count_down();
            released.wait();
        }));
        running.wait();
        failing_thread_starts = 1;
        require(pool.enqueue([&] { released.count_down(); }));
        failing_thread_starts = 0;
        pool.wait();
    }));
}

TEST_CASE("a producer that finds the queue full makes the worker that could not be made before") {
    CHECK(holds_with_preemptions(1, [] {
        Latch running;
        Latch released;
        Pool pool("W", options(2, 1));
        require(pool.enqueue([&] {
            running.count_down();
            released.wait();
        }));
        running.wait();
        failing_thread_starts = 1;
        require(pool.enqueue([] {}));
        failing_thread_starts = 0;
        submit_and_await(pool);
        released.count_down();
    }));
}

}  // namespace model
