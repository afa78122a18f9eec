// Where a group's tasks wait, who takes them, and what the pool's controls do to them.
#include <algorithm>

#include "support/blocked_thread.hh"
#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

using threadpool::Priority;
using threadpool::TaskGroup;

namespace {

// Keeps a worker inside a task, with `count` tasks of the group on its deque.
class HeldDeque {
public:
    template <typename Task>
    HeldDeque(ThreadPool<>& pool, TaskGroup& group, int count, const Task& task) {
        Latch spawned;
        pool.enqueue([&, count, released = released_] {
            for (int i = 0; i < count; ++i) group.run(task);
            spawned.count_down();
            released->wait();
        });
        spawned.wait();
    }
    HeldDeque(const HeldDeque&) = delete;
    HeldDeque& operator=(const HeldDeque&) = delete;
    ~HeldDeque() { release(); }

    void release() {
        if (released_) std::exchange(released_, nullptr)->count_down();
    }

private:
    std::shared_ptr<Latch> released_ = std::make_shared<Latch>();
};

}  // namespace

TEST_CASE("blocking tasks that a worker spawns each get a worker") {
    ThreadPool<> pool("T{}", elastic(4));
    for (int round = 0; round < 100; ++round) {
        Latch barrier(4);
        pool.enqueue([&] {
            TaskGroup group(pool);
            for (int i = 0; i < 3; ++i) group.run([&barrier] { barrier.arrive_and_wait(); });
            barrier.arrive_and_wait();
            group.wait();
        });
        pool.wait();
    }
    CHECK(pool.stats().submitted == 400);
    CHECK(pool.stats().completed == 400);
}

TEST_CASE("the pool's controls cover the tasks in a deque") {
    ThreadPool<> pool("T{}", 1);
    TaskGroup group(pool);
    const auto runs = std::make_shared<int>(0);
    HeldDeque held(pool, group, 100, [runs] { ++*runs; });
    CHECK(pool.size() == 100);
    int expected = 0;
    SUBCASE("wait") {
        held.release();
        pool.wait();
        CHECK(group.wait_for(0s));
        expected = 100;
    }
    SUBCASE("end") {
        pool.end();
        held.release();
        CHECK(pool.join());
        expected = 100;
    }
    SUBCASE("pause, which does not hold the group's own wait") {
        pool.pause();
        held.release();
        until([&pool] { return pool.stats().parks == 2; });
        CHECK(!group.wait_for(0s));
        CHECK(*runs == 0);
        group.wait();
        expected = 100;
    }
    SUBCASE("resume") {
        pool.pause();
        held.release();
        until([&pool] { return pool.stats().parks == 2; });
        pool.resume();
        CHECK(group.wait_for(1h));
        expected = 100;
    }
    SUBCASE("clear") {
        pool.clear();
        CHECK(runs.use_count() == 1);
        CHECK_THROWS_AS(group.wait(), std::runtime_error);
    }
    SUBCASE("finish") {
        pool.finish();
        held.release();
        CHECK(pool.join());
        CHECK(runs.use_count() == 1);
        CHECK_THROWS_AS(group.wait(), std::runtime_error);
    }
    SUBCASE("the group's cancel") {
        group.cancel();
        CHECK(runs.use_count() == 1);
    }
    CHECK(*runs == expected);
    CHECK(pool.size() == 0);
    CHECK(pool.stats().discarded == 100 - expected);
}

TEST_CASE("a cancelled group gives its room back at once") {
    ThreadPool<> pool("T{}", elastic(1, 8));
    Gate gate(pool);
    TaskGroup group(pool);
    for (int i = 0; i < 8; ++i) group.run(nothing);
    CHECK(!pool.try_enqueue(nothing));
    group.cancel();
    CHECK(pool.size() == 0);
    for (int i = 0; i < 8; ++i) CHECK(pool.try_enqueue(nothing));
    gate.open();
    pool.wait();
    CHECK(pool.stats().discarded == 8);
    CHECK(pool.stats().completed == 9);
}

TEST_CASE("an urgent task is next, though a group has more than fills the queue") {
    ThreadPool<> pool("T{}", elastic(1, 8));
    std::vector<int> ran;
    TaskGroup group(pool, Priority{9});
    const auto spawn_all = [&] {
        for (int i = 0; i < 400; ++i) group.run([&ran] { ran.push_back(9); });
        pool.enqueue(Priority{-9}, [&ran] { ran.push_back(-9); });
    };
    SUBCASE("from outside") {
        const Gate gate(pool);
        spawn_all();
    }
    SUBCASE("from a worker") {
        pool.enqueue(spawn_all);
    }
    pool.wait();
    REQUIRE(ran.size() == 401);
    CHECK(ran.front() == -9);
    CHECK(pool.stats().completed == 402);
    CHECK(pool.stats().rejected == 0);
}

