// The orders that a ManualPool's seeds give.
#include <set>

#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"

namespace {

using Orders = std::set<std::string>;

// `submit(pool, task)` gets a maker of tasks, each of which adds its name to the order.
template <typename Submit>
std::string order_with(std::size_t workers, std::uint64_t seed, const Submit& submit) {
    threadpool::ManualPool pool(workers, seed);
    std::string order;
    submit(pool, [&order](char name) { return [&order, name] { order += name; }; });
    pool.wait();
    return order;
}

template <typename Submit>
Orders orders_with(std::size_t workers, const Submit& submit) {
    Orders orders;
    for (std::uint64_t seed = 0; seed < 500; ++seed)
        orders.insert(order_with(workers, seed, submit));
    return orders;
}

const auto enqueue_three = [](threadpool::ManualPool& pool, auto task) {
    for (const char name : {'a', 'b', 'c'}) pool.enqueue(task(name));
};

}  // namespace

TEST_CASE("seeds give every order that so many workers could, and no other") {
    CHECK(orders_with(1, enqueue_three) == Orders{"abc"});
    CHECK(orders_with(2, enqueue_three) == Orders{"abc", "acb", "bac", "bca"});
    CHECK(orders_with(3, enqueue_three).size() == 6);
}

TEST_CASE("seeds mix two strands, and keep the order of each") {
    const Orders orders = orders_with(2, [](threadpool::ManualPool& pool, auto task) {
        const std::array strands{strand(pool), strand(pool)};
        strands[0].enqueue(task('a')), strands[0].enqueue(task('b'));
        strands[1].enqueue(task('x')), strands[1].enqueue(task('y'));
    });
    CHECK(orders == Orders{"abxy", "axby", "axyb", "xaby", "xayb", "xyab"});
}

TEST_CASE("seeds vary the order of a group's tasks, and of a loop's") {
    CHECK(orders_with(2, [](threadpool::ManualPool& pool, auto task) {
              threadpool::TaskGroup group(pool);
              group.run(task('a')), group.run(task('b'));
              group.wait();
          }) == Orders{"ab", "ba"});
    CHECK(orders_with(2, [](threadpool::ManualPool& pool, auto task) {
              parallel_for(pool, 0, 2, [&task](int i) { task("ab"[i])(); });
          }) == Orders{"ab", "ba"});
}

// Users keep seeds in their tests. The platforms' runs show that these are the same on each.
TEST_CASE("a seed's order is fixed") {
    const auto mix = [](threadpool::ManualPool& pool, auto task) {
        const threadpool::Executor line = strand(pool);
        threadpool::TaskGroup group(pool);
        for (char i = 0; i < 4; ++i) {
            pool.enqueue(task(static_cast<char>('a' + i)));
            line.enqueue(task(static_cast<char>('0' + i)));
            group.run(task(static_cast<char>('W' + i)));
        }
        group.wait();
    };
    CHECK(order_with(3, 1, mix) == "W0XabcYZd123");
    CHECK(order_with(3, 2, mix) == "WXaYbZ0123dc");
}

TEST_CASE("workers may go on while a waiter runs a group on a limit") {
    const auto wait_beside_task = [](threadpool::ManualPool& pool, auto task) {
        pool.enqueue(task('a'));
        threadpool::TaskGroup group(threadpool::limit(pool, 2));
        group.run(task('b'));
        group.wait();
    };
    CHECK(orders_with(2, wait_beside_task) == Orders{"ab", "ba"});
}
