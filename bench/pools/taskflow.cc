// Taskflow: silent_async, and async where a future is wanted.
#include <taskflow/taskflow.hpp>

#include <taskflow/algorithm/for_each.hpp>
#include <taskflow/algorithm/sort.hpp>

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
};

}  // namespace

int main(int argc, char** argv) {
    const bench::Workloads<Pool> forks{{"group_forks", bench::group_forks<Pool>},
                                       {"sort", bench::sort<Pool>}};
    return bench::run<Pool>(argc, argv, forks, bench::loop_workloads<Pool>());
}
