// Taskflow, which steals work and keeps no order.
#include <taskflow/algorithm/for_each.hpp>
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
};

}  // namespace

int main(int argc, char** argv) {
    return manycore::run<Pool>(argc, argv, manycore::fork_workloads<Pool>());
}
