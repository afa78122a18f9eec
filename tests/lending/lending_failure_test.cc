// Lending, limits and Blocking, short of memory or threads.
#include "faults/every_failure.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"

TEST_CASE("a task that a new borrowing pool accepts starts, with no further call to the pool") {
    threadpool::SharedThreads shared(1);
    threadpool::Options options = elastic(1);
    options.threads_from = &shared;
    ThreadPool<>("first", options).async(nothing).get();
    for_every_failure(memory, [&options](auto arm) {
        Latch ran;
        std::optional<ThreadPool<>> pool;
        arm();
        const bool accepted = succeeds(
            [&] { return pool.emplace("W", options).enqueue([&ran] { ran.count_down(); }); });
        const bool failed = memory.restore();
        CHECK((accepted || failed));
        if (accepted) ran.wait();
        return failed;
    });
}

TEST_CASE("borrowing pools run what they accept, and the budget is whole afterwards") {
    for (Resource* resource : {&memory, &thread_starts}) {
        for_every_failure(*resource, [resource](auto arm) {
            threadpool::SharedThreads shared(3);
            threadpool::Options options = elastic(3);
            options.threads_from = &shared;
            std::atomic<int> runs{0};
            int accepted = 0;
            std::array<std::optional<ThreadPool<>>, 2> pools;
            arm();
            for (auto& pool : pools) {
                if (!succeeds([&] { return pool.emplace("W{}", options), true; })) continue;
                for (int i = 0; i < 4; ++i) accepted += pool->enqueue([&runs] { ++runs; }) ? 1 : 0;
            }
            const bool failed = resource->restore();
            for (auto& pool : pools) {
                if (pool) pool->wait();
            }
            CHECK(runs == accepted);
            CHECK((failed || accepted == 8));
            ThreadPool<> after("A{}", options);
            const Gate all_threads(after, 3);
            return failed;
        });
    }
}

TEST_CASE("with no thread to lend a task is refused, and with one it waits") {
    threadpool::SharedThreads shared(2);
    threadpool::Options options = elastic(2);
    options.threads_from = &shared;
    ThreadPool<> pool("W{}", options);
    thread_starts.fail_after(0, Resource::never);
    CHECK(!pool.enqueue(nothing));
    thread_starts.restore();

    const Gate gate(pool);
    ThreadPool<> other("O{}", options);
    thread_starts.fail_after(0, Resource::never);
    auto waiting = other.async(nothing);
    CHECK(thread_starts.restore());
    other.wait();
    CHECK(is_ready(waiting));
}

TEST_CASE(
    "with no thread to be made, a borrowing pool's task gets the one that another gives back") {
    threadpool::SharedThreads shared(2);
    threadpool::Options options = elastic(2);
    options.threads_from = &shared;
    ThreadPool<> holder("H{}", options);
    ThreadPool<> pool("W{}", options);
    Gate gate(holder);
    thread_starts.fail_after(0, Resource::never);
    Latch ran;
    CHECK(pool.enqueue([&ran] { ran.count_down(); }));
    gate.open();
    ran.wait();
    CHECK(thread_starts.restore());
    CHECK(shared.stats().threads_started == 1);
}

TEST_CASE("a strand runs all that it accepts, in order, though memory runs out as it goes") {
    for (const bool nested : {false, true}) {
        for_every_failure(memory, [nested](auto arm) {
            ThreadPool<> pool("W", 1);
            std::vector<int> accepted;
            std::vector<int> order;
            accepted.reserve(300), order.reserve(300);
            threadpool::Executor serial;
            Gate gate(pool);
            arm();
            succeeds([&] {
                serial = threadpool::strand(nested ? threadpool::limit(pool, 2) : pool.executor());
                return true;
            });
            for (int i = 0; i < 300; ++i) {
                const auto task = [&order, i] { order.push_back(i); };
                if (serial.enqueue(threadpool::Priority{i}, task)) accepted.push_back(i);
            }
            gate.open();
            pool.wait();
            const bool failed = memory.restore();
            CHECK(order == accepted);
            CHECK((failed || accepted.size() == 300));
            return failed;
        });
    }
}

