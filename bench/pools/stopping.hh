// This library's timeouts and Tasks.
#pragma once

#include "../later.hh"
#include "threadpool/task.hh"
#include "threadpool/timers.hh"

namespace bench {

// It has the calls that later.hh asks of a pool.
class Stopping {
public:
    Stopping(const threadpool::Executor& pool, threadpool::Timers& timers)
        : pool_(pool), timers_(timers) {}

    int beat_timeout(int value) {
        threadpool::Promise<int> promise;
        auto timed = timers_.timeout(promise.future(), 1h);
        promise.set_value(value);
        return timed.get();
    }

    int await_children(int count) {
        return spawn(pool_,
                     [count]() -> threadpool::Task<int> {
                         int sum = 0;
                         while (sum < count) sum += co_await one();
                         co_return sum;
                     })
            .get();
    }

    void hop(int count) {
        spawn(pool_, [this, count]() -> threadpool::Task<> {
            for (int i = 0; i < count; ++i) co_await threadpool::schedule(pool_);
        }).get();
    }

private:
    static threadpool::Task<int> one() { co_return 1; }

    threadpool::Executor pool_;
    threadpool::Timers& timers_;
};

// From the time that was asked for until its waiter hears of it, while every worker computes and
// more tasks are queued. It takes turns with a timer on the idle pool.
template <typename Pool>
void timeout_lateness(Pool& pool, Shape shape) {
    std::vector<double> busy;
    std::vector<double> idle;
    for (int turn = 0; turn < 5; ++turn) {
        for (int i = 0; i < 200; ++i) idle.push_back(lateness_of_timer(pool));
        std::atomic<bool> is_over{false};
        for (std::size_t i = 0; i < 2 * shape.workers; ++i) {
            pool.enqueue([&is_over] {
                while (!is_over) work(600);
            });
        }
        for (int i = 0; i < 200; ++i) {
            auto queued = threadpool::spawn(pool, [] {});
            const Clock::time_point due = Clock::now() + 1ms;
            auto timed = pool.timers.timeout(std::move(queued), 1ms);
            timed.wait();
            busy.push_back(Nanoseconds(Clock::now() - due).count());
        }
        is_over = true;
        pool.wait();
    }
    report("cost", quantile(busy, 0.5));
    report("p99", quantile(busy, 0.99));
    report("p99 over an idle timer's", quantile(busy, 0.99) / quantile(idle, 0.99));
}

// The frames, and the promises that they await, are made first.
template <typename Pool>
void suspended_tasks(Pool& pool, Shape /*shape*/) {
    constexpr std::size_t count = 1'000'000;
    const auto await = [](threadpool::Future<void> event) -> threadpool::Task<> { co_await event; };
    std::vector<threadpool::Promise<void>> events(count);
    std::vector<threadpool::Task<>> tasks(count);
    for (std::size_t i = 0; i < count; ++i) tasks[i] = await(events[i].future());
    const double before = resident_bytes();
    for (std::size_t i = 0; i < count; ++i) {
        spawn(pool, std::move(tasks[i]));
        if (i % 10'000 == 0) pool.wait();
    }
    pool.wait();
    report("cost", (resident_bytes() - before) / count);
    for (auto& event : events) event.set_value();
    pool.wait();
}

template <typename Pool, void (*workload)(Stopping&, Shape)>
void with_stopping(Pool& pool, Shape shape) {
    Stopping stopping(pool, pool.timers);
    workload(stopping, shape);
}

template <typename Pool>
Workloads<Pool> stopping_workloads() {
    return {{"beaten_timeouts", with_stopping<Pool, beaten_timeouts<Stopping>>},
            {"child_awaits", with_stopping<Pool, child_awaits<Stopping>>},
            {"hops", with_stopping<Pool, hops<Stopping>>},
            {"timeout_lateness", timeout_lateness<Pool>},
            {"suspended_tasks", suspended_tasks<Pool>}};
}

}  // namespace bench
