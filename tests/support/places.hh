// The executors on which work that shares its caller must end.
#pragma once

#include "support.hh"
#include "threadpool/limit.hh"
#include "threadpool/workload.hh"

// Calls `check(where)` for pools in each state, and for limits. The counters must balance.
template <typename Check>
void in_every_place(Check check) {
    const auto on = [&check](const std::string& place, auto make) {
        CAPTURE(place);
        ThreadPool<> pool("W{}", 3);
        check(threadpool::Executor(make(pool)));
        pool.resume();
        pool.wait();
        const threadpool::Stats stats = pool.stats();
        CHECK(stats.submitted == stats.completed + stats.discarded);
    };
    on("an open pool", [](auto& pool) { return pool.executor(); });
    on("a paused pool", [](auto& pool) { return pool.pause(), pool.executor(); });
    on("an ended pool", [](auto& pool) { return pool.end(), pool.executor(); });
    on("a finished pool", [](auto& pool) { return pool.finish(), pool.executor(); });
    on("no pool", [](auto& /*pool*/) { return threadpool::Executor(); });
    on("a limit", [](auto& pool) { return threadpool::limit(pool, 2); });
    on("a strand", [](auto& pool) { return threadpool::strand(pool); });
    on("a workload", [](auto& pool) { return threadpool::Workload(pool); });
    ThreadPool<> busy("B{}", elastic(1, 1));
    const Gate gate(busy);
    busy.enqueue(nothing);
    INFO("a busy and full pool");
    check(busy.executor());
}

// The most calls of enter() that were under way at once.
class Overlap {
public:
    void enter() {
        const std::size_t now = ++now_;
        for (std::size_t most = most_; now > most && !most_.compare_exchange_weak(most, now);) {
        }
    }
    void leave() { --now_; }
    void visit() { enter(), std::this_thread::yield(), leave(); }
    std::size_t most() const { return most_; }

private:
    std::atomic<std::size_t> now_{0};
    std::atomic<std::size_t> most_{0};
};

// A pipeline's source of the numbers below `count`.
inline auto count_to(int count) {
    return
        [count, next = 0]() mutable { return next < count ? std::optional(next++) : std::nullopt; };
}
