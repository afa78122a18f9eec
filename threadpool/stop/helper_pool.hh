// A pool of the library's own, for users' code that the calling thread must not be held up by.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <utility>

#include "../pool/own_threads.hh"
#include "../pool/submit.hh"

namespace threadpool::detail {

// Its threads are made on demand, and take no signals. Users do not see it: it is in no totals, and
// its workers have no worker_index(). Copies share the pool, and the last one leaves it running.
class HelperPool {
public:
    // It keeps `max_free` threads while it is idle. Throws std::bad_alloc.
    HelperPool(const char* name, std::size_t max_threads, std::size_t max_free,
               std::size_t stack_size) {
        Options options{max_threads};
        options.min_threads = 0;
        options.max_free_threads = max_free;
        options.max_spare_threads = 0;
        options.idle_timeout = {};
        options.waiting = Waiting::sleep;
        options.block_signals = true;
        options.stack_size = stack_size;
        pool_ = std::make_shared<Scheduler>(name, options, PoolHooks{}, &OwnThreads::make,
                                            Scheduler::Role::helper);
    }

    Scheduler& scheduler() const noexcept { return *pool_; }

    // If this throws, the job will not run.
    void post(std::function<void()> job) const {
        const SchedulerHandle handle(pool_);
        QueuedTask queued;
        if (!queued.task.emplace<std::function<void()>>(handle, std::move(job))) {
            throw_error(std::bad_alloc());
        }
        if (!handle.submit({}, queued)) throw_task_refused();
    }

    // Runs the jobs that are left, refuses any more, and waits for the threads to exit. On one of
    // those threads it does not wait.
    void join() const noexcept {
        pool_->shutdown().end();
        pool_->shutdown().join(no_deadline);
    }

private:
    std::shared_ptr<Scheduler> pool_;
};

}  // namespace threadpool::detail