TEST_CASE("a worker takes the best priority, wherever it waits") {
    ThreadPool<> pool("T{}", 1);
    std::deque<TaskGroup> groups;
    std::vector<std::int64_t> ran;
    pool.enqueue([&] {
        for (const std::int64_t rank :
             {INT64_C(2), INT64_MAX, INT64_C(-4), INT64_C(0), INT64_MIN}) {
            groups.emplace_back(pool, Priority{rank}).run([&ran, rank] { ran.push_back(rank); });
        }
        for (const std::int64_t rank : {3, -5, 1, -1, 0}) {
            pool.enqueue(Priority{rank}, [&ran, rank] { ran.push_back(rank); });
        }
    });
    pool.wait();
    CHECK(ran.size() == 10);
    CHECK(std::is_sorted(ran.begin(), ran.end()));
}

TEST_CASE("among equals, neither a group nor the queue starves the other") {
    ThreadPool<> pool("T{}", 1);
    TaskGroup group(pool);
    bool done = false;
    int turns = 0;
    std::function<void()> again;
    SUBCASE("a group that never ends") {
        again = [&] { done ? void() : (++turns, group.run(again)); };
        pool.enqueue([&] { group.run(again), pool.enqueue([&done] { done = true; }); });
    }
    SUBCASE("a queue that never ends") {
        again = [&] { done = done || (++turns, !pool.enqueue(again)); };
        pool.enqueue([&] { pool.enqueue(again), group.run([&done] { done = true; }); });
    }
    pool.wait();
    CHECK(turns <= 1);
}

TEST_CASE("equal groups take turns, and so do a deque and a queue that ages") {
    threadpool::Options options = elastic(1);
    options.ageing = 1000h;
    ThreadPool<> pool("T{}", options);
    TaskGroup one(pool);
    TaskGroup other(pool);
    std::string ran;
    const auto twice = [&ran](TaskGroup& group, char name) {
        for (int i = 0; i < 2; ++i) group.run([&ran, name] { ran += name; });
    };
    pool.pause();
    SUBCASE("from outside") {
        twice(one, 'a');
        twice(other, 'b');
    }
    SUBCASE("from a task") {
        pool.enqueue([&] {
            twice(one, 'a');
            for (int i = 0; i < 2; ++i) pool.enqueue([&ran] { ran += 'b'; });
        });
    }
    pool.resume();
    pool.wait();
    CHECK(ran == "abab");
}

TEST_CASE("a group's place in a full queue keeps out only tasks that are no better") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    TaskGroup group(pool, Priority{5});
    pool.pause();
    group.run(nothing);
    CHECK(!pool.try_enqueue(Priority{5}, nothing));
    CHECK(pool.try_enqueue(Priority{4}, nothing));
}

TEST_CASE("every waiter learns of a failure") {
    ThreadPool<> pool("T{}", 0);
    TaskGroup group(pool);
    Latch all_waiting(5);
    Latch failed;
    std::function<void()> last;
    SUBCASE("an exception") {
        last = [] { throw std::runtime_error("boom"); };
    }
    SUBCASE("a dropped task") {
        last = [&] { group.run(nothing), pool.clear(); };
    }
    for (int i = 0; i < 3; ++i) group.run([&] { all_waiting.arrive_and_wait(), failed.wait(); });
    group.run([&] {
        all_waiting.arrive_and_wait();
        last();
    });
    std::atomic<int> threw{0};
    on_threads(5, [&](std::size_t thread) {
        if (thread == 0) {
            all_waiting.arrive_and_wait();
            until([&group] { return group.cancelled(); });
            failed.count_down();
        } else if (!message_of<std::runtime_error>([&group] { group.wait(); }).empty()) {
            ++threw;
        }
    });
    CHECK(threw == 4);
    CHECK_NOTHROW(group.wait());
}

TEST_CASE("a task that a waiter runs is inside the pool, as on a worker") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    Gate gate(pool);
    TaskGroup group(pool);
    std::atomic<int> children{0};
    group.run([&] {
        CHECK(pool.accepting());
        CHECK(pool.running_size() == 2);
        CHECK_THROWS_AS(pool.wait(), std::logic_error);
        for (int i = 0; i < 3; ++i) {
            group.run([&children] { ++children; });
            CHECK(pool.enqueue([&children] { ++children; }));
        }
    });
    pool.end();
    group.wait();
    CHECK(!pool.accepting());
    gate.open();
    CHECK(pool.join());
    CHECK(children == 6);
}

