// TaskGroup and the parallel loops.
#include <algorithm>
#include <climits>
#include <random>

#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

using threadpool::parallel_for;
using threadpool::parallel_reduce;
using threadpool::TaskGroup;

namespace {

int fibonacci(ThreadPool<>& pool, int n) {
    if (n < 2) return n;
    std::array<int, 2> parts{};
    TaskGroup group(pool);
    group.run([&] { parts[0] = fibonacci(pool, n - 1); });
    group.run([&] { parts[1] = fibonacci(pool, n - 2); });
    group.wait();
    return parts[0] + parts[1];
}

// One group for the whole recursion, which its own tasks add to.
void quicksort(TaskGroup& group, int* first, int* last) {
    if (last - first < 2) return;
    std::iter_swap(first, first + (last - first) / 2);
    int* const middle = std::partition(first + 1, last, [first](int n) { return n < *first; });
    std::iter_swap(first, middle - 1);
    group.run([=, &group] { quicksort(group, first, middle - 1); });
    group.run([=, &group] { quicksort(group, middle, last); });
}

void check_nested_work(ThreadPool<>& pool) {
    CHECK(fibonacci(pool, 15) == 610);

    std::vector<int> numbers = numbers_below(2000);
    std::shuffle(numbers.begin(), numbers.end(), std::mt19937(1));
    TaskGroup group(pool);
    quicksort(group, numbers.data(), numbers.data() + numbers.size());
    group.wait();
    CHECK(numbers == numbers_below(2000));

    std::atomic<int> sum{0};
    parallel_for(pool, 0, 30,
                 [&](int i) { parallel_for(pool, 0, 30, [&](int j) { sum += i * j; }); });
    CHECK(sum == 435 * 435);
}

template <typename Index, typename First, typename Last>
std::vector<Index> indices(ThreadPool<>& pool, First first, Last last) {
    std::mutex mutex;
    std::vector<Index> seen;
    parallel_for(pool, first, last, [&](auto index) {
        static_assert(std::is_same_v<decltype(index), Index>);
        const std::lock_guard lock(mutex);
        seen.push_back(index);
    });
    std::sort(seen.begin(), seen.end());
    return seen;
}

}  // namespace

TEST_CASE("recursive groups and nested loops finish") {
    SUBCASE("on several workers") {
        ThreadPool<> pool("T{}", 4);
        check_nested_work(pool);
    }
    SUBCASE("on the only worker") {
        ThreadPool<> pool("T{}", 1);
        pool.async([&pool] { check_nested_work(pool); }).get();
    }
    SUBCASE("when all workers are busy") {
        ThreadPool<> pool("T{}", 2);
        const Gate gate(pool, 2);
        check_nested_work(pool);
    }
    SUBCASE("on a full queue") {
        ThreadPool<> pool("T{}", elastic(1, 1));
        Gate gate(pool);
        pool.enqueue(nothing);
        check_nested_work(pool);
        CHECK(pool.size() == 1);
        gate.open();
        check_nested_work(pool);
    }
}

TEST_CASE("a group's wait runs no unrelated task, so it is safe under a mutex") {
    ThreadPool<> pool("T{}", 1);
    std::mutex mutex;
    std::string log;
    pool.enqueue([&] {
        const std::lock_guard held(mutex);
        pool.enqueue([&] {
            const std::lock_guard wanted(mutex);
            log += "unrelated";
        });
        TaskGroup group(pool);
        group.run([&log] { log += "own "; });
        group.wait();
    });
    pool.wait();
    CHECK(log == "own unrelated");
}

TEST_CASE("a group's blocking tasks each get a worker, without a wait") {
    ThreadPool<> pool("T{}", 4);
    TaskGroup group(pool);
    for (int round = 0; round < 200; ++round) {
        Latch barrier(5);
        for (int i = 0; i < 4; ++i) group.run([&barrier] { barrier.arrive_and_wait(); });
        barrier.arrive_and_wait();
        group.wait();
    }
    CHECK(pool.stats().submitted == 800);
}

