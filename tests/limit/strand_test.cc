// limit() and strand().
#include <set>

#include "support/blocked_thread.hh"
#include "support/support.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"

namespace {

using threadpool::Executor;
using threadpool::limit;
using threadpool::Priority;
using threadpool::strand;
using threadpool::TaskGroup;

// The most calls that were under way at once.
class Overlap {
public:
    void operator()() {
        const int now = ++present_;
        for (int seen = most_; seen < now && !most_.compare_exchange_weak(seen, now);) {
        }
        std::this_thread::yield();
        --present_;
    }

    int most() const { return most_; }

private:
    std::atomic<int> present_{0};
    std::atomic<int> most_{0};
};

}  // namespace

TEST_CASE("a limit is an executor of its own, and 0 is refused") {
    ThreadPool<> pool("T{}", 4);
    CHECK(
        contains(message_of<std::invalid_argument>([&pool] { static_cast<void>(limit(pool, 0)); }),
                 "limit"));
    const Executor two = limit(pool.executor().with(Priority{3}), 2);
    CHECK((two == Executor(two) && two != limit(two, 2) && two != pool.executor().with({3})));
    CHECK((two.priority().value == 3 && two.max_threads() == 2));
    CHECK((limit(two, 3).max_threads() == 2 && limit(pool, SIZE_MAX).max_threads() == 4));
    CHECK(two.async([](int x) { return x; }, 7).get() == 7);
    CHECK(!strand(Executor()).enqueue(nothing));
}

TEST_CASE("a strand runs one task at a time, in each producer's order, and they are counted") {
    ThreadPool<> pool("T{}", 4);
    std::array<std::vector<int>, 3> orders;
    int total = 0;
    on_threads(orders.size(), [&, serial = strand(pool)](std::size_t producer) {
        for (int i = 0; i < 3000; ++i) {
            serial.enqueue(Priority{i % 3}, [&, producer, i] {
                orders[producer].push_back(i);
                ++total;
            });
        }
    });
    pool.wait();
    CHECK(total == 9000);
    for (const auto& order : orders) CHECK(order == numbers_below(3000));
    CHECK((pool.stats().submitted == 9000 && pool.stats().completed == 9000));
}

TEST_CASE("a limit runs as many as it allows, and its other tasks hold no worker") {
    ThreadPool<> pool("T{}", 3);
    Executor two = limit(pool, 2);
    Gate gate(two, 2);
    auto third = two.async(nothing);
    pool.async(nothing).get();
    CHECK((!is_ready(third) && pool.size() == 1));
    gate.open();
    third.get();
}

TEST_CASE("a limit inside a limit obeys both") {
    ThreadPool<> pool("T{}", 6);
    const Executor tenant = limit(pool, 2);
    Overlap in_tenant;
    std::array<std::vector<int>, 5> orders;
    for (auto& order : orders) {
        const Executor connection = strand(tenant);
        for (int i = 0; i < 200; ++i)
            connection.enqueue([&, i] { in_tenant(), order.push_back(i); });
    }
    pool.wait();
    CHECK(in_tenant.most() <= 2);
    for (const auto& order : orders) CHECK(order == numbers_below(200));
    CHECK(pool.stats().completed == 1000);
}

TEST_CASE("a busy strand goes to the back of the queue, and at once for an urgent task") {
    ThreadPool<> pool("T{}", 1);
    const Executor serial = strand(pool);
    int runs = 0;
    std::future<int> urgent;
    pool.pause();
    serial.enqueue([&] { urgent = pool.async(Priority{-1}, [&runs] { return runs; }); });
    for (int i = 0; i < 1000; ++i) serial.enqueue([&runs] { ++runs; });
    pool.resume();
    pool.wait();
    CHECK(urgent.get() == 0);

    pool.pause();
    for (int i = 0; i < 1000; ++i) serial.enqueue([&runs] { ++runs; });
    auto plain = pool.async([&runs] { return runs; });
    pool.resume();
    CHECK(plain.get() <= 1064);
    pool.wait();
}

TEST_CASE("a limit's tasks wait in the pool at their priority") {
    ThreadPool<> pool("T{}", 1);
    std::string order;
    const Executor serial = strand(pool);
    pool.pause();
    pool.enqueue([&order] { order += 'b'; });
    serial.enqueue(Priority{-1}, [&order] { order += 'a'; });
    serial.enqueue(Priority{1}, [&order] { order += 'c'; });
    pool.resume();
    pool.wait();
    CHECK(order == "abc");
}

