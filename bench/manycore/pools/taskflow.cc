// Taskflow, which steals work and keeps no order.
#include <taskflow/algorithm/for_each.hpp>
#include <taskflow/algorithm/pipeline.hpp>
#include <taskflow/taskflow.hpp>

#include "../workloads.hh"

namespace {

struct Pool : tf::Executor {
    using Executor::Executor;

    template <typename Task>
    void post(Task task) {
        silent_async(std::move(task));
    }
    template <typename Task>
    void both(Task first, Task second) {
        tf::TaskGroup group = task_group();
        group.silent_async(std::move(first));
        second();
        group.corun();
    }
    template <typename Body>
    void each(int count, Body body) {
        tf::Taskflow flow;
        flow.for_each_index(0, count, 1, body);
        run(flow).wait();
    }
    template <typename Task>
    static auto wavefront(std::size_t side, Task task) {
        auto graph = std::make_unique<tf::Taskflow>();
        std::vector<tf::Task> nodes(side * side);
        for (std::size_t node = 0; node < nodes.size(); ++node) {
            nodes[node] = graph->emplace(task);
            if (node % side != 0) nodes[node - 1].precede(nodes[node]);
            if (node >= side) nodes[node - side].precede(nodes[node]);
        }
        return graph;
    }
    void run_graph(tf::Taskflow& flow) { run(flow).wait(); }
    template <typename Change, typename Sink>
    void pipeline(std::size_t in_flight, int count, Change change, Sink sink) {
        const auto item = [](tf::Pipeflow& at) { return static_cast<int>(at.token()); };
        tf::Pipeline stages(
            in_flight,
            tf::Pipe{tf::PipeType::SERIAL,
                     [&](tf::Pipeflow& at) { item(at) == count ? at.stop() : void(); }},
            tf::Pipe{tf::PipeType::PARALLEL, [&](tf::Pipeflow& at) { change(item(at)); }},
            tf::Pipe{tf::PipeType::SERIAL, [&](tf::Pipeflow& /*at*/) { sink(); }});
        tf::Taskflow flow;
        flow.composed_of(stages);
        run(flow).wait();
    }
};

}  // namespace

int main(int argc, char** argv) {
    return manycore::run<Pool>(argc, argv, manycore::fork_workloads<Pool>(),
                               manycore::data_workloads<Pool>());
}
