// oneTBB. A task uses task_group::run, and an outside thread task_arena::enqueue, in an arena with
// no slot kept for it. A producer that joins the arena to call run() is no faster.
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include "../workloads.hh"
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
        loops_.execute([&] { tbb::parallel_for(std::size_t{0}, count, body); });
    }

private:
    tbb::global_control limit_;
    tbb::task_arena tasks_;
    tbb::task_arena loops_;  // The caller takes one of its slots.
    tbb::task_group group_;
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<Pool>(argc, argv, bench::loop_workloads<Pool>());
}
