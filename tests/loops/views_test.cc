// The loops over the iterators and ranges of C++20.
#include "support/support.hh"
#include "threadpool/parallel.hh"

// Before 16, Clang cannot compile libstdc++'s views.
#if defined(__cpp_lib_ranges) && (!defined(__clang__) || __clang_major__ >= 16)
#define HAS_VIEWS
#include <ranges>
#endif
#include <span>

namespace {

// It ends at a zero, and so cannot be subtracted.
struct Terminator {
    friend bool operator==(const int* position, Terminator /*end*/) { return *position == 0; }
};

// Each loop must agree with a plain one.
template <typename Range>
void check_reads(ThreadPool<>& pool, Range&& range) {
    std::vector<long> expected;
    for (const auto element : range) expected.push_back(static_cast<long>(element));
    const long total = std::accumulate(expected.begin(), expected.end(), 0L);
    const auto widen = [](auto& element) { return static_cast<long>(element); };
    CHECK(threadpool::parallel_reduce(pool, range, 0L, widen, std::plus<>()) == total);

    std::atomic<long> sum{0};
    threadpool::parallel_for(pool, range, [&](auto element) { sum += widen(element); });
    threadpool::parallel_for_chunks(pool, range, [&sum](auto begin, auto end) {
        for (; begin != end; ++begin) sum += static_cast<long>(*begin);
    });
    CHECK(sum == 2 * total);

    const auto is_last = [&](auto element) { return widen(element) == expected.back(); };
    CHECK(threadpool::parallel_find_if(pool, range, is_last) - range.begin() ==
          std::ssize(expected) - 1);
    threadpool::parallel_scan(pool, range, expected.begin(), 0L,
                              [&](long before, auto element) { return before + widen(element); });
    CHECK(expected.back() == total);
}

}  // namespace

TEST_CASE("the loops take a span, and a sentinel") {
    ThreadPool<> pool("W{}", 2);
    std::array<int, 4> numbers{3, 1, 2, 0};
    check_reads(pool, std::span(numbers));
    threadpool::parallel_for(pool, numbers.data(), Terminator(), [](int& number) { ++number; });
    threadpool::parallel_sort(pool, numbers.data(), Terminator());
    CHECK(numbers == std::array{2, 3, 4, 0});
    CHECK(threadpool::parallel_find_if(pool, numbers.data(), Terminator(),
                                       [](int) { return false; }) == &numbers[3]);
}

#ifdef HAS_VIEWS
TEST_CASE("the loops read views that make their elements, or end in a sentinel") {
    namespace views = std::views;
    ThreadPool<> pool("W{}", 2);
    const std::vector<int> numbers = numbers_below(1000);
    check_reads(pool, views::iota(std::int64_t{-5}, std::int64_t{1000}));
    check_reads(pool, views::iota(0) | views::take(1000));
    check_reads(pool,
                numbers | views::transform([](int each) { return 2 * each; }) | views::reverse);
    check_reads(pool,
                numbers | views::drop(3) | views::take_while([](int each) { return each < 900; }));
}

TEST_CASE("the loops write and sort through views") {
    namespace views = std::views;
    ThreadPool<> pool("W{}", 3);
    std::vector<std::pair<int, int>> pairs(5000);
    const auto keys = pairs | views::keys;
    threadpool::parallel_for(pool, keys, [](int& key) { key = 1; });
    threadpool::parallel_scan(pool, keys, keys.begin(), 0, std::plus<>());
    threadpool::parallel_sort(pool, keys | views::reverse);
    CHECK((pairs.front().first == 5000 && pairs.back().first == 1));
    threadpool::parallel_stable_sort(pool, std::counted_iterator(keys.begin(), 4000),
                                     std::default_sentinel);
    CHECK((pairs.front().first == 1001 && pairs[3999].first == 5000));

    std::vector<bool> bits(5000);
    threadpool::parallel_for(pool, bits | views::drop(1) | views::reverse,
                             [](auto bit) { bit = true; });
    CHECK(std::count(bits.begin(), bits.end(), true) == 4999);
}
#endif
