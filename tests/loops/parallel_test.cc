// parallel_invoke, parallel_sort, and the limits of the loops.
#include "threadpool/parallel.hh"

#include <algorithm>
#include <map>
#include <random>

#include "support/support.hh"

using threadpool::parallel_invoke;
using threadpool::parallel_sort;

namespace {

int count_leaves(const threadpool::Executor& where, int depth) {
    if (depth == 0) return 1;
    std::array<int, 2> parts{};
    parallel_invoke(
        where, [&] { parts[0] = count_leaves(where, depth - 1); },
        [&] { parts[1] = depth > 12 ? 1 : count_leaves(where, depth - 1); });
    return parts[0] + parts[1];
}

}  // namespace

TEST_CASE("parallel_invoke runs them all, whatever state the pool is in") {
    ThreadPool<> pool("T{}", 3);
    SUBCASE("open") {}
    SUBCASE("paused") {
        pool.pause();
    }
    SUBCASE("ended") {
        pool.end();
    }
    SUBCASE("finished") {
        pool.finish();
    }
    CHECK(count_leaves(pool, 200) == 4096 + 188);  // Deeper than a deque's first ring.
    int runs = 0;
    parallel_invoke(pool,
                    [owned = std::make_unique<int>(1), &runs]() mutable { runs += ++*owned; });
    CHECK(runs == 2);
    pool.wait();
    CHECK(pool.stats().submitted == pool.stats().completed + pool.stats().discarded);
}

TEST_CASE("parallel_invoke runs a function whose task was cleared") {
    ThreadPool<> pool("T{}", 0);
    int runs = 0;
    parallel_invoke(
        pool, [&pool] { pool.clear(); }, [&runs] { ++runs; });
    CHECK(runs == 1);
    CHECK(pool.stats().discarded == 1);
}

TEST_CASE("parallel_invoke shares its functions, and rethrows the first in the list") {
    ThreadPool<> pool("T{}", 3);
    Latch all(4);
    const auto meet = [&all](int code) {
        return [&all, code] {
            all.arrive_and_wait();
            if (code != 0) throw Boom{code};
        };
    };
    int code = 0;
    try {
        parallel_invoke(pool, meet(0), meet(1), meet(0), meet(3));
    } catch (const Boom& boom) {
        code = boom.code;
    }
    CHECK(code == 1);
    CHECK_THROWS_AS(parallel_invoke(pool, nothing, std::function<void()>()),
                    std::bad_function_call);
}

TEST_CASE("parallel_sort sorts every pattern in n log n") {
    constexpr int size = 1 << 15;
    std::mt19937 random(1);
    const std::map<std::string, std::function<int(int)>> patterns{
        {"random", [&random](int) { return static_cast<int>(random() % size); }},
        {"few values", [&random](int) { return static_cast<int>(random() % 3); }},
        {"sorted", [](int i) { return i; }},
        {"sorted but for one", [](int i) { return i == size - 1 ? 0 : i; }},
        {"reversed", [](int i) { return -i; }},
        {"equal", [](int) { return 7; }},
        {"equal but for one", [](int i) { return i == size / 2 ? 0 : 7; }},
        {"organ pipe", [](int i) { return std::min(i, size - i); }},
        {"saw", [](int i) { return i % 1000; }}};
    ThreadPool<> pool("T{}", 3);
    for (const auto& pattern : patterns) {
        CAPTURE(pattern.first);
        std::vector<int> numbers = numbers_below(size);
        std::transform(numbers.begin(), numbers.end(), numbers.begin(), pattern.second);
        std::deque<std::unique_ptr<int>> boxed;
        for (const int number : numbers) boxed.push_back(std::make_unique<int>(number));
        std::vector<int> expected = numbers;
        std::sort(expected.begin(), expected.end());

        std::atomic<int> comparisons{0};
        parallel_sort(pool, numbers.begin(), numbers.end(),
                      [&comparisons](int a, int b) { return ++comparisons, a < b; });
        CHECK(numbers == expected);
        CHECK(comparisons < 3 * 15 * size);
        parallel_sort(pool, boxed.begin(), boxed.end(), [](auto& a, auto& b) { return *a < *b; });
        CHECK(std::equal(boxed.begin(), boxed.end(), expected.begin(),
                         [](const auto& box, int number) { return *box == number; }));
    }
}

