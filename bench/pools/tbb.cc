// oneTBB. A task uses task_group::run, and an outside thread task_arena::enqueue, in an arena with
// no slot kept for it. A producer that joins the arena to call run() is no faster.
#include <oneapi/tbb/concurrent_queue.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_invoke.h>
#include <oneapi/tbb/parallel_sort.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include "../fork_join.hh"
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

private:
    tbb::global_control limit_;
    tbb::task_arena tasks_;
    tbb::task_arena loops_;  // The caller takes one of its slots.
    tbb::task_group group_;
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
    return bench::run<Pool>(argc, argv, forks, bench::loop_workloads<Pool>(),
                            bench::queue_workloads<Queue, Pool>());
}
