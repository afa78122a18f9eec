// The ways in which this library keeps long tasks from delaying queries.
#pragma once

#include "../queries.hh"
#include "threadpool/parallel.hh"
#include "threadpool/workload.hh"

namespace bench {

struct ByPriority : RunsStraightThrough {
    explicit ByPriority(std::size_t workers) : pool("Q{}", threadpool::Options{workers}) {}

    template <typename Task>
    void post_query(Task task) {
        queries.enqueue(task);
    }
    template <typename Task>
    void post_long(Task task) {
        long_tasks.enqueue(task);
    }

    ThreadPool<> pool;
    threadpool::Executor queries = pool.executor();
    threadpool::Executor long_tasks = pool.executor().with(threadpool::Priority{1});
};

struct InBackground : ByPriority {
    explicit InBackground(std::size_t workers)
        : ByPriority(workers), background("B{}", options_for(workers)) {
        long_tasks = background.executor();
    }

    static threadpool::Options options_for(std::size_t workers) {
        threadpool::Options options{workers};
        options.background = true;
        return options;
    }

    ThreadPool<> background;
};

struct Yielding : ByPriority {
    using ByPriority::ByPriority;

    template <typename Slice>
    static void run_long(int count, Slice slice) {
        for (int i = 0; i < count; ++i) {
            slice();
            threadpool::yield();
        }
    }
};

struct YieldingByWeight : Yielding {
    explicit YieldingByWeight(std::size_t workers) : Yielding(workers) {
        queries = threadpool::Workload(pool, {100});
        long_tasks = threadpool::Workload(pool, {1});
    }
};

struct AsLoop : ByPriority {
    using ByPriority::ByPriority;

    template <typename Slice>
    void run_long(int count, Slice slice) {
        threadpool::parallel_for(long_tasks, 0, count, [&slice](int /*index*/) { slice(); });
    }
};

template <typename Pool>
Workloads<Pool> engine_workloads() {
    return {{"queries_priority", queries_beside_long_tasks<ByPriority, Pool>},
            {"queries_background", queries_beside_long_tasks<InBackground, Pool>},
            {"queries_yield", queries_beside_long_tasks<Yielding, Pool>},
            {"queries_weight", queries_beside_long_tasks<YieldingByWeight, Pool>},
            {"queries_loop", queries_beside_long_tasks<AsLoop, Pool>}};
}

}  // namespace bench