TEST_CASE("pause, clear, end and finish reach the tasks behind a running one") {
    ThreadPool<> pool("T{}", 2);
    Executor serial = strand(limit(pool, 2));
    Gate gate(serial);
    auto first = serial.async(nothing);
    auto second = serial.async(nothing);
    SUBCASE("pause") {
        pool.pause();
        gate.open();
        until([&pool] { return pool.stats().parks - pool.stats().wakeups == 2; });
        CHECK(!is_ready(first));
        pool.resume();
        second.get();
    }
    SUBCASE("clear") {
        pool.clear();
        CHECK((is_broken(first) && is_broken(second) && pool.stats().discarded == 2));
        gate.open();
        serial.async(nothing).get();
    }
    SUBCASE("end") {
        std::future<void> child;
        serial.enqueue([&] { child = serial.async(nothing); });
        pool.end();
        CHECK(!serial.enqueue(nothing));
        gate.open();
        CHECK((pool.join() && is_ready(child)));
        second.get();
    }
    SUBCASE("finish") {
        pool.finish();
        CHECK(!serial.enqueue(nothing));
        first.wait();
        gate.open();
        CHECK((pool.join() && is_broken(first) && is_broken(second)));
    }
    pool.wait();
    CHECK(pool.stats().submitted == pool.stats().completed + pool.stats().discarded);
}

TEST_CASE("a strand's exception is the pool's, and the strand goes on") {
    threadpool::Options options = elastic(2);
    options.on_error = threadpool::OnError::rethrow;
    ThreadPool<> pool("T{}", options);
    const Executor serial = strand(pool);
    serial.enqueue([] { throw Boom(); });
    if (threads_can_exit) serial.enqueue([] { exit_thread(); });
    serial.async(nothing).get();
    CHECK_THROWS_AS(pool.wait(), Boom);
    CHECK(pool.stats().failed == 1);
}

TEST_CASE("a strand's task may destroy the strand and the pool") {
    auto pool = std::make_unique<ThreadPool<>>("T{}", 2);
    auto serial = std::make_unique<Executor>(strand(*pool));
    pool->pause();
    auto destroyer = serial->async([&] { serial.reset(), pool.reset(); });
    auto behind = serial->async(nothing);
    pool->resume();
    destroyer.get();
    CHECK(is_broken(behind));
}

TEST_CASE("a full pool refuses a limit's first task, but not those that wait behind one") {
    ThreadPool<> pool("T{}", elastic(1, 4));
    const Executor busy = strand(pool);
    Gate gate(pool);
    for (int i = 0; i < 3; ++i) CHECK(busy.try_enqueue(nothing));
    for (int i = 0; i < 3; ++i) CHECK(pool.try_enqueue(nothing));
    CHECK(busy.try_enqueue(nothing));
    CHECK(!strand(pool).try_enqueue(nothing));
    std::thread waiting([&pool] { CHECK(strand(pool).enqueue(nothing)); });
    gate.open();
    waiting.join();
    pool.wait();
    CHECK(pool.stats().completed == 9);
}

TEST_CASE("groups and loops on a limit keep within it, their callers included") {
    ThreadPool<> pool("T{}", 4);
    for (const int most : {1, 2}) {
        const Executor few = limit(pool, static_cast<std::size_t>(most));
        Overlap overlap;
        std::atomic<int> calls{0};
        const auto call = [&] { overlap(), ++calls; };
        on_threads(3, [&](std::size_t /*index*/) {
            TaskGroup group(few);
            for (int i = 0; i < 50; ++i) group.run(call), few.enqueue(call);
            threadpool::parallel_for(few, 0, 50, [&](int /*index*/) { call(); });
            threadpool::parallel_invoke(few, call, call);
            group.wait();
        });
        pool.wait();
        CHECK(overlap.most() <= most);
        CHECK(calls == 3 * 152);
    }
}

TEST_CASE("a loop on a limit of two uses two threads") {
    ThreadPool<> pool("T{}", 4);
    Latch both(2);
    threadpool::parallel_for(limit(pool, 2), 0, 2, [&both](int /*i*/) { both.arrive_and_wait(); });
    pool.finish();
    CHECK_THROWS_AS(threadpool::parallel_invoke(strand(pool), nothing), std::runtime_error);
}

