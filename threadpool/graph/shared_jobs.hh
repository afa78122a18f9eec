// What graphs and pipelines share: work that brings more work, for the caller and the workers.
//
// A job that a thread makes ready, and will not do next, is offered to the pool, as a fork. One
// that the pool refuses or drops is *left*. A thread does those when it has no other, and the
// caller does what is left when no fork remains. So the work ends on a busy, cleared or stopped
// pool.
#pragma once

#include "../group/join.hh"
#include "../sync/mutex.hh"
#include "job_helper.hh"

namespace threadpool::detail {

struct Job {
    Job* next = nullptr;
};

class SharedJobs {
public:
    SharedJobs(const SharedJobs&) = delete;
    SharedJobs& operator=(const SharedJobs&) = delete;

    // Returns once that job, and all that follow from it, are done. It then throws the first error,
    // or Cancelled if a stop skipped any work.
    void run(Job& first);

protected:
    SharedJobs(const Executor& where, PackJobHelper pack) noexcept : where_(where), pack_(pack) {}
    virtual ~SharedJobs() = default;

    // With `may_give_way`, the thread is in no other task of the pool's. It should then offer what
    // it has and return, if should_give_way(). It must make some progress first.
    virtual void execute(Job& job, bool may_give_way) = 0;

    // Whether no more work is to come, apart from what threads are doing now.
    virtual bool is_winding_down() const noexcept { return false; }

    // The origin is for an inspector. If it is null, the calling thread is the origin.
    void offer(Job& job, const Origin* origin = nullptr) noexcept;

    // Call it between steps. It gets the workers back after a clear().
    void offer_one_left() noexcept {
        if (unlikely(has_left_.get())) offer_left();
    }

    bool should_give_way() const noexcept { return helpers_->should_give_way(); }

    // Call it before each step, and skip that if it is true.
    bool must_skip() noexcept {
        if (unlikely(scheduler_of(where_).is_stopped())) is_cut_short_.set(true);
        return is_cut_short_.get();
    }

    // run() is to throw the first of these. abort() also skips all that has not begun.
    void record(const std::exception_ptr& error) noexcept { error_.record(error); }
    void abort(const std::exception_ptr& error) noexcept {
        is_cut_short_.set(true);
        record(error);
    }

    // It is null if there is no pool to share with.
    Scheduler* pool() const noexcept { return helpers_ ? helpers_->pool : nullptr; }

private:
    friend class JobHelper;

    bool try_with_helpers(Job& first);
    void run_with_helpers(Job& first, Scheduler& pool, Runner& runner, bool has_permit);
    void help(Job& job);
    void serve(Job* job, bool may_give_way);
    void offer_left() noexcept;
    void leave(Job& job) noexcept;
    Job* take_left() noexcept;

    const Executor where_;
    const PackJobHelper pack_;
    const os::ProcessStamp process_;
    Helpers* helpers_ = nullptr;
    Relaxed<bool> is_cut_short_;
    Relaxed<bool> has_left_;
    Relaxed<bool> has_been_helped_;
    FirstError error_;
    Mutex mutex_;
    Job* left_ THREADPOOL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace threadpool::detail
