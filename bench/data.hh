// Workloads over data: chunked loops, pipelines, graphs and algorithms. Every pool calls the same
// compiled kernels, and runs the workloads whose calls it has.
#pragma once

#include <numeric>
#include <optional>
#include <random>

#include "workloads.hh"

namespace bench {

struct alignas(128) Counts : std::array<std::uint64_t, 256> {};

[[gnu::noinline]] inline void count_bytes(const std::uint8_t* begin, const std::uint8_t* end,
                                          std::uint64_t* counts) {
    for (; begin != end; ++begin) ++counts[*begin];
}

inline Counts& operator+=(Counts& sum, const Counts& more) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += more[i];
    return sum;
}

// It goes in blocks of a fixed length, which every compiler turns into vector code at -O2.
[[gnu::noinline]] inline void saxpy_part(const float* __restrict x, float* __restrict y,
                                         std::size_t count) {
    for (; count >= 16; count -= 16, x += 16, y += 16) {
        for (std::size_t i = 0; i < 16; ++i) y[i] += 2 * x[i];
    }
    for (std::size_t i = 0; i < count; ++i) y[i] += 2 * x[i];
}

template <typename Action>
double median_nanoseconds_each(std::size_t runs, std::uint64_t count, Action action) {
    std::vector<double> times(runs);
    for (double& time : times) time = nanoseconds_each(count, action);
    return quantile(times, 0.5);
}

template <typename Number>
std::vector<Number> random_numbers(std::size_t count) {
    std::vector<Number> numbers(count);
    std::generate(numbers.begin(), numbers.end(), [random = std::minstd_rand(1)]() mutable {
        return static_cast<Number>(random() / 8);
    });
    return numbers;
}

// The time for each thousand of 16 million bytes.
template <typename Pool>
void histogram(Pool& pool, Shape /*shape*/) {
    const auto bytes = random_numbers<std::uint8_t>(16'000'000);
    Counts expected{};
    count_bytes(bytes.data(), bytes.data() + bytes.size(), expected.data());
    report("cost", median_nanoseconds_each(31, bytes.size() / 1000, [&] {
               require(pool.histogram(bytes) == expected, "wrong counts");
           }));
}

// The time for one of many loops.
template <typename Pool, std::size_t count>
void saxpy(Pool& pool, Shape /*shape*/) {
    const std::vector<float> x(count, 1);
    std::vector<float> y(count);
    const std::size_t runs = 500'000'000 / std::max<std::size_t>(count, 20'000);
    report("cost", median_nanoseconds_each(runs, 1, [&] {
               pool.for_chunks(count, [&](std::size_t begin, std::size_t end) {
                   saxpy_part(x.data() + begin, y.data() + begin, end - begin);
               });
           }));
    for (const float each : y) require(each == static_cast<float>(2 * runs), "an index was missed");
}

// The time for each item of about 1 µs, between a reader and a writer that may each sleep.
template <typename Pool, std::uint64_t count, int milliseconds>
void pipeline(Pool& pool, Shape shape) {
    alignas(128) std::uint64_t read = 0;
    alignas(128) std::uint64_t written = 0;
    const auto wait = [] {
        if (milliseconds != 0) std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    };
    const auto source = [&] {
        return read < count ? (wait(), std::optional(read++)) : std::nullopt;
    };
    const auto change = [](std::uint64_t item) { return work(600), item; };
    const auto sink = [&](std::uint64_t item) {
        wait(), require(item == written++, "out of order");
    };
    report("cost", nanoseconds_each(
                       count, [&] { pool.pipeline(4 * shape.workers, source, change, sink); }));
    require(written == count, "an item was lost");
}

// For each node, the earlier ones that it waits for.
using Predecessors = std::vector<std::vector<std::size_t>>;

inline Predecessors wavefront() {
    constexpr std::size_t side = 128;
    Predecessors graph(side * side);
    for (std::size_t node = 0; node < graph.size(); ++node) {
        if (node % side != 0) graph[node].push_back(node - 1);
        if (node >= side) graph[node].push_back(node - side);
    }
    return graph;
}

// Each node waits for up to three of the thousand before it.
inline Predecessors random_graph() {
    Predecessors graph(16'384);
    std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (std::size_t node = 1; node < graph.size(); ++node) {
        for (int edge = 0; edge < 3; ++edge) {
            if (const std::size_t back = 1 + random() % 1000; back <= node)
                graph[node].push_back(node - back);
        }
    }
    return graph;
}

// The time for each node, to build and destroy a graph or to run it again.
template <typename Pool, Predecessors (*make)(), bool runs>
void graph(Pool& pool, Shape /*shape*/) {
    constexpr std::size_t times = 101;
    const Predecessors shape = make();
    const auto build = [&] { return pool.build_graph(shape, [] { Tally::add(); }); };
    if (!runs) return report("cost", median_nanoseconds_each(times, shape.size(), build));
    const auto built = build();
    report("cost", median_nanoseconds_each(times, shape.size(), [&] { pool.run_graph(*built); }));
    Tally::await(times * shape.size());
}

// These three give the time for each thousand numbers.

template <typename Pool>
void scan(Pool& pool, Shape /*shape*/) {
    const auto numbers = random_numbers<std::uint64_t>(10'000'000);
    std::vector<std::uint64_t> sums(numbers.size());
    report("cost",
           median_nanoseconds_each(15, numbers.size() / 1000, [&] { pool.scan(numbers, sums); }));
    std::adjacent_difference(sums.begin(), sums.end(), sums.begin());
    require(sums == numbers, "wrong sums");
}

template <typename Pool>
void stable_sort(Pool& pool, Shape /*shape*/) {
    auto numbers = random_numbers<std::uint32_t>(4'000'000);
    report("cost", nanoseconds_each(numbers.size() / 1000, [&] { pool.stable_sort(numbers); }));
    require(std::is_sorted(numbers.begin(), numbers.end()), "not sorted");
}

// The first match is halfway, and there are many after it.
template <typename Pool>
void find(Pool& pool, Shape /*shape*/) {
    std::vector<std::uint32_t> numbers(20'000'000);
    std::iota(numbers.begin(), numbers.end(), 0);
    const auto matches = [](std::uint32_t number) { return number >= 10'000'000; };
    report("cost", median_nanoseconds_each(31, 10'000, [&] {
               require(*pool.find_if(numbers, matches) == 10'000'000, "not the first match");
           }));
}

template <typename Pool>
Workloads<Pool> data_workloads() {
    Workloads<Pool> workloads{{"histogram", histogram<Pool>},
                              {"saxpy_100", saxpy<Pool, 100>},
                              {"saxpy_1000", saxpy<Pool, 1000>},
                              {"saxpy_10000", saxpy<Pool, 10'000>},
                              {"saxpy_200000", saxpy<Pool, 200'000>},
                              {"pipeline", pipeline<Pool, 300'000, 0>},
                              {"pipeline_slow_ends", pipeline<Pool, 300, 1>},
                              {"scan", scan<Pool>},
                              {"find", find<Pool>}};
    if constexpr (requires { &Pool::stable_sort; }) workloads["stable_sort"] = stable_sort<Pool>;
    return workloads;
}

template <typename Pool>
Workloads<Pool> graph_workloads() {
    return {{"wavefront_build", graph<Pool, wavefront, false>},
            {"wavefront_run", graph<Pool, wavefront, true>},
            {"random_graph_build", graph<Pool, random_graph, false>},
            {"random_graph_run", graph<Pool, random_graph, true>}};
}

}  // namespace bench