TEST_CASE("groups on a strand nest on one worker, inside the strand or not") {
    ThreadPool<> pool("T{}", 1);
    const Executor serial = strand(limit(pool, 1));
    const std::function<int(int)> count = [&](int depth) {
        if (depth == 0) return 1;
        int left = 0;
        serial.enqueue(nothing);
        TaskGroup group(serial);
        group.run([&] { left = count(depth - 1); });
        const int right = count(depth - 1);
        group.wait();
        return left + right;
    };
    CHECK(pool.async(count, 5).get() == 32);
    CHECK(serial.async(count, 5).get() == 32);
    CHECK(count(5) == 32);
}

TEST_CASE("an outside waiter keeps a strand's order") {
    ThreadPool<> pool("T{}", 2);
    const Executor serial = strand(pool);
    std::vector<int> order;
    for (int i = 0; i < 400; i += 2) {
        serial.enqueue([&order, i] { order.push_back(i); });
        threadpool::parallel_invoke(serial, [&order, i] { order.push_back(i + 1); });
    }
    CHECK(order == numbers_below(400));
}

TEST_CASE("cancelling a group takes its tasks out of a busy strand") {
    ThreadPool<> pool("T{}", 1);
    Executor serial = strand(pool);
    Gate gate(serial);
    const auto capture = std::make_shared<int>();
    TaskGroup group(serial);
    group.run([capture] {});
    auto other = serial.async(nothing);
    group.run([capture] {});
    group.cancel();
    CHECK((capture.use_count() == 1 && pool.stats().discarded == 2));
    CHECK(group.wait_status() == threadpool::GroupStatus::cancelled);
    gate.open();
    other.get();
}

TEST_CASE("clear returns when a limited task owns a group whose task is behind it") {
    ThreadPool<> pool("T{}", 0);
    const Executor serial = strand(pool);
    auto owned = std::make_unique<TaskGroup>(serial);
    TaskGroup& group = *owned;
    serial.enqueue([owned = std::move(owned)] {});
    group.run(nothing);
    pool.clear();
    CHECK((pool.stats().discarded == 1 && pool.stats().completed == 1));
}

TEST_CASE("what a waiter leaves of a strand does not keep a bounded pool full") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    const Executor serial = strand(pool);
    pool.pause();
    threadpool::parallel_invoke(serial, nothing);
    pool.resume();
    pool.async(nothing).get();
    CHECK(pool.stats().submitted == 2);
}

TEST_CASE("a strand's tasks are counted and cleared, after another strand has gone") {
    ThreadPool<> pool("W", 1);
    const threadpool::Executor serial = threadpool::strand(pool);
    static_cast<void>(threadpool::strand(pool));
    pool.pause();
    for (int i = 0; i < 3; ++i) serial.enqueue(nothing);
    CHECK(pool.size() == 3);
    pool.clear();
    CHECK(pool.stats().discarded == 3);
}

TEST_CASE("a limit's line has its pool's bound, and keeps no room from the others") {
    ThreadPool<> pool("W{}", elastic(3, 10));
    threadpool::Executor busy;
    SUBCASE("a strand") {
        busy = threadpool::strand(pool);
    }
    SUBCASE("a strand in a limit") {
        busy = threadpool::strand(threadpool::limit(pool, 2));
    }
    SUBCASE("a workload with no bound of its own") {
        busy = threadpool::Workload(pool, {1, 1});
    }
    for (int round = 0; round < 3; ++round) {
        Gate gate(busy);
        int accepted = 0;
        for (int i = 0; i < 1000; ++i) accepted += busy.try_enqueue(nothing) ? 1 : 0;
        CHECK(accepted == 10);
        CHECK(threadpool::strand(pool).async([] { return 7; }).get() == 7);
        if (round == 1) pool.clear();
        gate.open();
        pool.wait();
    }
}

TEST_CASE("a limit's own tasks go over that bound, and a workload's own bound replaces it") {
    ThreadPool<> pool("W", elastic(1, 2));
    const threadpool::Executor strand = threadpool::strand(pool);
    int runs = 0;
    strand.enqueue([&] {
        for (int i = 0; i < 100; ++i) strand.enqueue([&runs] { ++runs; });
    });
    pool.wait();
    CHECK(runs == 100);

    const threadpool::Workload roomy(pool, {1, 1, 50});
    const Gate gate(roomy);
    int accepted = 0;
    while (roomy.try_enqueue(nothing)) ++accepted;
    CHECK(accepted == 50);
}

