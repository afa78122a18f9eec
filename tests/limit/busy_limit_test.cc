// A limit that has run many tasks serves them without its lock. It must be the same to its users.
#include <deque>

#include "support/support.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"

namespace {

threadpool::Executor busy_limit_of_two(ThreadPool<>& pool) {
    threadpool::Executor two = threadpool::limit(pool, 2);
    for (int i = 0; i < 200; ++i) two.enqueue(nothing);
    pool.wait();
    return two;
}

}  // namespace

TEST_CASE("a busy limit keeps its count and its order, whatever joins its line") {
    for (int intruder = 0; intruder < 4; ++intruder) {
        ThreadPool<> pool("W{}", 4);
        const threadpool::Executor two = busy_limit_of_two(pool);
        const Gate first(two);
        Gate second(two);
        std::vector<int> order;
        Latch ran(300);
        threadpool::TaskGroup group(two);
        for (int i = 0; i < 300; ++i) {
            const auto task = [&, i] { order.push_back(i), ran.count_down(); };
            if (i != 150 || intruder == 0) {
                two.enqueue(task);
            } else if (intruder == 1) {
                two.enqueue(threadpool::Priority{1}, task);
            } else {
                intruder == 2 ? group.run(task) : void(threadpool::strand(two).enqueue(task));
            }
        }
        CHECK(pool.size() == 300);
        CHECK(pool.running_size() == 2);
        second.open();
        ran.wait();
        CHECK(order == numbers_below(300));
    }
}

TEST_CASE("pause and clear reach a busy limit's tasks") {
    ThreadPool<> pool("W{}", 4);
    const threadpool::Executor two = busy_limit_of_two(pool);
    Gate gate(two, 2);
    std::atomic<int> runs{0};
    for (int i = 0; i < 100; ++i) two.enqueue([&runs] { ++runs; });
    pool.pause();
    gate.open();
    until([&pool] { return pool.running_size() == 0; });
    pool.clear();
    CHECK(pool.stats().discarded == 100);
    pool.resume();
    two.enqueue([&runs] { ++runs; });
    pool.wait();
    CHECK(runs == 1);
}

TEST_CASE("more limits than CPUs may be busy, one after another or all at once") {
    ThreadPool<> pool("W{}", 4);
    std::vector<threadpool::Executor> limits;
    while (limits.size() < 2 * std::size_t{std::thread::hardware_concurrency()} + 2) {
        limits.push_back(busy_limit_of_two(pool));
    }
    std::atomic<std::size_t> runs{0};
    on_threads(2, [&](std::size_t /*thread*/) {
        for (std::size_t i = 0; i < 20'000; ++i) {
            limits[i / 100 % limits.size()].enqueue([&runs] { ++runs; });
        }
    });
    pool.wait();
    CHECK(runs == 40'000);
}

TEST_CASE("a limit that becomes busy keeps the priorities of the tasks that it has") {
    ThreadPool<> pool("W{}", 1);
    const threadpool::Executor two = threadpool::limit(pool, 2);
    std::vector<int> order;
    pool.pause();
    for (int i = 0; i < 300; ++i) {
        two.enqueue(threadpool::Priority{i == 0 ? -1 : 1}, [&order, i, &pool] {
            order.push_back(i);
            if (i == 1) pool.enqueue([&order] { order.push_back(-1); });
        });
    }
    pool.resume();
    pool.wait();
    CHECK(order.at(2) == -1);
}

TEST_CASE("a busy workload makes way for a sibling that comes") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::Workload busy(pool);
    const threadpool::Workload sibling(pool);
    std::atomic<int> runs{0};
    std::atomic<bool> is_over{false};
    const std::function<void()> again = [&] {
        ++runs;
        if (!is_over) busy.enqueue(again);
    };
    for (int i = 0; i < 50; ++i) busy.enqueue(again);
    until([&runs] { return runs > 5000; });
    sibling.async([&is_over] { is_over = true; }).get();
    pool.wait();
    CHECK(busy.stats().completed == static_cast<std::uint64_t>(runs));
}

