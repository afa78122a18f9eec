// The order that a live pool starts tasks in, and what its queries say meanwhile.
#include <vector>

#include "model/scenario.hh"
#include "threadpool/task_group.hh"

namespace model {

TEST_CASE("an urgent task starts before a plain one that was submitted after it") {
    CHECK(holds_with_preemptions(1, [] {
        Data urgent_ran;
        Latch done;
        Pool pool("W", options(1));
        submit_and_await(pool);
        require(pool.enqueue(threadpool::Priority{-1}, [&] { urgent_ran.set(1); }));
        require(pool.enqueue([&] {
            require(urgent_ran.get() == 1);
            done.count_down();
        }));
        done.wait();
    }));
}

TEST_CASE("a worker that is awake at a resume still starts with the urgent task of a group") {
    CHECK(holds_with_preemptions(2, [] {
        Data urgent_ran;
        Latch done;
        Pool pool("W", options(1));
        threadpool::TaskGroup urgent(pool, threadpool::Priority{-1});
        pool.pause();
        urgent.run([&] { urgent_ran.set(1); });
        require(pool.enqueue([&] {
            require(urgent_ran.get() == 1);
            done.count_down();
        }));
        pool.resume();
        done.wait();
    }));
}

TEST_CASE("single tasks and bulk calls keep one order, bounded or not, through a pause") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1, std::size_t{3} * choose(2)));
        const threadpool::Priority priority = any_sign();
        std::vector<int> ran;
        Latch done(6);
        const auto task = [&](int id) {
            return [&, id] {
                ran.push_back(id);
                done.count_down();
            };
        };
        together(
            [&] {
                const std::array bulk{task(1), task(2), task(3), task(4)};
                require(pool.enqueue(priority, task(0)) &&
                        pool.enqueue_bulk(priority, bulk.begin(), bulk.size()) &&
                        pool.enqueue(priority, task(5)));
            },
            [&] {
                pool.pause();
                pool.resume();
            });
        done.wait();
        require(ran == std::vector{0, 1, 2, 3, 4, 5});
    }));
}

TEST_CASE("a task is queued or running from its enqueue until it is done") {
    CHECK(holds_with_preemptions(1, [] {
        Latch released;
        Pool pool("W", options(1));
        submit_and_await(pool);
        require(pool.enqueue([&] { released.wait(); }));
        require(pool.size() != 0 || pool.running_size() != 0);
        released.count_down();
    }));
}

TEST_CASE("a worker that paces itself strands no task") {
    CHECK(holds_in_random_schedules([] {
        Latch barrier(3);
        Pool pool("W", 2);
        const std::int64_t priority = choose(2);
        for (int i = 0; i < 8; ++i) require(pool.enqueue({priority}, [] {}));
        for (int i = 0; i < 2; ++i) require(pool.enqueue([&] { barrier.arrive_and_wait(); }));
        barrier.arrive_and_wait();
    }));
}

}  // namespace model
