// What scenarios are made of.
#pragma once

#include <doctest/doctest.h>

#include <utility>

#include "relacy_primitives.hh"
#include "threadpool.hh"

namespace model {

using Pool = ThreadPool<>;

inline constexpr auto for_ever = std::chrono::milliseconds::max();

// The model does not see the guard of a function's static, so these are made before any run.
inline const std::exception_ptr& made_early = threadpool::detail::broken_promise();
inline const std::string& named_early = get_thread_name();

class Latch {
public:
    explicit Latch(int count = 1) : count_(count) {}

    void count_down() {
        const std::lock_guard lock(mutex_);
        if (--count_ == 0) opened_.notify_all();
    }
    void wait() {
        const std::lock_guard lock(mutex_);
        while (count_ != 0) opened_.wait(mutex_, false);
    }
    void arrive_and_wait() {
        count_down();
        wait();
    }

private:
    Mutex mutex_;
    Condition opened_;
    int count_;
};

// Runs the first body on the calling thread and each other on its own, and waits for them all.
template <typename First, typename... Others>
void together(First first, Others... others) {
    Latch done(sizeof...(others));
    (spawn([&done, &others] {
         others();
         done.count_down();
     }),
     ...);
    first();
    done.wait();
}

// Yields fewer than `limit` times, so that the caller's next step meets others at many points.
inline void dawdle(unsigned limit) {
    for (unsigned i = choose(limit); i != 0; --i) yield();
}

// A capture that counts `latch` down when its last copy is destroyed.
inline std::shared_ptr<void> on_destruction(Latch& latch) {
    return {nullptr, [&latch](void* /*nothing*/) { latch.count_down(); }};
}

// One task's story. Its Data makes it a race if the submitter's writes do not happen before the
// run, or the run and the destruction before whoever checks.
class Job {
    struct Destroyed {
        void operator()(Job* job) const { job->destroyed_.set(job->destroyed_.get() + 1); }
    };

public:
    template <typename Then = void (*)()>
    auto task(Then then = [] {}) {
        input_.set(1);
        return [job = std::unique_ptr<Job, Destroyed>(this), then] {
            job->runs_.set(job->runs_.get() + job->input_.get());
            then();
        };
    }

    int runs() const { return runs_.get(); }
    bool destroyed() const { return destroyed_.get() == 1; }
    bool done() const { return runs() == 1 && destroyed(); }

private:
    Data input_;
    Data runs_;
    Data destroyed_;
};

inline threadpool::Priority any_sign() {
    return {std::int64_t{choose(3)} - 1};
}

// Not wait(), which would wake a worker that the submission had failed to.
inline void submit_and_await(Pool& pool, threadpool::Priority priority = {}) {
    Data value;
    Latch ran;
    value.set(1);
    require(pool.enqueue(priority, [&] {
        value.set(value.get() + 1);
        ran.count_down();
    }));
    ran.wait();
    require(value.get() == 2);
}

inline threadpool::Options options(std::size_t max_threads, std::size_t max_queued = 0) {
    threadpool::Options result{max_threads};
    result.max_queued = max_queued;
    result.waiting = choose(2) == 0 ? threadpool::Waiting::sleep : threadpool::Waiting::adaptive;
    return result;
}

inline threadpool::Options retiring(std::size_t max_threads) {
    threadpool::Options result = options(max_threads);
    result.max_free_threads = 0;
    result.idle_timeout = std::chrono::milliseconds(choose(2));
    return result;
}

inline void require_balanced(const Pool& pool, Place place = {}) {
    const threadpool::Stats stats = pool.stats();
    require(stats.submitted == stats.completed + stats.discarded, place);
}

}  // namespace model
