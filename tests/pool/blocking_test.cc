#include "threadpool/blocking.hh"

#include "support/support.hh"
#include "threadpool/task_group.hh"

using threadpool::Blocking;

TEST_CASE("a spare worker runs what a blocked task is waiting for") {
    ThreadPool<> pool("T{}", elastic(1));
    const std::function<int(int)> depth = [&](int left) {
        if (left == 0) return 0;
        auto inner = pool.async(depth, left - 1);
        const Blocking blocking;
        return inner.get() + 1;
    };
    CHECK(pool.async(depth, 10).get() == 10);
    CHECK(pool.max_threads() == 1);
}

TEST_CASE("a spare worker takes a blocked task's forks") {
    ThreadPool<> pool("T{}", elastic(1));
    pool.async([&pool] {
            Latch ran;
            threadpool::TaskGroup group(pool);
            group.run([&ran] { ran.count_down(); });
            const Blocking blocking;
            ran.wait();
        })
        .get();
    CHECK(pool.stats().threads_started == 2);
}

TEST_CASE("spares stop at max_spare_threads, and nested scopes count once") {
    for (const std::size_t most : {0U, 2U, 256U}) {
        threadpool::Options options = elastic(1);
        options.max_spare_threads = most;
        Latch release;
        ThreadPool<> pool("T{}", options);
        const std::size_t blocked = std::min<std::size_t>(most + 1, 3);
        Latch all_blocked(blocked);
        for (std::size_t i = 0; i < blocked; ++i) {
            pool.enqueue([&] {
                const Blocking outer;
                const Blocking inner;
                all_blocked.count_down();
                release.wait();
            });
        }
        all_blocked.wait();
        const Gate gate(pool, most < blocked ? 0 : 1);
        pool.enqueue(nothing);
        CHECK(pool.threadpool_workers() == std::min(most, blocked) + 1);
        CHECK(pool.size() == 1);
        release.count_down();
    }
}

TEST_CASE("after the scope, no more than max_threads run, and the spare is kept for the next") {
    threadpool::Options options = elastic(1);
    options.idle_timeout = std::chrono::milliseconds::max();
    ThreadPool<> pool("T{}", options);
    for (int round = 0; round < 20; ++round) {
        pool.enqueue([&pool] {
            const Blocking blocking;
            pool.async(nothing).get();
        });
        pool.wait();
    }
    CHECK(pool.stats().threads_started == 2);
    until_all_asleep(pool);
    const Gate gate(pool);
    const std::uint64_t wakeups = pool.stats().wakeups;
    pool.enqueue(nothing);
    CHECK(pool.stats().wakeups == wakeups);
    CHECK(pool.size() == 1);
}

TEST_CASE("an idle spare retires") {
    threadpool::Options options = elastic(1);
    options.idle_timeout = 1ms;
    ThreadPool<> pool("T{}", options);
    pool.enqueue([&pool] {
        const Blocking blocking;
        pool.async(nothing).get();
    });
    until([&pool] { return pool.stats().threads_retired == 1; });
    CHECK(pool.stats().threads_started == 2);
}

TEST_CASE("Blocking does nothing in a fixed pool, or outside any") {
    const Blocking outside;
    ThreadPool<> pool("T{}", 1);
    pool.enqueue([&pool] {
        const Blocking blocking;
        pool.enqueue(nothing);
        CHECK(pool.threadpool_workers() == 1);
    });
    pool.wait();
}

TEST_CASE("a spare takes no more tasks once the scope has ended") {
    ThreadPool<> pool("T{}", elastic(1));
    Latch spare_started;
    Latch scope_ended;
    Latch release;
    pool.enqueue([&] {
        {
            const Blocking blocking;
            spare_started.wait();
        }
        scope_ended.count_down();
        release.wait();
    });
    pool.enqueue([&] { spare_started.count_down(), scope_ended.wait(); });
    pool.enqueue(nothing);
    until([&pool] { return pool.stats().completed != 0 && pool.stats().parks != 0; });
    CHECK(pool.stats().completed == 1);
    release.count_down();
    pool.wait();
}

TEST_CASE(
    "a start hook that sleeps in the library gets one spare, and that spare's hook gets none") {
    threadpool::Options options = elastic(1);
    options.on_worker_start = [](std::size_t /*index*/) {
        BlockingConcurrentQueue<int> queue;
        int item = 0;
        queue.wait_dequeue_timed(item, 2000);
    };
    ThreadPool<> pool("W{}", options);
    pool.async(nothing).get();
    CHECK(pool.stats().threads_started <= 2);
}
