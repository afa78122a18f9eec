// A yield, against the urgent task's submission, its spare and the pool's end.
#include "model/scenario.hh"
#include "threadpool/blocking.hh"

namespace model {

TEST_CASE("yields run each urgent task once, and leave the pool its one worker") {
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        std::array<Job, 2> jobs;
        require(pool.enqueue([&] {
            require(pool.enqueue(threadpool::Priority{-1}, jobs[0].task()));
            threadpool::yield();
            threadpool::yield();
        }));
        require(pool.enqueue(threadpool::Priority{-1}, jobs[1].task()));
        pool.wait();
        require(jobs[0].done() && jobs[1].done());

        // It is a race if two workers are left.
        Data alone;
        for (int i = 0; i < 2; ++i) require(pool.enqueue([&alone] { alone.set(alone.get() + 1); }));
        pool.wait();
    }));
}

TEST_CASE("a pool may finish during a yield") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch queued;
        Pool pool("W", options(1));
        require(pool.enqueue([&] {
            require(pool.enqueue(threadpool::Priority{-1}, job.task()));
            queued.count_down();
            threadpool::yield();
        }));
        queued.wait();
        pool.finish();
        require(pool.join(for_ever));
        require(job.destroyed());
        require_balanced(pool);
    }));
}

}  // namespace model
