// Graphs and pipelines, which are both jobs that bring more jobs.
//
// A thread goes on with one job that it has made ready, and offers the rest to the pool as forks.
// If the pool refuses or drops such a fork, its job goes back to the caller. shared_jobs.hh has
// that part. graph_nodes.ipp builds and runs a Graph, and pipeline.ipp runs a pipeline.

#include <new>
#include <utility>

#include "../base/errors.hh"
#include "../group/group_handle.hh"
#include "../pool/limiter.hh"
#include "shared_jobs.hh"

#include "graph_nodes.ipp"
#include "pipeline.ipp"

namespace threadpool::detail {

JobHelper::~JobHelper() {
    if (job_) jobs_->leave(*job_);
}

void JobHelper::operator()() {
    jobs_->help(*std::exchange(job_, nullptr));
}

void SharedJobs::run(Job& first) {
    if (must_skip()) throw_error(Cancelled());
    if (!try_with_helpers(first)) serve(&first, false);
    if (process_.is_forked_child()) throw_failure(nullptr);
    if (error_.has_failed()) error_.rethrow();
    if (is_cut_short_.get()) throw_error(Cancelled());
}

// Returns false if there is no pool, or no memory to take part in it.
bool SharedJobs::try_with_helpers(Job& first) {
    Scheduler* const pool = scheduler_of(where_).live();
    if (!pool) return false;
    const bool has_permit = !lacks_permit(where_);
    const Visit self(*pool);
    if (!self.runner() && !has_permit) throw_error(std::bad_alloc());
    if (!self.runner()) return false;
    run_with_helpers(first, *pool, *self.runner(), has_permit);
    return true;
}

// A caller that lacks the limit's permit takes part only as a waiter. It asks again for as long as
// the pool runs any of what it asks for.
void SharedJobs::run_with_helpers(Job& first, Scheduler& pool, Runner& runner, bool has_permit) {
    Helpers helpers(pool, runner, where_);
    const DestroyOnExit helpers_on_exit(helpers);
    helpers_ = &helpers;
    for (Job* job = &first; job; job = take_left()) {
        has_been_helped_.set(has_permit);
        if (has_permit) {
            serve(job, false);
        } else {
            offer(*job);
        }
        helpers.join();
        if (!has_been_helped_.get()) {
            abort(nullptr);
            return;
        }
    }
}

void SharedJobs::help(Job& job) {
    has_been_helped_.set_if_changed(true);
    const bool is_outermost = runner_for(pool())->counts.depth() == 1;
    serve(&job, is_outermost);
    if (helpers_->limiter && is_outermost && !process_.is_forked_child() && is_winding_down()) {
        helpers_->finish_the_rest();
    }
}

// A finished pool refuses every job. A helper that took those up again would never leave.
void SharedJobs::serve(Job* job, bool may_give_way) {
    UnwindGuard if_unwound([this] { abort(nullptr); });
    while (job) {
        execute(*job, may_give_way);
        job = may_give_way && pool()->life().is_finished() ? nullptr : take_left();
    }
    if_unwound.cancel();
}

void SharedJobs::offer(Job& job, const Origin* origin) noexcept {
    ErasedTask task;
    bool is_packed = false;
    THREADPOOL_DETAIL_TRY {
        is_packed =
            helpers_ && !process_.is_forked_child() && pack_(Cells{pool()}, task, *this, job);
    }
    THREADPOOL_DETAIL_CATCH(...) {
        report_caught_exception(nullptr);  // The task context threw. The job needs no helper.
    }
    if (!is_packed) {
        leave(job);
        return;
    }
    helpers_->insist(task, origin);
}

void SharedJobs::offer_left() noexcept {
    if (!helpers_ || pool()->life().is_finished()) return;
    if (Job* const job = take_left()) offer(*job);
}

// A forked child does without the lock, since that may be held for ever there.
void SharedJobs::leave(Job& job) noexcept {
    if (process_.is_forked_child()) return;
    const Lock lock(mutex_);
    job.next = std::exchange(left_, &job);
    has_left_.set(true);
}

// A thread is sure to see the jobs that it left itself, and those of forks that it has joined.
Job* SharedJobs::take_left() noexcept {
    if (likely(!has_left_.get()) || process_.is_forked_child()) return nullptr;
    const Lock lock(mutex_);
    Job* const job = left_;
    if (job) left_ = job->next;
    has_left_.set(left_ != nullptr);
    return job;
}

}  // namespace threadpool::detail
