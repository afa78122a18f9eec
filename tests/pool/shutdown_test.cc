// end, finish, clear, join, wait and the destructor.
#include "support/support.hh"

TEST_CASE("a pool can be destroyed as soon as its answer is in") {
    for (int i = 0; i < 300; ++i) {
        ThreadPool<> pool("T{}", 2);
        REQUIRE(pool.async([i] { return i; }).get() == i);
    }
}

TEST_CASE("end drains, tasks' own submissions included, and refuses outsiders") {
    ThreadPool<> pool("T{}", 2);
    Gate gate(pool, 2);
    Latch both_workers(2);
    pool.enqueue([&] {
        for (int i = 0; i < 2; ++i) CHECK(pool.enqueue([&] { both_workers.arrive_and_wait(); }));
    });
    pool.end();
    pool.end();
    CHECK(!pool.enqueue(nothing));
    CHECK(!pool.join(0ms));
    gate.open();
    CHECK(pool.join());
    CHECK(pool.join(0ms));
    CHECK(!pool.finished());
    CHECK(pool.stats().completed == 5);
    CHECK(pool.threadpool_workers() == 0);
}

TEST_CASE("a stopped pool consumes and destroys what it refuses") {
    ThreadPool<> pool("T{}", 1);
    SUBCASE("after end") {
        pool.end();
    }
    SUBCASE("after finish") {
        pool.finish();
    }
    const auto capture = std::make_shared<int>();
    std::vector<std::function<void()>> tasks(3, task_holding(capture));
    CHECK(!pool.accepting());
    CHECK(!pool.enqueue(std::move(tasks[2])));
    CHECK(!pool.enqueue_bulk(tasks.begin(), 2));
    CHECK_THROWS_AS(pool.async([capture] {}), std::runtime_error);
    CHECK(capture.use_count() == 1);
    CHECK(pool.size() == 0);
    CHECK(pool.stats().rejected == 4);
}

TEST_CASE("finish drops queued tasks, though not inside the call") {
    ThreadPool<> pool("T{}", 1);
    static_assert(noexcept(pool.finish()));
    Gate gate(pool);
    auto plain = pool.async(nothing);
    auto urgent = pool.async(threadpool::Priority{-1}, nothing);
    on_threads(2, [&pool](std::size_t) { pool.finish(); });
    CHECK(pool.finished());
    CHECK(!is_ready(plain));
    gate.open();
    SUBCASE("by the time join is true") {
        CHECK(pool.join());
    }
    SUBCASE("and by a leaving worker if nobody joins") {
        plain.wait();
        urgent.wait();
    }
    CHECK(is_broken(plain));
    CHECK(is_broken(urgent));
    CHECK(pool.size() == 0);
    CHECK(pool.stats().discarded == 2);
}

TEST_CASE("the destructor frees a task that waits for a queued task's future") {
    std::atomic<bool> broken{false};
    {
        Latch waiting;
        ThreadPool<> pool("T{}", 1);
        pool.enqueue([&] {
            auto never = pool.async(nothing);
            waiting.count_down();
            never.wait();
            broken = is_broken(never);
        });
        waiting.wait();
    }
    CHECK(broken);
}

TEST_CASE("clear breaks futures at once, and lets destructors enqueue") {
    ThreadPool<> pool("T{}", 1);
    Gate gate(pool);
    auto future = pool.async([last = on_destruction([&pool] { pool.enqueue(nothing); })] {});
    pool.clear();
    CHECK(is_broken(future));
    CHECK(pool.size() == 1);
    gate.open();
    pool.wait();
    CHECK(pool.stats().completed == 2);
}

TEST_CASE("join stops nothing, and gives all workers the one whole deadline") {
    ThreadPool<> pool("T{}", 4);
    CHECK(!pool.join(0ms));
    Gate gate(pool, 4);
    pool.end();
    const auto start = std::chrono::steady_clock::now();
    CHECK(!pool.join(20ms));
    CHECK(std::chrono::steady_clock::now() - start >= 20ms);
    on_threads(3, [&](std::size_t thread) {
        if (thread == 2) gate.open();
        CHECK(pool.join(std::chrono::milliseconds::max()));
    });
}

TEST_CASE("join waits for the workers' thread_local destructors") {
    ThreadPool<> pool("T{}", 1);
    Latch in_destructor;
    Latch release;
    pool.enqueue([&] {
        thread_local const auto last = on_destruction([&] {
            in_destructor.count_down();
            release.wait();
        });
    });
    pool.end();
    in_destructor.wait();
    CHECK(!pool.join(1ms));
    release.count_down();
    CHECK(pool.join());
}

TEST_CASE("the destructor waits for a running task") {
    std::atomic<bool> done{false};
    {
        Latch started;
        ThreadPool<> pool("T{}", 1);
        pool.enqueue([&, executor = pool.executor()] {
            started.count_down();
            until([&executor] { return executor.finished(); });
            for (int i = 0; i < 1000; ++i) std::this_thread::yield();
            done = true;
        });
        started.wait();
    }
    CHECK(done);
}

TEST_CASE("a task may destroy its own pool, even before enqueue has returned") {
    for (int i = 0; i < 200; ++i) {
        auto* pool = new ThreadPool<>("T{}", 3);
        Latch destroyed;
        CHECK(pool->enqueue([pool, &destroyed] {
            CHECK(!pool->join());
            delete pool;
            destroyed.count_down();
        }));
        destroyed.wait();
    }
    until([] { return threadpool::global_stats().workers == 0; });
}

TEST_CASE("wait returns once tasks have run and been destroyed, to any number of waiters") {
    ThreadPool<> pool("T{}", 2);
    Latch in_destructor;
    Latch release;
    pool.pause();
    pool.enqueue([last = on_destruction([&] {
                      in_destructor.count_down();
                      release.wait();
                  })] {});
    pool.resume();
    in_destructor.wait();
    CHECK(!pool.wait_for(1ms));
    CHECK(!pool.wait_until(std::chrono::system_clock::now() + 1ms));
    on_threads(4, [&](std::size_t thread) {
        if (thread == 0) pool.wait();
        if (thread == 1) CHECK(pool.wait_for(std::chrono::hours::max()));
        if (thread == 2) CHECK(pool.wait_until(std::chrono::system_clock::time_point::max()));
        if (thread == 3) release.count_down();
    });
    CHECK(pool.async([] { return 1; }).get() == 1);
}

TEST_CASE("wait wakes no worker, and is a logic_error in the pool's own task") {
    ThreadPool<> pool("T{}", 4);
    pool.wait();
    CHECK(pool.stats().wakeups == 0);
    auto future = pool.async([&pool] { pool.wait(); });
    pool.wait();
    CHECK_THROWS_AS(future.get(), std::logic_error);
    ThreadPool<> other("O{}", 1);
    CHECK(other.async([&pool] { return pool.wait_for(0s); }).get());
}

TEST_CASE("clear and finish each release a waiter") {
    ThreadPool<> pool("T{}", 0);
    pool.enqueue(nothing);
    std::thread waiter([&pool] { pool.wait(); });
    SUBCASE("clear") {
        pool.clear();
    }
    SUBCASE("finish") {
        pool.finish();
    }
    waiter.join();
    CHECK(pool.stats().discarded == 1);
}
