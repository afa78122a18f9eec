// Taskflow: silent_async, and async where a future is wanted.
#include <taskflow/taskflow.hpp>

#include "../workloads.hh"

namespace {

struct Pool : tf::Executor {
    using Executor::Executor;

    template <typename Task>
    void post(Task task) {
        silent_async(std::move(task));
    }
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<Pool>(argc, argv);
}
