// For three files that disagree on the hooks, and make the very same instantiations. Each defines
// its hooks, and then includes this.
#pragma once

#include "support/eager.hh"
#include "threadpool/coroutine.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

// What the hooks have done.
extern std::atomic<int> entries;
extern std::atomic<int> logged;

void use_other_hooks();
void use_no_hooks();

struct Job {
    void operator()() const {}
};

inline constexpr int doors = 11;

namespace {

inline Eager<> hop(ThreadPool<>& pool, threadpool::Future<void> event) {
    co_await event;
    co_await threadpool::schedule(pool);
}

// Enters the context once for each of `doors`, and logs once.
inline void use_every_door() {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    threadpool::Promise<void> event;
    Job job;
    pool.enqueue(std::function<void()>([] { throw 1; }));
    static_cast<void>(pool.executor().try_enqueue(job));
    pool.enqueue_bulk(&job, 1);
    pool.async(job).get();
    threadpool::spawn(pool, job).then(pool, job).get();
    timers.sleep(pool, 0s).then(pool, job).get();
    threadpool::TaskGroup group(pool);
    group.run(job);
    group.wait();
    threadpool::parallel_invoke(pool, job, job);
    threadpool::Future<void> hopped = hop(pool, event.future());
    event.set_value();
    hopped.get();
    pool.wait();
}

}  // namespace