TEST_CASE("a group's exception is counted as failed, and is not the pool's to rethrow") {
    threadpool::Options options = elastic(1);
    options.on_error = threadpool::OnError::finish;
    ThreadPool<> pool("T{}", options);
    TaskGroup group(pool);
    group.run([] { throw Boom{}; });
    CHECK_THROWS_AS(group.wait(), Boom);
    CHECK(pool.stats().failed == 1);
    CHECK(pool.stats().completed == 1);
    CHECK_NOTHROW(pool.wait());
    CHECK(!pool.finished());
}

TEST_CASE("a waiter helps with what its stolen task waits for, and with nothing else") {
    ThreadPool<> pool("T{}", 1);
    TaskGroup unrelated(pool);
    TaskGroup group(pool);
    Latch stolen;
    Latch helped;
    bool on_worker = false;
    group.run([&] {
        unrelated.run([&on_worker] { on_worker = threadpool::worker_index().has_value(); });
        threadpool::parallel_invoke(
            pool, [&] { stolen.count_down(), helped.wait(); }, [&] { helped.count_down(); });
    });
    stolen.wait();
    group.wait();
    pool.wait();
    CHECK(on_worker);
}

#ifdef __linux__
TEST_CASE("a waiter that has gone to sleep is woken to help") {
    ThreadPool<> pool("T{}", 1);
    TaskGroup group(pool);
    Latch stolen;
    Latch waiter_sleeps;
    Latch helped;
    std::thread::id helper;
    group.run([&] {
        stolen.count_down();
        waiter_sleeps.wait();
        threadpool::parallel_invoke(
            pool, [&] { helped.wait(); },
            [&] { helper = std::this_thread::get_id(), helped.count_down(); });
    });
    stolen.wait();
    std::thread waiter = blocked_thread([&group] { group.wait(); });
    waiter_sleeps.count_down();
    helped.wait();
    CHECK(helper == waiter.get_id());
    waiter.join();
}
#endif

TEST_CASE("groups that share a deque can be joined in any order, in linear time") {
    ThreadPool<> pool("T{}", 1);
    constexpr int each = large(100'000);  // Quadratic, it would outlast the watchdog.
    pool.enqueue([&pool] {
        std::array<int, 3> runs{};
        std::array<TaskGroup, 3> groups{TaskGroup(pool), TaskGroup(pool), TaskGroup(pool)};
        for (std::size_t i = 0; i < std::size_t{3} * each; ++i) {
            groups[i % 3].run([&count = runs[i % 3]] { ++count; });
        }
        groups[1].wait();
        groups[0].cancel();
        CHECK(runs == std::array{0, each, 0});
        groups[2].wait();
        CHECK(runs == std::array{0, each, each});
    });
    pool.wait();
}

TEST_CASE("a task may own its group") {
    ThreadPool<> pool("T{}", 1);
    Gate gate(pool);
    auto group = std::make_shared<TaskGroup>(pool);
    const std::weak_ptr<TaskGroup> watched = group;
    group->run([group] {});
    group->run(nothing);
    TaskGroup& borrowed = *std::exchange(group, nullptr);
    SUBCASE("when it runs") {}
    SUBCASE("when it is cancelled") {
        borrowed.cancel();
    }
    SUBCASE("when it is dropped") {
        pool.clear();
    }
    gate.open();
    pool.wait();
    CHECK(watched.expired());
    CHECK(pool.stats().completed + pool.stats().discarded == 3);
}

TEST_CASE("a group that a task makes on the heap outlives the task and the pool") {
    std::optional<ThreadPool<>> pool(std::in_place, "T{}", 1);
    auto group = pool->async([&pool] { return std::make_unique<TaskGroup>(*pool); }).get();
    pool.reset();
    group->run(nothing);
    CHECK_THROWS_AS(group->wait(), std::runtime_error);
}

TEST_CASE("pthread_exit in a group's task fails the group, and costs no worker" *
          doctest::skip(!threads_can_exit)) {
    ThreadPool<> pool("T{}", 1);
    TaskGroup group(pool);
    group.run([&pool] {
        threadpool::parallel_invoke(
            pool, [] { exit_thread(); }, nothing);
    });
    CHECK_THROWS_AS(static_cast<void>(group.wait_for(1h)), std::runtime_error);
    CHECK(pool.async([] { return 1; }).get() == 1);
    pool.wait();
    CHECK(pool.stats().submitted == pool.stats().completed + pool.stats().discarded);
}

TEST_CASE("tasks that were waiting for a worker are not counted as found by spinning") {
    ThreadPool<> pool("T{}", 1);
    TaskGroup group(pool);
    Gate gate(pool);
    group.run(nothing);
    pool.enqueue(nothing);
    pool.enqueue(nothing);
    gate.open();
    until_all_asleep(pool);
    CHECK(pool.stats().spin_hits == 0);
}