TEST_CASE("a busy limit that is wider than its pool uses the workers that the pool gains") {
    ThreadPool<> pool("W{}", elastic(2));
    const threadpool::Executor four = threadpool::limit(pool, 4);
    for (int i = 0; i < 200; ++i) four.enqueue(nothing);
    pool.wait();
    pool.set_max_threads(4);
    const Gate all(four, 4);
    CHECK(pool.running_size() == 4);
}

TEST_CASE("a busy workload uses the workers that its pool gains") {
    ThreadPool<> pool("W{}", elastic(2));
    const threadpool::Workload busy(pool);
    const Gate one(busy);
    for (int i = 0; i < 200; ++i) busy.enqueue(nothing);
    busy.async(nothing).get();
    pool.set_max_threads(4);
    const Gate others(busy, 3);
    CHECK(pool.running_size() == 4);
}

TEST_CASE("a busy limit in a pool with ageing lets an old task pass its new ones") {
    threadpool::Options options = elastic(1);
    options.ageing = 1ms;
    ThreadPool<> pool("W{}", options);
    const threadpool::Executor two = busy_limit_of_two(pool);
    std::atomic<bool> is_over{false};
    const std::function<void()> again = [&] {
        if (!is_over) two.enqueue(again);
    };
    two.enqueue(again);
    pool.async(threadpool::Priority{1}, [&is_over] { is_over = true; }).get();
    pool.wait();
    CHECK(pool.size() == 0);
}

TEST_CASE("a strand with a backlog runs one task at a time, and keeps each producer's order") {
    constexpr int each = 20'000;
    ThreadPool<> pool("W{}", 3);
    const threadpool::Executor serial = threadpool::strand(pool);
    std::array<std::vector<int>, 2> seen;
    int total = 0;
    on_threads(seen.size(), [&](std::size_t producer) {
        for (int i = 0; i < each; ++i) {
            serial.enqueue([&, producer, i] {
                seen[producer].push_back(i);
                ++total;
            });
            if (i % 5000 == 0) threadpool::spawn(serial, nothing).get();
        }
    });
    pool.wait();
    CHECK(total == 2 * each);
    for (const std::vector<int>& order : seen) CHECK(order == numbers_below(each));
}

TEST_CASE("a limit that becomes busy with an urgent task lends its priority to none behind it") {
    for (int urgent = 1; urgent < 12; ++urgent) {
        ThreadPool<> pool("W", 1);
        const threadpool::Executor two = threadpool::limit(pool, 2);
        std::string order;
        pool.pause();
        for (int i = 0; i < urgent; ++i) two.enqueue(threadpool::Priority{-1}, nothing);
        for (int i = 0; i < 3; ++i)
            two.enqueue(threadpool::Priority{1}, [&order] { order += 'b'; });
        pool.enqueue([&order] { order += 'a'; });
        pool.resume();
        pool.wait();
        CHECK(order == "abbb");
    }
}

TEST_CASE(
    "two workloads are busy at once, and the first still uses the workers that its pool gains") {
    ThreadPool<> pool("W{}", elastic(4));
    const std::array tenants{threadpool::Workload(pool), threadpool::Workload(pool)};
    std::deque<Gate> gates;
    for (const threadpool::Workload& tenant : tenants) {
        gates.emplace_back(tenant);
        for (int i = 0; i < 500; ++i) tenant.async(nothing).get();
    }
    pool.set_max_threads(8);
    const Gate others(tenants[0], 6);
    CHECK(pool.running_size() == 8);
}

TEST_CASE("a step that is cancelled in a limit gives its room in the pool back") {
    ThreadPool<> pool("W", elastic(1, 1));
    const Gate gate(pool);
    threadpool::Future<void> step = threadpool::spawn(threadpool::strand(pool), nothing);
    CHECK_FALSE(pool.try_enqueue(nothing));
    step.cancel();
    CHECK(pool.try_enqueue(nothing));
}

TEST_CASE("a limit that has been busy wakes a worker for its next task") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::Executor two = busy_limit_of_two(pool);
    until_all_asleep(pool);
    const Gate gate(two);
    CHECK(pool.running_size() == 1);
}
