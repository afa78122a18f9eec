// Workloads for borrowed threads.
#pragma once

#include <list>

#include "../workloads.hh"
#include "threadpool/shared_threads.hh"

namespace bench {

// Making a pool of four, running four tasks and destroying it.
template <typename Pool>
void pool_for_each_query(Pool& /*pool*/, Shape /*shape*/) {
    constexpr int count = 1000;
    const auto cost_with = [](const auto& how) {
        std::atomic<int> runs{0};
        const double cost = nanoseconds_each(count, [&] {
            for (int query = 0; query < count; ++query) {
                ThreadPool<> pool("Q{}", how);
                for (int i = 0; i < 4; ++i) pool.enqueue([&runs] { ++runs; });
                pool.wait();
            }
        });
        require(runs == 4 * count, "a task was lost");
        return cost;
    };
    threadpool::SharedThreads shared(100);
    threadpool::Options options{4};
    report("own threads, on demand", cost_with(options));
    report("own threads, fixed", cost_with(options.max_threads));
    options.threads_from = &shared;
    cost_with(options);
    const threadpool::Stats warm = shared.stats();
    report("cost", cost_with(options));
    report("threads made", static_cast<double>(shared.stats().since(warm).threads_started));
}

// The wait of a quiet pool's task while another floods the budget, in lengths of the flood's tasks.
template <typename Pool>
void beside_a_flood(Pool& /*pool*/, Shape /*shape*/) {
    constexpr std::size_t budget = 8;
    constexpr std::chrono::milliseconds length{1};
    threadpool::SharedThreads shared(budget);
    threadpool::Options options{budget};
    options.threads_from = &shared;
    std::list<ThreadPool<>> pools;
    for (int i = 0; i < 1000; ++i) pools.emplace_back("T{}", options);
    for (int i = 0; i < 100'000; ++i) {
        pools.front().enqueue([length] { std::this_thread::sleep_for(length); });
    }
    std::vector<double> waits;
    for (auto quiet = std::next(pools.begin()); quiet != pools.end(); ++quiet) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        const auto wait = [since = Clock::now()] { return Nanoseconds(Clock::now() - since); };
        waits.push_back(quiet->async(wait).get() / length);
    }
    require(pools.front().size() != 0, "the flood ended too early");
    report("cost", quantile(waits, 0.5));
    report("p99", quantile(waits, 0.99));
    report("threads", static_cast<double>(shared.stats().threads_started));
}

template <typename Pool>
Workloads<Pool> sharing_workloads() {
    return {{"query_pools", pool_for_each_query<Pool>}, {"beside_a_flood", beside_a_flood<Pool>}};
}

}  // namespace bench
