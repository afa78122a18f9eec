// Taskflow: silent_async, and async where a future is wanted. It has no stable sort.
#include <taskflow/taskflow.hpp>

#include <taskflow/algorithm/find.hpp>
#include <taskflow/algorithm/for_each.hpp>
#include <taskflow/algorithm/pipeline.hpp>
#include <taskflow/algorithm/scan.hpp>
#include <taskflow/algorithm/sort.hpp>

#include "../data.hh"
#include "../fork_join.hh"

namespace {

struct Pool : tf::Executor {
    using Executor::Executor;

    template <typename Task>
    void post(Task task) {
        silent_async(std::move(task));
    }
    template <typename Body>
    void parallel_for(std::size_t count, Body body) {
        tf::Taskflow flow;
        flow.for_each_index(std::size_t{0}, count, std::size_t{1}, body);
        run(flow).wait();
    }
    template <typename Body>
    void nested_for(std::size_t count, Body body) {
        tf::Taskflow flow;
        flow.for_each_index(std::size_t{0}, count, std::size_t{1}, body);
        corun(flow);
    }
    template <typename Task>
    void enter(Task task) {
        async(task).get();
    }
    template <typename First, typename Second>
    void in_group(First first, Second second) {
        tf::TaskGroup group = task_group();
        group.silent_async(first);
        second();
        group.corun();
    }
    void sort(std::vector<std::uint32_t>& numbers) {
        tf::Taskflow flow;
        flow.sort(numbers.begin(), numbers.end());
        run(flow).wait();
    }

    bench::Counts histogram(const std::vector<std::uint8_t>& bytes) {
        std::vector<bench::Counts> parts(num_workers());
        for_chunks(bytes.size(), [&](std::size_t begin, std::size_t end) {
            bench::count_bytes(bytes.data() + begin, bytes.data() + end,
                               parts[static_cast<std::size_t>(this_worker_id())].data());
        });
        bench::Counts total{};
        for (const bench::Counts& part : parts) total += part;
        return total;
    }
    template <typename Body>
    void for_chunks(std::size_t count, Body body) {
        using Range = tf::IndexRange<std::size_t>;
        tf::Taskflow flow;
        flow.for_each_by_index(Range(0, count, 1),
                               [&body](const Range& part) { body(part.begin(), part.end()); });
        run(flow).wait();
    }
    template <typename Source, typename Change, typename Sink>
    void pipeline(std::size_t in_flight, Source source, Change change, Sink sink) {
        struct alignas(128) Line {
            std::uint64_t item;
        };
        std::vector<Line> lines(in_flight);
        auto read = [&](tf::Pipeflow& at) {
            const auto item = source();
            item ? void(lines[at.line()].item = *item) : at.stop();
        };
        tf::Pipeline stages(
            in_flight, tf::Pipe{tf::PipeType::SERIAL, std::move(read)},
            tf::Pipe{
                tf::PipeType::PARALLEL,
                [&](tf::Pipeflow& at) { lines[at.line()].item = change(lines[at.line()].item); }},
            tf::Pipe{tf::PipeType::SERIAL, [&](tf::Pipeflow& at) { sink(lines[at.line()].item); }});
        tf::Taskflow flow;
        flow.composed_of(stages);
        run(flow).wait();
    }
    template <typename Task>
    static auto build_graph(const bench::Predecessors& shape, Task task) {
        auto flow = std::make_unique<tf::Taskflow>();
        std::vector<tf::Task> nodes(shape.size());
        for (std::size_t node = 0; node < shape.size(); ++node) {
            nodes[node] = flow->emplace(task);
            for (const std::size_t before : shape[node]) nodes[before].precede(nodes[node]);
        }
        return flow;
    }
    void run_graph(tf::Taskflow& flow) { run(flow).wait(); }
    void scan(const std::vector<std::uint64_t>& numbers, std::vector<std::uint64_t>& sums) {
        tf::Taskflow flow;
        flow.inclusive_scan(numbers.begin(), numbers.end(), sums.begin(), std::plus<>());
        run(flow).wait();
    }
    template <typename Predicate>
    auto find_if(const std::vector<std::uint32_t>& numbers, Predicate predicate) {
        auto found = numbers.end();
        tf::Taskflow flow;
        flow.find_if(numbers.begin(), numbers.end(), found, predicate);
        run(flow).wait();
        return found;
    }
};

}  // namespace

int main(int argc, char** argv) {
    const bench::Workloads<Pool> forks{{"group_forks", bench::group_forks<Pool>},
                                       {"sort", bench::sort<Pool>}};
    return bench::run<Pool>(argc, argv, forks, bench::loop_workloads<Pool>(),
                            bench::data_workloads<Pool>(), bench::graph_workloads<Pool>());
}
