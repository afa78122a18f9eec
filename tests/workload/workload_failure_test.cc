// Workloads: what they keep, and running short.
#include "faults/every_failure.hh"
#include "support/workloads.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"

TEST_CASE("a workload that runs out of memory loses no task and no place") {
    for_every_failure(memory, [](const auto& arm) {
        ThreadPool<> pool("W", 1);
        pool.pause();
        std::optional<threadpool::Workload> outer;
        std::optional<threadpool::Workload> inner;
        std::atomic<std::size_t> runs{0};
        std::size_t accepted = 0;
        const auto count = [&runs] { ++runs; };
        arm();
        succeeds([&] {
            inner.emplace(outer.emplace(pool), threadpool::WorkloadOptions{});
            for (int i = 0; i < 100; ++i) {
                accepted += std::size_t{inner->enqueue(count)};
                accepted += std::size_t{outer->try_enqueue(count)};
            }
            threadpool::TaskGroup group(*inner);
            for (int i = 0; i < 200; ++i) group.run(nothing);
            group.cancel();  // The pool is paused, so their turn would never come.
            return true;
        });
        const bool has_failed = memory.restore();
        pool.resume();
        pool.wait();
        CHECK(runs == accepted);
        if (!outer) return has_failed;
        CHECK(is_balanced(outer->stats()));
        pool.pause();
        outer->set_max_queued(1);
        CHECK((outer->try_enqueue(nothing) && !outer->try_enqueue(nothing)));
        return has_failed;
    });
}

TEST_CASE("workloads that have gone keep nothing, whatever their priorities") {
    ThreadPool<> pool("W", 1);
    const auto use = [&pool](std::int64_t priority) {
        const threadpool::Workload outer(pool.executor().with(threadpool::Priority{priority}));
        threadpool::Workload(outer, {}).async(nothing).get();
    };
    pool.pause();  // The first priorities that a pool queues keep their levels.
    for (int i = 0; i < 100; ++i) pool.enqueue(threadpool::Priority{i}, nothing);
    pool.resume();
    for (int i = 0; i < 100; ++i) use(i);
    const std::int64_t before = allocated_bytes();
    for (int i = 0; i < 5000; ++i) use(i);
    pool.wait();
    CHECK(allocated_bytes() - before < 200'000);
}

TEST_CASE("a Task is shed only before it starts, and then its frame is destroyed") {
    ThreadPool<> pool("W", 1);
    const threadpool::Workload tenant(pool, {1, no_limit, 0, 100us});
    const auto await = [](threadpool::Future<void> event,
                          std::shared_ptr<int> /*capture*/) -> threadpool::Task<> {
        co_await event;
    };
    const auto capture = std::make_shared<int>();
    std::array<threadpool::Promise<void>, 2> events;
    threadpool::Future<void> started;
    threadpool::TaskGroup group(tenant);
    group.run([&] { started = spawn(tenant, await(events[0].future(), capture)); });
    pool.wait();
    pool.pause();
    auto late = spawn(tenant, await(events[1].future(), capture));
    events[0].set_value();
    let_pass(3ms);
    pool.resume();
    pool.wait();
    CHECK(has_failed_with<threadpool::Overloaded>(late));
    CHECK_NOTHROW(started.get());
    CHECK(capture.use_count() == 1);
}

TEST_CASE("a producer that waits for a workload's room tries again to make a thread") {
    ThreadPool<> pool("W", elastic(2));
    const threadpool::Workload tenant(pool, {1, no_limit, 1});
    const Gate gate(pool);
    thread_starts.fail_after(0, Resource::never);
    CHECK(tenant.enqueue(nothing));
    CHECK(thread_starts.restore());
    CHECK(tenant.enqueue(nothing));
}
