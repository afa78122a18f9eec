// oneTBB: task_arena::enqueue, in an arena with no slot kept for the producer.
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include "../workloads.hh"

namespace {

class Pool {
public:
    explicit Pool(std::size_t workers)
        : limit_(tbb::global_control::max_allowed_parallelism, workers + 1),
          tasks_(static_cast<int>(workers), 0),
          loops_(static_cast<int>(workers)) {}

    template <typename Task>
    void post(Task task) {
        tasks_.enqueue(std::move(task));
    }
    template <typename Task>
    auto async(Task task) {
        return bench::post_packaged(*this, std::move(task));
    }
    template <typename Body>
    void parallel_for(std::size_t count, Body body) {
        loops_.execute([&] { tbb::parallel_for(std::size_t{0}, count, body); });
    }

private:
    tbb::global_control limit_;
    tbb::task_arena tasks_;
    tbb::task_arena loops_;  // The caller takes one of its slots.
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<Pool>(argc, argv, bench::loop_workloads<Pool>());
}
