// What tests on a ManualPool cost.
#pragma once

#include "../workloads.hh"
#include "threadpool/task.hh"
#include "threadpool/testing.hh"

namespace bench {

// It is in milliseconds.
template <typename Pool>
void manual_day(Pool& /*pool*/, Shape /*shape*/) {
    threadpool::ManualPool pool;
    threadpool::Timers timers(pool);
    timers.every(pool, 1s, [] {});
    report("cost", nanoseconds_each(1'000'000, [&pool] {
               require(pool.advance(24h) == 86'400, "a beat was missed");
           }));
}

// The time for a whole test, with its pool: four tries with back-off, and then a timeout.
template <typename Pool>
void manual_retries(Pool& /*pool*/, Shape /*shape*/) {
    const auto test = [] {
        threadpool::ManualPool pool;
        threadpool::Timers timers(pool);
        int tries = 0;
        const auto retry = [&]() -> threadpool::Task<> {
            for (auto pause = 100ms;; pause *= 2) ++tries, co_await timers.sleep(pool, pause);
        };
        timers.timeout(spawn(pool, retry()), 1s).wait();
        pool.wait();  // The Task unwinds.
        require(tries == 4, "wrong number of tries");
    };
    std::vector<double> times(1001);
    for (double& time : times) time = nanoseconds_each(1, test);
    report("cost", quantile(times, 0.5));
}

template <typename Pool>
Workloads<Pool> manual_workloads() {
    return {{"manual_day", manual_day<Pool>}, {"manual_retries", manual_retries<Pool>}};
}

}  // namespace bench
