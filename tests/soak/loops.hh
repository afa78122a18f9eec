// Parallel calls, which check their own results.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/random.hh"
#include "threadpool/parallel.hh"

namespace soak {

inline void require(bool condition, const char* claim) {
    if (!condition) throw std::logic_error(std::string("it is false that ") + claim);
}

inline int fibonacci(const threadpool::Executor& where, int n) {
    if (n < 2) return n;
    int one = 0;
    int other = 0;
    threadpool::parallel_invoke(
        where, [&] { one = fibonacci(where, n - 1); }, [&] { other = fibonacci(where, n - 2); });
    return one + other;
}

// Throws std::runtime_error if a limit refuses it.
inline void run_loops(Random& random, const threadpool::Executor& where) {
    const auto count = static_cast<int>(random.below(100));
    const int sum = threadpool::parallel_reduce(
        where, 0, count, 0, [](int i) { return i; }, std::plus<>());
    require(sum == count * (count - 1) / 2, "a reduction visits each position once");

    std::array<int, 50> visits{};
    threadpool::parallel_for(where, visits.begin(), visits.end(), [](int& visit) { ++visit; });
    require(std::count(visits.begin(), visits.end(), 1) == 50, "a loop visits each item once");
    require(fibonacci(where, 7) == 13, "parallel_invoke makes both calls");

    std::vector<std::size_t> numbers(random.one_in(16) ? 5000 : 0);
    for (std::size_t& number : numbers) number = random.below(1000);
    threadpool::parallel_sort(where, numbers.begin(), numbers.end());
    require(std::is_sorted(numbers.begin(), numbers.end()), "a sort sorts");
}

}  // namespace soak