TEST_CASE("a flood from outside keeps a busy limit within its pool's bound, and in order") {
    ThreadPool<> pool("W{}", elastic(2, 10));
    for (const std::size_t width : {1U, 2U}) {
        const threadpool::Executor limit = threadpool::limit(pool, width);
        std::atomic<int> started{0};
        for (int i = 0; i < large(20'000); ++i) {
            REQUIRE(limit.enqueue([&started, width, i] { CHECK((started++ == i || width > 1)); }));
            REQUIRE(i - started < 10 + 2);
        }
        pool.wait();
        CHECK(started == large(20'000));
    }
}

#ifdef __linux__
TEST_CASE("a producer that waits for room in a limit hears of a new bound, and of a stop") {
    ThreadPool<> pool("W", elastic(1, 1));
    const threadpool::Executor strand = threadpool::strand(pool);
    const Gate gate(strand);
    strand.enqueue(nothing);
    std::thread admitted = blocked_thread([&] { CHECK(strand.enqueue(nothing)); });
    std::thread refused = blocked_thread([&] { CHECK(!strand.enqueue(nothing)); });
    pool.set_max_queued(2);
    admitted.join();
    pool.end();
    refused.join();
}
#endif

TEST_CASE("limits inside one limit take turns") {
    ThreadPool<> pool("W{}", 1);
    const threadpool::Executor outer = threadpool::limit(pool, 2);
    const std::array inner{threadpool::limit(outer, 2), threadpool::limit(outer, 2)};
    std::string order;
    pool.pause();
    for (int i = 0; i < 3; ++i) inner[0].enqueue([&order] { order += 'a'; });
    for (int i = 0; i < 3; ++i) inner[1].enqueue([&order] { order += 'b'; });
    pool.resume();
    pool.wait();
    CHECK(order == "ababab");
}

TEST_CASE("a chain on a limit stays with one worker") {
    ThreadPool<> pool("W{}", elastic(4));
    const threadpool::Workload tenant(pool);
    std::set<std::thread::id> threads;
    threadpool::Promise<void> start;
    threadpool::Future<void> chain = start.future();
    for (int i = 0; i < 1000; ++i) {
        chain = chain.then(tenant, [&threads] { threads.insert(std::this_thread::get_id()); });
    }
    start.set_value();
    chain.get();
    CHECK(threads.size() == 1);
    CHECK(pool.stats().threads_started == 1);
}

TEST_CASE("a limit's place among other tasks is that of its first task, whatever went before") {
    ThreadPool<> pool("W", 1);
    std::string order;
    const auto add = [&order](char name) { return [&order, name] { order += name; }; };
    const auto in_order = [&] {
        pool.resume();
        pool.wait();
        return order;
    };
    const Executor two = limit(pool, 2);
    pool.pause();
    SUBCASE("an urgent task is behind it") {
        two.enqueue(threadpool::Priority{1}, add('b'));
        two.enqueue(threadpool::Priority{-1}, add('c'));
        pool.enqueue(add('a'));
        CHECK(in_order() == "abc");
    }
    SUBCASE("an urgent one was cancelled") {
        threadpool::spawn(two.with(threadpool::Priority{-1}), nothing).cancel();
        two.enqueue(threadpool::Priority{1}, add('b'));
        pool.enqueue(add('a'));
        CHECK(in_order() == "ab");
    }
    SUBCASE("a lazy one was cancelled") {
        threadpool::spawn(two.with(threadpool::Priority{1}), nothing).cancel();
        two.enqueue(threadpool::Priority{-1}, add('a'));
        pool.enqueue(add('b'));
        CHECK(in_order() == "ab");
    }
    SUBCASE("it has asked for a worker for each of two earlier ones") {
        two.enqueue(add('a'));
        two.enqueue(add('b'));
        two.enqueue(threadpool::Priority{1}, add('d'));
        pool.enqueue(add('c'));
        CHECK(in_order() == "abcd");
    }
    SUBCASE("it keeps its age when another priority joins") {
        two.enqueue(add('a'));
        pool.enqueue(add('b'));
        two.enqueue(threadpool::Priority{1}, add('c'));
        CHECK(in_order() == "abc");
    }
}
