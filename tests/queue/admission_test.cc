// Producers that wait for room, and user code that calls back into a pool that is waiting for it.
#include "support/blocked_thread.hh"
#include "support/support.hh"

namespace {

// Calls `action` from its move constructor, the first time that it is moved.
struct OnMove {
    explicit OnMove(std::function<void()> once) : action(std::move(once)) {}
    OnMove(OnMove&& other) {  // NOLINT(performance-noexcept-move-constructor)
        if (other.action) std::exchange(other.action, nullptr)();
    }
    void operator()() const {}

    std::function<void()> action;
};

}  // namespace

#ifdef __linux__
TEST_CASE("waiting producers enter first come, first served, a bulk call at its turn") {
    ThreadPool<> pool("T{}", elastic(1, 4));
    std::vector<int> ran;
    const auto task = [&ran](int id) { return [&ran, id] { ran.push_back(id); }; };
    Gate gate(pool);
    int next = 0;
    while (next < 4) pool.enqueue(task(next++));
    std::vector<std::thread> producers;
    for (const int count : {1, 1, 3, 1, 100, 1, 2, 1, 1, 1}) {
        std::vector<std::function<void()>> tasks;
        while (tasks.size() < static_cast<std::size_t>(count)) tasks.emplace_back(task(next++));
        producers.push_back(blocked_thread([&pool, tasks] {
            CHECK((tasks.size() == 1 ? pool.enqueue(tasks[0])
                                     : pool.enqueue_bulk(tasks.begin(), tasks.size())));
        }));
    }
    gate.open();
    for (std::thread& producer : producers) producer.join();
    pool.wait();
    CHECK(ran == numbers_below(next));
}

TEST_CASE("a newcomer does not take the room that a waiting producer is gathering") {
    ThreadPool<> pool("T{}", elastic(1, 4));
    Gate gate(pool);
    pool.enqueue(nothing);
    const std::vector<void (*)()> tasks(4, nothing);
    std::thread bulk = blocked_thread([&] { CHECK(pool.enqueue_bulk(tasks.begin(), 4)); });
    CHECK(!pool.try_enqueue(nothing));
    gate.open();
    bulk.join();
}
#endif

TEST_CASE("a bulk call gets in beside a producer that keeps the queue full") {
    ThreadPool<> pool("T{}", elastic(1, 16));
    std::atomic<bool> done{false};
    std::thread steady([&] {
        // Each task waits until the queue has filled again behind it.
        while (!done) pool.enqueue([&] { until([&] { return done || pool.size() > 8; }); });
    });
    until([&pool] { return pool.size() > 8; });
    pool.enqueue(nothing);
    std::atomic<int> runs{0};
    const std::vector<std::function<void()>> tasks(7, [&runs] { ++runs; });
    CHECK(pool.enqueue_bulk(tasks.begin(), tasks.size()));
    done = true;
    steady.join();
    pool.wait();
    CHECK(runs == 7);
}

TEST_CASE("producers that race for the last places of a bound get them all, and no more") {
    for (int round = 0; round < 50; ++round) {
        ThreadPool<> pool("T{}", elastic(1, 100));
        const Gate gate(pool);
        std::atomic<int> accepted{0};
        on_threads(4, [&](std::size_t) {
            for (int i = 0; i < 25; ++i) accepted += pool.try_enqueue({i % 2}, nothing) ? 1 : 0;
        });
        REQUIRE(accepted == 100);
        REQUIRE(!pool.try_enqueue(nothing));
    }
}

TEST_CASE("a task's constructor may submit to the full queue that holds its place") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    CHECK(pool.try_enqueue(OnMove([&pool] {
        CHECK(!pool.try_enqueue_for(1h, nothing));
        CHECK(pool.enqueue(nothing));
    })));
    pool.wait();
    CHECK(pool.stats().completed == 2);
}

TEST_CASE("code that the pool is waiting for cannot wait for the pool") {
    ThreadPool<> pool("T{}", 0);
    int calls = 0;
    const auto waits = [&] {
        ++calls;
        CHECK_THROWS_AS(pool.wait(), std::logic_error);
        CHECK_THROWS_AS(static_cast<void>(pool.wait_for(1h)), std::logic_error);
        CHECK(!pool.join(std::chrono::hours::max()));
        ThreadPool<>("other{}", 1).wait();
    };
    SUBCASE("a constructor in try_enqueue") {
        CHECK(pool.try_enqueue(OnMove(waits)));
        pool.clear();
    }
    SUBCASE("a destructor in clear") {
        pool.enqueue([last = on_destruction(waits)] {});
        pool.clear();
    }
    SUBCASE("a destructor after finish") {
        pool.enqueue([last = on_destruction(waits)] {});
        pool.finish();
        CHECK(pool.join());
    }
    pool.wait();
    CHECK(calls == 1);
}

TEST_CASE("a roomy bound counts what the pool's own tasks add, singly or in bulk") {
    for (const bool in_bulk : {false, true}) {
        ThreadPool<> pool("W", elastic(1, 40));
        Latch added;
        Latch released;
        pool.enqueue([&] {
            const std::vector<std::function<void()>> tasks(10, nothing);
            if (in_bulk) pool.enqueue_bulk(tasks.begin(), tasks.size());
            for (std::size_t i = 0; !in_bulk && i < tasks.size(); ++i) pool.enqueue(nothing);
            added.count_down();
            released.wait();
        });
        added.wait();
        int accepted = 0;
        while (accepted < 100 && pool.try_enqueue(nothing)) ++accepted;
        CHECK(accepted == 30);
        released.count_down();
        pool.wait();
    }
}

TEST_CASE("a try_enqueue that is slow to copy its task holds one place, and holds nobody up") {
    struct SlowToCopy {
        SlowToCopy(Latch& has_begun, Latch& may_end) : begun(has_begun), end(may_end) {}
        SlowToCopy(const SlowToCopy& other) : begun(other.begun), end(other.end) {
            begun.count_down();
            end.wait();
        }
        SlowToCopy& operator=(const SlowToCopy&) = delete;
        ~SlowToCopy() = default;
        void operator()() const {}

        Latch& begun;
        Latch& end;
    };
    ThreadPool<> pool("W", elastic(1, 40));
    const Gate gate(pool);
    Latch begun;
    Latch end;
    const SlowToCopy task(begun, end);
    std::thread slow([&] { CHECK(pool.try_enqueue(task)); });
    begun.wait();
    int accepted = 0;
    while (accepted < 100 && pool.try_enqueue(nothing)) ++accepted;
    CHECK(accepted == 39);
    end.count_down();
    slow.join();
    CHECK(pool.size() == 40);
}
