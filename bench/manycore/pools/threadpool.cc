// This library.
#include "threadpool.hh"

#include "../workloads.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#if __has_include("threadpool/inspector.hh")  // An earlier revision may not.
#include "threadpool/inspector.hh"
#define HAS_INSPECTOR
#endif

namespace {

struct Pool {
    explicit Pool(std::size_t workers) : pool("W{}", workers) {}

    template <typename Task>
    void post(Task task) {
        pool.enqueue(std::move(task));
    }
    template <typename Task>
    void post(int priority, Task task) {
        pool.enqueue(threadpool::Priority{priority}, std::move(task));
    }
    template <typename Task>
    void both(Task first, Task second) {
        threadpool::TaskGroup group(pool);
        group.run(std::move(first));
        second();
        group.wait();
    }
    template <typename Body>
    void each(int count, Body body) {
        threadpool::parallel_for(pool, 0, count, body);
    }

    ThreadPool<> pool;
};

}  // namespace

int main(int argc, char** argv) {
    manycore::Workloads<Pool> own;
#ifdef HAS_INSPECTOR
    own["watched_serve_10us"] = [](Pool& pool) {
        const threadpool::Inspector inspector(pool.pool);
        manycore::serve("watched_serve_10us", 1e4, manycore::plain(pool));
    };
#endif
    return manycore::run<Pool>(argc, argv, own, manycore::priority_workloads<Pool>(),
                               manycore::fork_workloads<Pool>());
}
