// oneTBB. A task uses task_group::run, and an outside thread task_arena::enqueue, in an arena with
// no slot kept for it. A producer that joins the arena to call run() is no faster. Its stable sort
// and its search are those of the standard library, which is built on it.
#include <oneapi/tbb/concurrent_queue.h>
#include <oneapi/tbb/enumerable_thread_specific.h>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_invoke.h>
#include <oneapi/tbb/parallel_pipeline.h>
#include <oneapi/tbb/parallel_scan.h>
#include <oneapi/tbb/parallel_sort.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <deque>
#include <execution>

#include "../data.hh"
#include "../fork_join.hh"
#include "../queries.hh"
#include "../queues.hh"
#include "post_packaged.hh"

namespace {

class Pool {
public:
    explicit Pool(std::size_t workers)
        : limit_(tbb::global_control::max_allowed_parallelism, workers + 1),
          tasks_(static_cast<int>(workers), 0),
          loops_(static_cast<int>(workers)) {}
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool() {
        tasks_.execute([this] { group_.wait(); });
    }

    template <typename Task>
    void post(Task task) {
        if (tbb::this_task_arena::current_thread_index() >= 0) {
            group_.run(std::move(task));
        } else {
            tasks_.enqueue(std::move(task));
        }
    }
    template <typename Task>
    auto async(Task task) {
        return post_packaged(*this, std::move(task));
    }
    template <typename Body>
    void parallel_for(std::size_t count, Body body) {
        enter([&] { nested_for(count, body); });
    }
    template <typename Body>
    static void nested_for(std::size_t count, Body body) {
        tbb::parallel_for(std::size_t{0}, count, body);
    }
    template <typename Task>
    void enter(Task task) {
        loops_.execute(task);
    }
    template <typename First, typename Second>
    static void in_group(First first, Second second) {
        tbb::task_group group;
        group.run(first);
        second();
        group.wait();
    }
    template <typename First, typename Second>
    static void invoke(First first, Second second) {
        tbb::parallel_invoke(first, second);
    }
    void sort(std::vector<std::uint32_t>& numbers) {
        enter([&numbers] { tbb::parallel_sort(numbers); });
    }

    bench::Counts histogram(const std::vector<std::uint8_t>& bytes) {
        tbb::enumerable_thread_specific<bench::Counts> parts;
        for_chunks(bytes.size(), [&](std::size_t begin, std::size_t end) {
            bench::count_bytes(bytes.data() + begin, bytes.data() + end, parts.local().data());
        });
        bench::Counts total{};
        for (const bench::Counts& part : parts) total += part;
        return total;
    }
    template <typename Body>
    void for_chunks(std::size_t count, Body body) {
        enter([&] {
            tbb::parallel_for(Range(0, count),
                              [&body](const Range& part) { body(part.begin(), part.end()); });
        });
    }
    template <typename Source, typename Change, typename Sink>
    void pipeline(std::size_t in_flight, Source source, Change change, Sink sink) {
        const auto read = [&source](tbb::flow_control& control) {
            const auto item = source();
            if (!item) control.stop();
            return item.value_or(0);
        };
        using tbb::filter_mode;
        enter([&] {
            tbb::parallel_pipeline(
                in_flight,
                tbb::make_filter<void, std::uint64_t>(filter_mode::serial_in_order, read) &
                    tbb::make_filter<std::uint64_t, std::uint64_t>(filter_mode::parallel, change) &
                    tbb::make_filter<std::uint64_t, void>(filter_mode::serial_in_order, sink));
        });
    }

    struct Graph {
        tbb::flow::graph flow;
        std::deque<tbb::flow::continue_node<tbb::flow::continue_msg>> nodes;
        std::vector<std::size_t> roots;
    };
    template <typename Task>
    auto build_graph(const bench::Predecessors& shape, Task task) {
        auto graph = loops_.execute([] { return std::make_unique<Graph>(); });
        for (std::size_t node = 0; node < shape.size(); ++node) {
            auto& added = graph->nodes.emplace_back(
                graph->flow, [task](const tbb::flow::continue_msg&) { task(); });
            for (const std::size_t before : shape[node]) make_edge(graph->nodes[before], added);
            if (shape[node].empty()) graph->roots.push_back(node);
        }
        return graph;
    }
    static void run_graph(Graph& graph) {
        for (const std::size_t root : graph.roots) graph.nodes[root].try_put({});
        graph.flow.wait_for_all();
    }

    void scan(const std::vector<std::uint64_t>& numbers, std::vector<std::uint64_t>& sums) {
        const auto pass = [&](const Range& part, std::uint64_t sum, bool is_final) {
            for (std::size_t i = part.begin(), end = part.end(); i != end; ++i) {
                sum += numbers[i];
                if (is_final) sums[i] = sum;
            }
            return sum;
        };
        enter([&] {
            tbb::parallel_scan(Range(0, numbers.size()), std::uint64_t{0}, pass, std::plus<>());
        });
    }
    void stable_sort(std::vector<std::uint32_t>& numbers) {
        enter(
            [&numbers] { std::stable_sort(std::execution::par, numbers.begin(), numbers.end()); });
    }
    template <typename Predicate>
    auto find_if(const std::vector<std::uint32_t>& numbers, Predicate predicate) {
        return loops_.execute([&] {
            return std::find_if(std::execution::par, numbers.begin(), numbers.end(), predicate);
        });
    }

private:
    using Range = tbb::blocked_range<std::size_t>;

    tbb::global_control limit_;
    tbb::task_arena tasks_;
    tbb::task_arena loops_;  // The caller takes one of its slots.
    tbb::task_group group_;
};

// Its arenas share the workers that Pool's limit allows.
struct ByPriority : bench::RunsStraightThrough {
    using Priority = tbb::task_arena::priority;

    explicit ByPriority(std::size_t workers)
        : queries(static_cast<int>(workers), 0, Priority::high),
          long_tasks(static_cast<int>(workers), 0, Priority::low) {}

    template <typename Task>
    void post_query(Task task) {
        queries.enqueue(task);
    }
    template <typename Task>
    void post_long(Task task) {
        long_tasks.enqueue(task);
    }

    tbb::task_arena queries;
    tbb::task_arena long_tasks;
};

struct AsLoop : ByPriority {
    using ByPriority::ByPriority;

    template <typename Slice>
    static void run_long(int count, Slice slice) {
        tbb::parallel_for(0, count, [&slice](int /*index*/) { slice(); });
    }
};

template <typename T>
struct Queue : tbb::concurrent_bounded_queue<T> {
    void enqueue(const T& item) { this->push(item); }
    void wait_dequeue(T& item) { this->pop(item); }
};

}  // namespace

int main(int argc, char** argv) {
    const bench::Workloads<Pool> forks{{"group_forks", bench::group_forks<Pool>},
                                       {"invoke_forks", bench::invoke_forks<Pool>},
                                       {"sort", bench::sort<Pool>}};
    const bench::Workloads<Pool> queries{
        {"queries_priority", bench::queries_beside_long_tasks<ByPriority, Pool>},
        {"queries_loop", bench::queries_beside_long_tasks<AsLoop, Pool>}};
    return bench::run<Pool>(argc, argv, forks, queries, bench::loop_workloads<Pool>(),
                            bench::queue_workloads<Queue, Pool>(), bench::data_workloads<Pool>(),
                            bench::graph_workloads<Pool>());
}