TEST_CASE("a group on a strand runs what it accepts") {
    for_every_failure(memory, [](auto arm) {
        ThreadPool<> pool("W", 1);
        threadpool::TaskGroup group(threadpool::strand(pool));
        int accepted = 0;
        int runs = 0;
        arm();
        for (int i = 0; i < 100; ++i) {
            accepted += succeeds([&] { return group.run([&runs] { ++runs; }), true; }) ? 1 : 0;
        }
        const bool complete = succeeds([&group] { return group.wait(), true; });
        const bool failed = memory.restore();
        CHECK((complete ? runs == accepted : failed));
        return failed;
    });
}

TEST_CASE("with no thread for a spare, a waiter runs what no worker is left for") {
    ThreadPool<> pool("W", elastic(1));
    const auto race = [&pool] {
        std::vector<threadpool::Future<int>> futures(1);
        thread_starts.fail_after(0, Resource::never);
        futures[0] = threadpool::spawn(threadpool::strand(pool), [] { return 7; });
        return when_any(std::move(futures)).get().value;
    };
    CHECK(pool.async(race).get() == 7);
    CHECK(thread_starts.restore());
}

TEST_CASE("a spare that cannot be made leaves its task for the blocked worker") {
    ThreadPool<> pool("W", elastic(1));
    std::future<void> behind;
    pool.async([&] {
            thread_starts.fail_after(0, Resource::never);
            behind = pool.async(nothing);
            const threadpool::Blocking blocking;
            CHECK(!is_ready(behind));
        })
        .get();
    behind.get();
    CHECK(thread_starts.restore());
}

TEST_CASE("a busy limit runs all that it accepts, though memory runs out as it goes") {
    for_every_failure(memory, [](auto arm) {
        ThreadPool<> pool("W", 2);
        const threadpool::Executor two = threadpool::limit(pool, 2);
        std::atomic<int> runs{0};
        int accepted = 0;
        const auto submit = [&](int count) {
            while (count-- != 0) accepted += two.enqueue([&runs] { ++runs; }) ? 1 : 0;
        };
        pool.pause();
        submit(300);
        arm();
        pool.resume();
        submit(300);
        pool.wait();
        const bool failed = memory.restore();
        CHECK(runs == accepted);
        CHECK((failed || accepted == 600));
        return failed;
    });
}

TEST_CASE("shutdown() and the destructor ask again for a thread that could not be lent") {
    for (const bool calls_shutdown : {false, true}) {
        threadpool::SharedThreads shared(2);
        threadpool::Options options = elastic(1);
        options.threads_from = &shared;
        ThreadPool<> holder("H{}", options);
        const Gate only_thread(holder);

        bool has_run = false;
        {
            ThreadPool<> pool("W{}", options);
            thread_starts.fail_after(0, Resource::never);
            CHECK(pool.enqueue([&has_run] { has_run = true; }));
            CHECK(thread_starts.restore());
            if (calls_shutdown) CHECK(pool.shutdown(1h) == 0);
        }
        CHECK(has_run);
    }
}

TEST_CASE(
    "a loop on a strand throws if there is no memory to join it, and runs outside no permit") {
    for_every_failure(memory, [](auto arm) {
        ThreadPool<> pool("W", 1);
        const threadpool::Executor serial = threadpool::strand(pool);
        std::atomic<int> runs{0};
        arm();
        const bool has_ended = succeeds([&] {
            threadpool::parallel_for(serial, 0, 3, [&](int /*index*/) {
                if (pool.running_size() != 0) ++runs;
            });
            return true;
        });
        const bool has_failed = memory.restore();
        CHECK((has_ended ? runs == 3 : has_failed));
        return has_failed;
    });
}