// McIlroy's adversary decides each value only when it must, and makes any plain quicksort
// quadratic.
TEST_CASE("parallel_sort stays n log n against an adversary") {
    constexpr std::size_t size = 1U << 14U;
    ThreadPool<> pool("T{}", 0);
    std::vector<std::size_t> values(size, size);
    std::vector<std::size_t> items(size);
    std::iota(items.begin(), items.end(), 0);
    values[0] = 1, values[1] = 0;  // So that it is not found sorted.
    std::size_t decided = 2;
    std::size_t likely_pivot = 0;
    std::size_t comparisons = 0;
    parallel_sort(pool, items.begin(), items.end(), [&](std::size_t a, std::size_t b) {
        ++comparisons;
        if (values[a] == size && values[b] == size) values[a == likely_pivot ? a : b] = decided++;
        if (values[a] == size || values[b] == size) likely_pivot = values[a] == size ? a : b;
        return values[a] < values[b];
    });
    CHECK(comparisons < size * 14 * 6);
    CHECK(std::is_sorted(items.begin(), items.end(),
                         [&values](auto a, auto b) { return values[a] < values[b]; }));
}

TEST_CASE("parallel_sort takes short ranges and proxies, and passes an exception on") {
    ThreadPool<> pool("T{}", 2);
    std::vector<int> numbers = numbers_below(5000);
    parallel_sort(pool, numbers.end(), numbers.end());
    parallel_sort(pool, numbers.begin(), numbers.end(), std::greater<>());
    CHECK(std::equal(numbers.rbegin(), numbers.rend(), numbers_below(5000).begin()));
    std::vector<bool> bits{true, false, true, false};
    parallel_sort(pool, bits.begin(), bits.end());
    CHECK(bits == std::vector{false, false, true, true});
    std::rotate(numbers.begin(), numbers.begin() + 2500, numbers.end());
    std::atomic<int> left{20'000};
    CHECK_THROWS_AS(
        parallel_sort(pool, numbers.begin(), numbers.end(),
                      [&left](int a, int b) { return --left < 0 ? throw Boom{} : a < b; }),
        Boom);
}

TEST_CASE("a loop's indices are right beyond INT64_MAX, or it says that they cannot be") {
    ThreadPool<> pool("T{}", 0);
    constexpr std::uint64_t beyond = std::uint64_t{INT64_MAX} + 3;
    std::vector<std::string> seen;
    threadpool::parallel_for(pool, INT64_MAX - 1, beyond,
                             [&seen](auto index) { seen.push_back(std::to_string(index)); });
    CHECK(seen == std::vector<std::string>{"9223372036854775806", "9223372036854775807",
                                           "9223372036854775808", "9223372036854775809"});
    const auto is_positive = [](auto index) { return index > 0 ? 1 : 0; };
    CHECK(threadpool::parallel_reduce(pool, INT64_MAX, beyond, 0, is_positive, std::plus<>()) == 3);
    CHECK_THROWS_AS(threadpool::parallel_for(pool, -1, UINT64_MAX, is_positive), std::out_of_range);
    CHECK_THROWS_AS(threadpool::parallel_for(pool, INT64_MAX, beyond, [](std::int64_t&) {}),
                    std::out_of_range);

    ThreadPool<> two("T{}", 2);
    Latch both(2);
    std::atomic<int> calls{0};
    const auto first_of_each = [&](auto index) {
        CHECK(index >= 0);
        if (++calls <= 2) both.arrive_and_wait();
        throw Boom{};
    };
    CHECK_THROWS_AS(threadpool::parallel_for(two, 0, UINT64_MAX, first_of_each), Boom);
}

TEST_CASE("a loop that two threads share passes on its only exception") {
    ThreadPool<> pool("T{}", 2);
    Latch both(2);
    std::atomic<int> calls{0};
    const auto first_throws = [&](int /*index*/) {
        const int call = ++calls;
        if (call <= 2) both.arrive_and_wait();
        if (call == 1) throw Boom{};
    };
    CHECK_THROWS_AS(threadpool::parallel_for(pool, 0, 1000, first_throws), Boom);
}

TEST_CASE("a reduction has 65,536 chunks at most") {
    ThreadPool<> pool("T{}", 2);
    const auto chunks = [&pool](int size, std::size_t grain) {
        const auto one = [](int /*begin*/, int /*end*/) { return 1; };
        return threadpool::parallel_reduce_chunks(pool, 0, size, 0, one, std::plus<>(), grain);
    };
    CHECK(chunks(1000, 4) == 250);
    CHECK(chunks(1 << 20, 0) == 256);
    CHECK(chunks(1'000'000, 4) == 1'000'000 / 16);
}
