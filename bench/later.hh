// Workloads for futures and timers.
#pragma once

#include <random>

#include "workloads.hh"

namespace bench {

// For pools with `spawn(task)` and `then(future, task)`. The cost is for each step.
template <typename Pool>
void future_chains(Pool& pool, Shape /*shape*/) {
    constexpr int chains = 2000;
    constexpr int steps = 100;
    report("cost", nanoseconds_each(std::uint64_t{chains} * steps, [&pool] {
               for (int chain = 0; chain < chains; ++chain) {
                   auto future = pool.spawn([] { return 1; });
                   for (int step = 1; step < steps; ++step) {
                       future = pool.then(std::move(future), [](int sum) { return sum + 1; });
                   }
                   require(std::move(future).get() == steps, "wrong answer");
               }
           }));
}

// For pools with `at(time, task)`, which returns something to `cancel()`, and `drain()`, which
// waits for whatever the cancels have left to do.

// A random one of a million is cancelled, and another set.
template <typename Pool>
void timer_churn(Pool& pool, Shape /*shape*/) {
    constexpr std::size_t count = 1'000'000;
    std::mt19937 random(1);
    const auto set = [&, start = Clock::now() + std::chrono::hours(1)] {
        return pool.at(start + std::chrono::microseconds(random() % 60'000'000),
                       [] { require(false, "a timer fired"); });
    };
    std::vector<decltype(set())> timers;
    timers.reserve(count);
    while (timers.size() < count) timers.push_back(set());
    report("cost", nanoseconds_each(count, [&] {
               for (std::size_t i = 0; i < count; ++i) {
                   auto& timer = timers[random() % count];
                   timer.cancel();
                   timer = set();
               }
               pool.drain();
           }));
    for (auto& timer : timers) timer.cancel();
}

// From the time that was asked for until the task starts, on an idle pool.
template <typename Pool>
double lateness_of_timer(Pool& pool) {
    const auto late = std::make_shared<std::promise<double>>();
    const Clock::time_point due = Clock::now() + std::chrono::milliseconds(1);
    const auto timer =
        pool.at(due, [due, late] { late->set_value(Nanoseconds(Clock::now() - due).count()); });
    return late->get_future().get();
}

template <typename Pool>
void timer_lateness(Pool& pool, Shape /*shape*/) {
    std::vector<double> lateness(500);
    for (double& late : lateness) late = lateness_of_timer(pool);
    require(quantile(lateness, 0) >= 0, "a timer was early");
    report("cost", quantile(lateness, 0.5));
    report("p99", quantile(lateness, 0.99));
}

// For pools with `beat_timeout()`. That puts an hour's timeout on a promise's future, keeps the
// promise, and returns the value.
template <typename Pool>
void beaten_timeouts(Pool& pool, Shape /*shape*/) {
    constexpr int count = 200'000;
    pool.beat_timeout(0);
    report("cost", nanoseconds_each(count, [&pool] {
               for (int i = 0; i < count; ++i) require(pool.beat_timeout(i) == i, "wrong answer");
           }));
}

// These two are for pools with `await_children(count)` and `hop(count)`, each of which runs one
// coroutine.

template <typename Pool>
void child_awaits(Pool& pool, Shape /*shape*/) {
    constexpr int count = 5'000'000;
    report("cost", nanoseconds_each(count, [&] {
               require(pool.await_children(count) == count, "wrong answer");
           }));
}

template <typename Pool>
void hops(Pool& pool, Shape /*shape*/) {
    constexpr int count = 500'000;
    report("cost", nanoseconds_each(count, [&] { pool.hop(count); }));
}

template <typename Pool>
Workloads<Pool> timer_workloads() {
    return {{"timer_churn", timer_churn<Pool>}, {"timer_lateness", timer_lateness<Pool>}};
}

}  // namespace bench
