// Elastic workers, the bounded queue, and the other options and controls.
#include <set>

#include "support/support.hh"

using threadpool::OnError;
using threadpool::Options;

TEST_CASE("an impossible option is an invalid_argument that names the field") {
    const auto complaint = [](auto field, auto value) {
        Options options;
        options.*field = value;
        return message_of<std::invalid_argument>([&] { ThreadPool<>("T{}", options); });
    };
    CHECK(contains(complaint(&Options::max_threads, 0U), "max_threads"));
    CHECK(contains(complaint(&Options::idle_timeout, -1ms), "idle_timeout"));
    CHECK(contains(complaint(&Options::stack_size, 1U), "stack_size"));
    CHECK(contains(complaint(&Options::stack_size, SIZE_MAX), "stack_size"));
    CHECK(contains(complaint(&Options::on_error, OnError{9}), "on_error"));
    CHECK(contains(complaint(&Options::waiting, threadpool::Waiting{9}), "waiting"));
    CHECK_THROWS_AS(ThreadPool<>("T{}", 1).set_max_threads(0), std::invalid_argument);
}

TEST_CASE("blocking tasks get new workers, up to the limit") {
    ThreadPool<> pool("T{}", elastic(5));
    CHECK(pool.threadpool_workers() == 0);
    Latch all_running(6);
    Latch release;
    for (int i = 0; i < 5; ++i) {
        pool.enqueue([&] {
            all_running.count_down();
            release.wait();
        });
    }
    all_running.arrive_and_wait();
    auto sixth = pool.async(nothing);
    CHECK(pool.threadpool_workers() == 5);
    CHECK(pool.size() == 1);
    pool.set_max_threads(6);
    sixth.get();
    release.count_down();
    pool.wait();
}

TEST_CASE("after a burst to 256 workers, a steady trickle lets the pool fall") {
    Options options = elastic(256);
    options.max_free_threads = 4;
    options.idle_timeout = 20ms;
    ThreadPool<> pool("T{}", options);
    Gate(pool, 256).open();
    until([&pool] {
        pool.async(nothing).get();
        pool.wait();
        return pool.threadpool_workers() <= 5;  // Four idle, and the one that serves the trickle.
    });
    until([&pool] { return pool.threadpool_workers() == 4; });
    CHECK(pool.stats().threads_retired >= 252);
}

TEST_CASE("a pool allowed 10,000 threads stays near the 32 tasks in flight") {
    ThreadPool<> pool("T{}", elastic(10'000));
    for (int round = 0; round < 200; ++round) {
        Latch barrier(32);
        for (int i = 0; i < 32; ++i) pool.enqueue([&barrier] { barrier.arrive_and_wait(); });
        pool.wait();
    }
    CHECK(pool.stats().threads_started <= 40);
}

TEST_CASE("the longest idle retires first, and its index is reused") {
    BlockingConcurrentQueue<std::size_t> stopped;
    Options options = elastic(2);
    options.idle_timeout = 0ms;
    options.on_worker_stop = [&stopped](std::size_t index) { stopped.enqueue(index); };
    ThreadPool<> pool("T{}", options);
    Gate first(pool);
    Gate second(pool);
    first.open();
    until([&pool] { return pool.stats().parks - pool.stats().wakeups == 1; });
    pool.set_max_free_threads(1);
    CHECK(pool.max_free_threads() == 1);
    second.open();
    std::size_t index = 9;
    stopped.wait_dequeue(index);
    CHECK(index == 0);
    pool.set_max_free_threads(0);
    until([&pool] { return pool.threadpool_workers() == 0; });
    CHECK(pool.async(threadpool::worker_index).get() == 0U);
    CHECK(!threadpool::worker_index());
}

TEST_CASE("lowering max_threads interrupts no task, and then holds") {
    ThreadPool<> pool("T{}", 4);
    Gate gate(pool, 4);
    pool.set_max_threads(1);
    CHECK(pool.max_threads() == 1);
    CHECK(pool.running_size() == 4);
    gate.open();
    until([&pool] { return pool.threadpool_workers() == 1; });
    const Gate only_worker(pool);
    pool.enqueue(nothing);
    CHECK(pool.threadpool_workers() == 1);
}

TEST_CASE("try_enqueue on a full or stopped pool leaves the task untouched") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    Gate gate(pool);
    CHECK(pool.try_enqueue(nothing));
    std::packaged_task<int()> task([] { return 7; });
    auto future = task.get_future();
    // NOLINTBEGIN(bugprone-use-after-move)
    CHECK(!pool.try_enqueue(threadpool::Priority{-1}, std::move(task)));
    CHECK(!pool.try_enqueue_for(1ms, std::move(task)));
    CHECK(pool.stats().rejected == 2);
    gate.open();
    SUBCASE("until there is room") {
        CHECK(pool.try_enqueue_for(1h, std::move(task)));
    }
    SUBCASE("for its owner to run") {
        pool.end();
        CHECK(!pool.try_enqueue(std::move(task)));
        task();
    }
    // NOLINTEND(bugprone-use-after-move)
    CHECK(future.get() == 7);
}

TEST_CASE("producers wait for room, and never pass the bound") {
    ThreadPool<> pool("T{}", elastic(2, 4));
    std::atomic<int> overfull{0};
    const auto task = [&] { overfull += pool.size() > 4 ? 1 : 0; };
    on_threads(3, [&](std::size_t thread) {
        const std::array tasks{task, task, task};
        for (int i = 0; i < 1000; ++i) {
            if (thread == 0) pool.enqueue(task);
            if (thread == 1) static_cast<void>(pool.async(threadpool::Priority{i % 3}, task));
            if (thread == 2) pool.enqueue_bulk(tasks.begin(), 3);
        }
    });
    pool.wait();
    CHECK(overfull == 0);
    CHECK(pool.stats().completed == 5000);
}

TEST_CASE("a producer waiting for room is released") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    const Gate gate(pool);
    pool.enqueue(nothing);
    auto accepted = std::async(std::launch::async, [&pool] { return pool.enqueue(nothing); });
    CHECK(accepted.wait_for(5ms) == std::future_status::timeout);
    bool expected = false;
    SUBCASE("by end") {
        pool.end();
    }
    SUBCASE("by finish") {
        pool.finish();
    }
    SUBCASE("by clear") {
        pool.clear(), expected = true;
    }
    SUBCASE("by a higher bound") {
        pool.set_max_queued(2), expected = true;
    }
    CHECK(accepted.get() == expected);
}

