// This library, as a fixed pool. With BENCH_SLEEP it is Waiting::sleep. BENCH_INTERNALS adds the
// rows that another revision may be unable to build.
#include "threadpool.hh"

#include "../fork_join.hh"
#include "../later.hh"
#include "../queues.hh"
#include "data_calls.hh"
#include "manual.hh"
#include "sharing.hh"
#include "stopping.hh"
#include "tenants.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "ways.hh"

#ifdef BENCH_INTERNALS
#include "counting.hh"
#include "engines.hh"
#endif

namespace {

struct Pool : ThreadPool<> {
#ifdef BENCH_SLEEP
    explicit Pool(std::size_t workers) : ThreadPool("W{}", sleeping(workers)) {}

    static threadpool::Options sleeping(std::size_t workers) {
        threadpool::Options options{workers};
        options.waiting = threadpool::Waiting::sleep;
        return options;
    }
#else
    explicit Pool(std::size_t workers) : ThreadPool("W{}", workers) {}
#endif

    template <typename Task>
    void post(Task task) {
        enqueue(std::move(task));
    }
    template <typename Task>
    void post(int priority, Task task) {
        enqueue(threadpool::Priority{priority}, std::move(task));
    }
    template <typename Body>
    void parallel_for(std::size_t count, Body body) {
        threadpool::parallel_for(*this, std::size_t{0}, count, body);
    }
    template <typename Body>
    void nested_for(std::size_t count, Body body) {
        parallel_for(count, body);
    }
    template <typename Task>
    void enter(Task task) {
        async(task).get();
    }
    template <typename First, typename Second>
    void in_group(First first, Second second) {
        threadpool::TaskGroup group(*this);
        group.run(first);
        second();
        group.wait();
    }
    auto strand() {
        return [serial = threadpool::strand(*this)](auto task) { serial.enqueue(task); };
    }
    template <typename First, typename Second>
    void invoke(First first, Second second) {
        threadpool::parallel_invoke(*this, first, second);
    }
    void sort(std::vector<std::uint32_t>& numbers) {
        threadpool::parallel_sort(*this, numbers.begin(), numbers.end());
    }
    template <typename Task>
    auto spawn(Task task) {
        return threadpool::spawn(*this, task);
    }
    template <typename Task>
    auto then(threadpool::Future<int> future, Task task) {
        return future.then(*this, task);
    }
    template <typename Task>
    threadpool::Timer at(bench::Clock::time_point time, Task task) {
        return timers.at(*this, time, task);
    }
    static void drain() {}

    threadpool::Timers timers;
};

void bulk(Pool& pool, bench::Shape shape) {
    const auto task = [] { bench::Tally::add(); };
    const std::vector tasks(100, task);
    bench::report("cost", bench::throughput(shape, 1'000'000, [&](std::uint64_t i) {
                      if (i % tasks.size() == 0) pool.enqueue_bulk(tasks.begin(), tasks.size());
                  }));
}

// As Xapiand submits them: to a pool of shared_ptrs, with no lambda round them.
void shared_jobs(Pool& /*pool*/, bench::Shape shape) {
    ThreadPool<std::shared_ptr<bench::Job>> jobs("J{}", shape.workers);
    bench::shared_jobs_with(shape, [&jobs](const auto& job) { jobs.enqueue(job); });
}

// A million tasks are queued on a paused pool, which then drains them.
void backlog(Pool& pool, bench::Shape /*shape*/) {
    constexpr std::uint64_t count = 1'000'000;
    pool.pause();
    const double filling = bench::nanoseconds_each(count, [&pool] {
        for (std::uint64_t i = 0; i < count; ++i) pool.post([] { bench::Tally::add(); });
    });
    const double draining = bench::nanoseconds_each(count, [&pool] {
        pool.resume();
        bench::Tally::await(count);
    });
    bench::report("cost", filling + draining);
    bench::report("of which filling", filling);
}

// Context switches for each task, while producers wait for room in a queue of 4.
void bounded(Pool& /*pool*/, bench::Shape shape) {
    constexpr std::uint64_t count = 1024;
    threadpool::Options options{shape.workers};
    options.max_queued = 4;
    ThreadPool<> pool("B{}", options);
    const double before = bench::context_switches(RUSAGE_SELF);
    bench::on_threads(shape.producers, [&] {
        for (std::uint64_t i = 0; i < count / shape.producers; ++i) {
            pool.enqueue([] { bench::work(180'000); });
        }
    });
    pool.wait();
    bench::report("cost", (bench::context_switches(RUSAGE_SELF) - before) / count);
}

// Reading, and then destroying, each of many Counters that have a pool each.
template <std::size_t count>
void tenants(Pool& /*pool*/, bench::Shape /*shape*/) {
    std::vector<std::unique_ptr<threadpool::Counters>> counters(count);
    std::vector<std::unique_ptr<ThreadPool<>>> pools;
    threadpool::Options options{1};
    for (auto& tenant : counters) {
        tenant = std::make_unique<threadpool::Counters>();
        options.parent = tenant.get();
        pools.push_back(std::make_unique<ThreadPool<>>("T{}", options));
    }
    bench::report("cost", bench::nanoseconds_each(count, [&counters] {
                      for (const auto& tenant : counters) tenant->stats();
                      counters.clear();
                  }));
}

template <bool stacks>
void watched(Pool& pool, bench::Shape shape) {
    const threadpool::Label label("request");
    const threadpool::Inspector inspector(pool, {stacks});
    bench::report("cost", bench::throughput(shape, stacks ? 200'000 : 1'000'000, [&pool](auto) {
                      pool.post([] { bench::Tally::add(); });
                  }));
}

void once_watched(Pool& pool, bench::Shape shape) {
    const threadpool::Label label("request");
    static_cast<void>(threadpool::Inspector(pool));
    bench::empty_tasks(pool, shape);
}

}  // namespace

int main(int argc, char** argv) {
    bench::Workloads<Pool> own{{"bulk", bulk},
                               {"shared_jobs", shared_jobs},
                               {"bounded", bounded},
                               {"backlog", backlog},
                               {"group_forks", bench::group_forks<Pool>},
                               {"few_tenants", tenants<600>},
                               {"many_tenants", tenants<6000>}};
#ifdef BENCH_INTERNALS
    own.merge(bench::counting_workloads<Pool>());
    own.merge(bench::engine_workloads<Pool>());
    own.merge(bench::bulk_queue_workloads<BlockingConcurrentQueue, Pool>());
#endif
    own.merge(bench::sharing_workloads<Pool>());
    own.merge(bench::way_workloads<Pool>());
    own.merge(bench::timer_workloads<Pool>());
    own.insert({{"future_chains", bench::future_chains<Pool>},
                {"watched", watched<false>},
                {"watched_with_stacks", watched<true>},
                {"once_watched", once_watched},
                {"strand", bench::strand<Pool>},
                {"invoke_forks", bench::invoke_forks<Pool>},
                {"sort", bench::sort<Pool>}});
    own.merge(bench::stopping_workloads<Pool>());
    own.merge(bench::tenant_workloads<Pool>());
    own.merge(bench::manual_workloads<Pool>());
    using DataPool = bench::DataCalls<Pool>;
    auto data = bench::data_workloads<DataPool>();
    data.merge(bench::graph_workloads<DataPool>());
    if (argc > 1 && data.count(argv[1]) != 0) return bench::run_one_of(argc, argv, data);
    return bench::run<Pool>(argc, argv, own, bench::priority_workloads<Pool>(),
                            bench::loop_workloads<Pool>(),
                            bench::queue_workloads<BlockingConcurrentQueue, Pool>());
}