TEST_CASE("a group's tasks keep their priority and their place") {
    ThreadPool<> pool("T{}", 1);
    std::vector<int> ran;
    Gate gate(pool);
    TaskGroup plain(pool);
    TaskGroup urgent(pool, threadpool::Priority{-1});
    plain.run([&ran] { ran.push_back(0); });
    plain.wait();
    pool.enqueue([&ran] { ran.push_back(2); });
    plain.run([&ran] { ran.push_back(3); });
    urgent.run([&ran] { ran.push_back(1); });
    gate.open();
    pool.wait();
    CHECK(ran == numbers_below(4));
}

TEST_CASE("the first exception cancels the rest and is rethrown, and the group is then as new") {
    ThreadPool<> pool("T{}", 0);
    TaskGroup group(pool);
    int ran = 0;
    group.run([] { throw Boom{}; });
    group.run([&ran] { ran += 10; });
    CHECK_THROWS_AS(group.wait(), Boom);
    CHECK(!group.cancelled());
    pool.clear();  // Nothing of the group is left in it.
    group.run([&ran] { ++ran; });
    group.run(std::function<void()>());
    group.wait();
    CHECK(ran == 1);
    group.run([&group] { group.wait(); });
    CHECK_THROWS_AS(group.wait(), std::logic_error);
}

TEST_CASE(
    "cancel, and an exception that unwinds a group, drop pending tasks and wait for running ones") {
    ThreadPool<> pool("T{}", 1);
    std::optional<TaskGroup> group(pool);
    Latch started;
    const auto capture = std::make_shared<int>(0);
    group->run([&started, &self = *group, capture] {
        started.count_down();
        until([&self] { return self.cancelled(); });
        self.run([capture] { *capture += 100; });
        ++*capture;
    });
    group->run([capture] { *capture += 10; });
    started.wait();
    CHECK(!group->wait_for(1ms));
    SUBCASE("cancel") {
        group->cancel();
        group->wait();
    }
    SUBCASE("unwinding") {
        const auto fail = [&group] {
            const auto guard = on_destruction([&group] { group.reset(); });
            throw Boom{};
        };
        CHECK_THROWS_AS(fail(), Boom);
    }
    CHECK(*capture == 1);
    CHECK(capture.use_count() == 1);
}

TEST_CASE("tasks that the pool refuses or drops make a group's wait throw") {
    std::optional<ThreadPool<>> pool(std::in_place, "T{}", 0);
    TaskGroup group(*pool);
    const auto capture = std::make_shared<int>(0);
    group.run([capture] { ++*capture; });
    SUBCASE("clear") {
        pool->clear();
    }
    SUBCASE("finish") {
        pool->finish();
    }
    SUBCASE("destruction") {
        pool.reset();
    }
    SUBCASE("refusal") {
        pool->end();
        group.run([capture] { ++*capture; });
    }
    CHECK_THROWS_AS(group.wait(), std::runtime_error);
    CHECK(*capture == 0);
    CHECK(capture.use_count() == 1);
}

TEST_CASE("wait_for gets a worker for tasks that found the queue full") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    Gate gate(pool);
    pool.enqueue(nothing);
    TaskGroup group(pool);
    std::atomic<int> on_worker{0};
    for (int i = 0; i < 3; ++i) group.run([&] { on_worker += threadpool::worker_index() ? 1 : 0; });
    CHECK(!group.wait_for(0s));
    gate.open();
    CHECK(group.wait_for(std::chrono::hours::max()));
    CHECK(on_worker == 3);
}

TEST_CASE("a group can be destroyed as soon as its wait returns") {
    ThreadPool<> pool("T{}", 2);
    const auto capture = std::make_shared<int>();
    for (int i = 0; i < 3000; ++i) {
        const auto group = std::make_unique<TaskGroup>(pool);
        group->run([capture] {});
        if (i % 2 == 0) group->wait();
        REQUIRE(group->wait_for(1h));
        REQUIRE(capture.use_count() == 1);
    }
}