TEST_CASE("a batch above the bound goes into an empty queue, and own tasks never wait") {
    ThreadPool<> pool("T{}", elastic(1, 2));
    CHECK(pool.max_queued() == 2);
    const std::vector<void (*)()> tasks(5, nothing);
    for (int i = 0; i < 3; ++i) CHECK(pool.enqueue_bulk(tasks.begin(), 5));
    pool.wait();
    auto queued = pool.async([&] {
        for (const auto task : tasks) pool.enqueue(task);
        CHECK(!pool.try_enqueue_for(1h, nothing));
        return pool.size();
    });
    CHECK(queued.get() == 5);
}

TEST_CASE("pause holds queued tasks until resume or end") {
    ThreadPool<> pool("T{}", elastic(2));
    pool.pause();
    Latch barrier(2);
    for (int i = 0; i < 2; ++i) pool.enqueue([&barrier] { barrier.arrive_and_wait(); });
    CHECK(!pool.wait_for(2ms));
    CHECK(pool.paused());
    CHECK(pool.size() == 2);
    SUBCASE("resume") {
        pool.resume();
    }
    SUBCASE("end") {
        pool.end();
    }
    barrier.wait();
    pool.wait();
    CHECK(!pool.paused());
}

TEST_CASE("on_error keeps the first exception for the next wait, or finishes too") {
    for (const OnError policy : {OnError::rethrow, OnError::finish}) {
        Options options = elastic(1);
        options.on_error = policy;
        ThreadPool<> pool("T{}", options);
        pool.pause();
        pool.enqueue([] { throw Boom{}; });
        pool.enqueue([] { throw 2; });
        pool.resume();
        CHECK_THROWS_AS(pool.wait(), Boom);
        CHECK_NOTHROW(pool.wait());
        CHECK(pool.finished() == (policy == OnError::finish));
        CHECK(pool.stats().failed == (policy == OnError::finish ? 1 : 2));
    }
}

TEST_CASE("worker hooks run on each worker, around its tasks") {
    thread_local bool started = false;
    std::mutex mutex;
    std::multiset<std::size_t> stopped;
    Options options = elastic(3);
    options.on_worker_start = [](std::size_t index) {
        started = threadpool::worker_index() == index;
    };
    options.on_worker_stop = [&](std::size_t index) {
        const std::lock_guard lock(mutex);
        if (started) stopped.insert(index);
    };
    ThreadPool<> pool("T{}", options);
    Gate(pool, 3).open();
    CHECK(pool.async([] { return started; }).get());
    pool.end();
    CHECK(pool.join());
    CHECK(stopped == std::multiset<std::size_t>{0, 1, 2});
}

TEST_CASE("a worker's hook may submit, and is refused once the pool has ended") {
    ThreadPool<>* self = nullptr;
    std::atomic<int> accepted{0};
    Options options = elastic(1);
    options.on_worker_start = [&](std::size_t /*index*/) {
        accepted += self->enqueue(nothing) ? 1 : 0;
    };
    options.on_worker_stop = options.on_worker_start;
    ThreadPool<> pool("T{}", options);
    self = &pool;
    pool.async(nothing).get();
    pool.end();
    CHECK(pool.join());
    CHECK(accepted == 1);
    CHECK(pool.stats().completed == 2);
    CHECK(pool.stats().rejected == 1);
}

#ifdef __linux__
TEST_CASE("stack_size is the worker's") {
    Options options = elastic(1);
    options.stack_size = (std::size_t{48} << 20U) + 1;
    auto size = ThreadPool<>("T{}", options)
                    .async([] {
                        pthread_attr_t attributes;
                        std::size_t bytes = 0;
                        pthread_getattr_np(pthread_self(), &attributes);
                        pthread_attr_getstacksize(&attributes, &bytes);
                        pthread_attr_destroy(&attributes);
                        return bytes;
                    })
                    .get();
    CHECK(size >= options.stack_size);
}
#endif
