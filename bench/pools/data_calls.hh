// This library's calls for the workloads of data.hh.
#pragma once

#include "../data.hh"
#include "threadpool/graph.hh"
#include "threadpool/parallel.hh"
#include "threadpool/pipeline.hh"

namespace bench {

template <typename Pool>
struct DataCalls : Pool {
    using Pool::Pool;

    const threadpool::Executor where = *this;

    Counts histogram(const std::vector<std::uint8_t>& bytes) const {
        std::vector<Counts> parts(where.max_threads() + 1);
        threadpool::parallel_for_chunks(where, bytes.data(), bytes.data() + bytes.size(),
                                        [&parts](auto begin, auto end, std::size_t slot) {
                                            count_bytes(begin, end, parts[slot].data());
                                        });
        Counts total{};
        for (const Counts& part : parts) total += part;
        return total;
    }
    template <typename Body>
    void for_chunks(std::size_t count, Body body) const {
        threadpool::parallel_for_chunks(where, std::size_t{0}, count, body);
    }
    template <typename Source, typename Change, typename Sink>
    void pipeline(std::size_t in_flight, Source source, Change change, Sink sink) const {
        threadpool::parallel_pipeline(where, in_flight, source, change, threadpool::in_order(sink));
    }
    template <typename Task>
    static auto build_graph(const Predecessors& shape, Task task) {
        auto graph = std::make_unique<threadpool::Graph>();
        std::vector<threadpool::Node> nodes(shape.size());
        for (std::size_t node = 0; node < shape.size(); ++node) {
            nodes[node] = graph->add(task);
            for (const std::size_t before : shape[node]) graph->precede(nodes[before], nodes[node]);
        }
        return graph;
    }
    void run_graph(threadpool::Graph& graph) const { graph.run(where); }
    void scan(const std::vector<std::uint64_t>& numbers, std::vector<std::uint64_t>& sums) const {
        threadpool::parallel_scan(where, numbers, sums.begin(), std::uint64_t{0}, std::plus<>());
    }
    void stable_sort(std::vector<std::uint32_t>& numbers) const {
        threadpool::parallel_stable_sort(where, numbers);
    }
    template <typename Predicate>
    auto find_if(const std::vector<std::uint32_t>& numbers, Predicate predicate) const {
        return threadpool::parallel_find_if(where, numbers, predicate);
    }
};

}  // namespace bench
