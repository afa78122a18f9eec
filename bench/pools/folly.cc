// folly's CPUThreadPoolExecutor, with its default queue and its own futures.
#include <folly/Singleton.h>
#include <folly/executors/CPUThreadPoolExecutor.h>
#include <folly/futures/Future.h>

#include "../later.hh"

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

}  // namespace

int main(int argc, char** argv) {
    folly::SingletonVault::singleton()->registrationComplete();  // The timekeeper is one.
    return bench::run<Pool>(
        argc, argv,
        bench::Workloads<Pool>{{"future_chains", bench::future_chains<Pool>},
                               {"beaten_timeouts", bench::beaten_timeouts<Pool>}});
}
