// folly's CPUThreadPoolExecutor, with its default queue and its own futures.
#include <folly/Singleton.h>
#include <folly/executors/CPUThreadPoolExecutor.h>
#include <folly/executors/thread_factory/PriorityThreadFactory.h>
#include <folly/futures/Future.h>

#include "../later.hh"
#include "../queries.hh"

namespace {

struct Pool : folly::CPUThreadPoolExecutor {
    using CPUThreadPoolExecutor::CPUThreadPoolExecutor;

    template <typename Task>
    void post(Task task) {
        add(std::move(task));
    }
    template <typename Task>
    auto async(Task task) {
        return folly::via(this, std::move(task));
    }
    template <typename Task>
    auto spawn(Task task) {
        return async(task);
    }
    template <typename Task>
    static auto then(folly::Future<int> future, Task task) {
        return std::move(future).thenValue(task);
    }
    static int beat_timeout(int value) {
        folly::Promise<int> promise;
        auto timed = promise.getSemiFuture().within(std::chrono::hours(1));
        promise.setValue(value);
        return std::move(timed).get();
    }
};

struct ByPriority : bench::RunsStraightThrough {
    explicit ByPriority(std::size_t workers) : pool(workers, std::int8_t{2}) {}

    template <typename Task>
    void post_query(Task task) {
        pool.addWithPriority(task, folly::Executor::HI_PRI);
    }
    template <typename Task>
    void post_long(Task task) {
        pool.addWithPriority(task, folly::Executor::LO_PRI);
    }

    folly::CPUThreadPoolExecutor pool;
};

struct AtNice19 : ByPriority {
    explicit AtNice19(std::size_t workers)
        : ByPriority(workers),
          second(workers, std::make_shared<folly::PriorityThreadFactory>(
                              std::make_shared<folly::NamedThreadFactory>("nice"), 19)) {}

    template <typename Task>
    void post_long(Task task) {
        second.add(task);
    }

    folly::CPUThreadPoolExecutor second;
};

}  // namespace

int main(int argc, char** argv) {
    folly::SingletonVault::singleton()->registrationComplete();  // The timekeeper is one.
    return bench::run<Pool>(
        argc, argv,
        bench::Workloads<Pool>{
            {"future_chains", bench::future_chains<Pool>},
            {"queries_priority", bench::queries_beside_long_tasks<ByPriority, Pool>},
            {"queries_background", bench::queries_beside_long_tasks<AtNice19, Pool>},
            {"beaten_timeouts", bench::beaten_timeouts<Pool>}});
}