TEST_CASE("a loop is right at the edges of its types") {
    ThreadPool<> pool("T{}", 2);
    using Wide = std::vector<std::int64_t>;
    CHECK(indices<int>(pool, 3, 3).empty());
    CHECK(indices<int>(pool, INT_MAX, INT_MIN).empty());
    CHECK(indices<int>(pool, 0, 5000) == numbers_below(5000));
    CHECK(indices<int>(pool, -2, 1) == std::vector{-2, -1, 0});
    CHECK(indices<int>(pool, INT_MAX - 2, INT_MAX) == std::vector{INT_MAX - 2, INT_MAX - 1});
    CHECK(indices<std::int64_t>(pool, INT64_MIN, INT64_MIN + 2) == Wide{INT64_MIN, INT64_MIN + 1});
    CHECK(indices<std::uint64_t>(pool, UINT64_MAX - 1, UINT64_MAX) == std::vector{UINT64_MAX - 1});
    CHECK(indices<std::int8_t>(pool, std::int8_t{-128}, std::int8_t{127}).size() == 255);
    CHECK(indices<std::int64_t>(pool, 0, Wide(2).size()) == Wide{0, 1});
    CHECK(indices<std::int64_t>(pool, -2, 1U) == Wide{-2, -1, 0});
    CHECK(indices<std::int64_t>(pool, 1U, -2).empty());
    CHECK(indices<std::int64_t>(pool, SIZE_MAX, 0).empty());
}

TEST_CASE("a loop over iterators gets elements, whatever the grain") {
    ThreadPool<> pool("T{}", 2);
    std::deque<int> numbers(1001, 0);
    for (const std::size_t grain : {std::size_t{0}, std::size_t{1}, std::size_t{7}, SIZE_MAX}) {
        parallel_for(
            pool, numbers.begin(), numbers.end(), [](int& n) { ++n; }, grain);
    }
    parallel_for(pool, numbers.begin(), numbers.end(),
                 [](const std::deque<int>::iterator& n) { ++*n; });
    parallel_for(pool, numbers.end(), numbers.begin(), [](int& n) { ++n; });
    CHECK(numbers == std::deque<int>(1001, 5));
}

TEST_CASE("a loop is shared with a worker") {
    ThreadPool<> pool("T{}", 2);
    Latch two_threads(2);
    parallel_for(pool, 0, 2, [&two_threads](int) { two_threads.arrive_and_wait(); });
    CHECK(pool.stats().submitted >= 1);
}

TEST_CASE("a loop rethrows, and skips the chunks not begun") {
    ThreadPool<> pool("T{}", 3);
    std::atomic<int> calls{0};
    CHECK_THROWS_AS(parallel_for(pool, INT64_MIN, INT64_MAX, [&](auto) { throw Boom{++calls}; }),
                    Boom);
    CHECK(calls <= 4);
}

TEST_CASE("a reduction keeps its order, and a float sum repeats exactly on any pool") {
    const auto text = [](int n) { return std::to_string(n) + ","; };
    const auto reciprocal = [](int n) { return 1.0F / static_cast<float>(n); };
    std::string expected;
    for (const int n : numbers_below(3000)) expected += text(n);
    ThreadPool<> stopped("S{}", 1);
    stopped.finish();
    const float sum = parallel_reduce(stopped, 1, 100'000, 0.0F, reciprocal, std::plus<>());
    CHECK(sum == doctest::Approx(12.09).epsilon(0.001));
    for (const std::size_t workers : {0U, 1U, 5U}) {
        ThreadPool<> pool("T{}", workers);
        CHECK(parallel_reduce(pool, 0, 3000, std::string(), text, std::plus<>()) == expected);
        CHECK(parallel_reduce(pool, 0, 3000, std::string(), text, std::plus<>(), 1) == expected);
        CHECK(parallel_reduce(pool, 1, 0, 1.0F, reciprocal, std::multiplies<>()) == 1.0F);
        CHECK(parallel_reduce(pool, 1, 100'000, 0.0F, reciprocal, std::plus<>()) == sum);
    }
}
