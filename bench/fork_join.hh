// Workloads for pools that fork and join. A pool runs those whose calls it has.
#pragma once

#include <numeric>
#include <random>

#include "workloads.hh"

namespace bench {

// `both(f, g)` forks f, calls g, and joins.
template <typename Both>
std::uint64_t fibonacci(const Both& both, int n) {
    if (n < 2) return static_cast<std::uint64_t>(n);
    std::uint64_t first = 0;
    std::uint64_t second = 0;
    both([&] { first = fibonacci(both, n - 1); }, [&] { second = fibonacci(both, n - 2); });
    return first + second;
}

// The time for each fork of Fibonacci(32), and the process's peak memory in MB. The recursion runs
// inside `pool.enter`, so that each pool has as many threads as there are CPUs.
template <typename Pool, typename Both>
void forks(Pool& pool, Both both) {
    constexpr std::uint64_t fork_count = 3'524'577;
    pool.enter([&both] { fibonacci(both, 22); });
    report("cost", nanoseconds_each(fork_count, [&] {
               pool.enter([&both] { require(fibonacci(both, 32) == 2'178'309, "wrong answer"); });
           }));
    report("peak MB", peak_resident_bytes() / 1e6);
}

template <typename Pool>
void group_forks(Pool& pool, Shape /*shape*/) {
    forks(pool, [&pool](auto first, auto second) { pool.in_group(first, second); });
}

template <typename Pool>
void invoke_forks(Pool& pool, Shape /*shape*/) {
    forks(pool, [&pool](auto first, auto second) { pool.invoke(second, first); });
}

// The time for each of ten million random integers.
template <typename Pool>
void sort(Pool& pool, Shape /*shape*/) {
    std::vector<std::uint32_t> numbers(10'000'000);
    std::generate(numbers.begin(), numbers.end(), std::minstd_rand(1));
    report("cost", nanoseconds_each(numbers.size(), [&] { pool.sort(numbers); }));
    require(std::is_sorted(numbers.begin(), numbers.end()), "not sorted");
}

enum class Load : std::uint8_t { even, skewed, nested };

// A loop that takes about that many microseconds on all the workers. In a skewed one, the first
// sixteenth is five sixths of the work. A nested one is ten loops inside a loop.
template <typename Pool, Load load, std::size_t microseconds>
void loop(Pool& pool, Shape shape) {
    const std::size_t count = 5 * shape.workers * microseconds;
    std::vector<std::uint16_t> visits(count);
    const auto body = [&visits, count](std::size_t i) {
        work(load != Load::skewed ? 180 : (i < count / 16 ? 2430 : 30));
        ++visits[i];
    };
    std::vector<double> times(200'000 / microseconds);
    for (double& time : times) {
        time = nanoseconds_each(1, [&] {
            if (load != Load::nested) return pool.parallel_for(count, body);
            pool.parallel_for(10, [&](std::size_t outer) {
                pool.nested_for(count / 10, [&](std::size_t i) { body(outer * count / 10 + i); });
            });
        });
    }
    for (const std::size_t seen : visits) require(seen == times.size(), "an index was missed");
    report("cost", quantile(times, 0.5));
}

template <typename Pool, std::size_t microseconds>
void add_loops(Workloads<Pool>& workloads) {
    const std::string length = std::to_string(microseconds);
    workloads["loop_even_" + length] = loop<Pool, Load::even, microseconds>;
    workloads["loop_skewed_" + length] = loop<Pool, Load::skewed, microseconds>;
    workloads["loop_nested_" + length] = loop<Pool, Load::nested, microseconds>;
}

template <typename Pool>
Workloads<Pool> loop_workloads() {
    Workloads<Pool> workloads;
    add_loops<Pool, 10>(workloads);
    add_loops<Pool, 100>(workloads);
    add_loops<Pool, 1000>(workloads);
    add_loops<Pool, 10'000>(workloads);
    return workloads;
}

}  // namespace bench
