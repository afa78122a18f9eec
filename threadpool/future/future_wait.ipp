// Waits for a future, by the rule of waiting.

#include <cstdint>
#include <optional>
#include <utility>

#include "../stop/pending_set.hh"
#include "../waiting/limited_task.hh"
#include "../waiting/wait.hh"
#include "tracer.hh"

namespace threadpool::detail {

// One thread's wait for a future that it could not simply run. It takes each queued step that the
// Tracer gives, and does a *job* for it or passes it over.
//
// It is woken only by its result, by one of its own steps, by a limit that could now give it one,
// or by a change to a whole pool.
class FutureWait {
public:
    FutureWait(FutureState& root, Help help) noexcept : root_(root), help_(help) {}

    bool wait_until(Deadline deadline) {
        PendingSet::finish_clearing();

        // A thread that will run no task and can lend no permit has no need to trace.
        const bool may_run = own_pool_ && help_ != Help::timed;
        if (may_run || Wait::is_traceable() || Driver::current()) tracer_.start();
        while (!root_.is_ready_after_deferred()) {
            std::optional<QueuedStep> step;
            const bool has_job = !is_last_resort_ && find_job(step);
            if (!has_job && !sleep(deadline, step)) {
                require_no_deadlock(deadline);
                return false;
            }
            do_job(step);
        }
        return true;
    }

private:
    enum class Job : std::uint8_t { none, run, run_limited, drop, drop_limited, clear_own_pool };

    bool sleep(Deadline deadline, std::optional<QueuedStep>& step) noexcept {
        wait_.open();
        const auto is_over = [&] { return root_.is_ready_for_sleeper() || find_job(step); };
        WaitReason reason{WaitReason::Kind::future, nullptr, &root_};
        reason.may_need_threads = &tracer_.may_need_threads;
        return ParkingLot::instance().wait_until(ParkingLot::key_of(&root_), topics_, deadline,
                                                 is_over, reason);
    }

    // It looks again at the steps that it has passed over only when something may have changed.
    bool find_job(std::optional<QueuedStep>& step) noexcept {
        if (UnclearedPools::any()) tracer_.start();  // It may have to drop a step.
        if (find_among_unseen(step)) return true;
        const std::uint64_t broadcasts = ParkingLot::instance().broadcasts();
        if (wait_.take_news() || broadcasts != broadcasts_ || must_look_again_) {
            broadcasts_ = broadcasts;
            must_look_again_ = false;
            const Wait::Attempt attempt(wait_);
            tracer_.rewind();
            if (find_among_unseen(step)) return true;
        }
        if (must_clear_own_pool()) job_ = Job::clear_own_pool;
        return job_ != Job::none;
    }

    bool find_among_unseen(std::optional<QueuedStep>& step) noexcept {
        while (job_ == Job::none && tracer_.next(step)) job_ = job_for(*step);
        is_last_resort_ = job_ != Job::none && step->pool.needs_help();
        return job_ != Job::none;
    }

    // A step that the result can do without might outlast the wait, or even be waiting for it.
    Job job_for(const QueuedStep& found) noexcept {
        Scheduler& pool = found.pool;
        if (pool.is_forked_child()) return Job::none;
        if (pool.life().is_finished()) {
            if (!found.limiter) return Job::drop;
            doomed_ = found.limiter->take_to_drop(found.step);
            return doomed_ ? Job::drop_limited : Job::none;
        }
        const Help help = help_ == Help::eager && found.is_optional ? Help::last_resort : help_;
        if (found.limiter) {
            const bool is_taken = limited_.take(pool, *found.limiter, found.step,
                                                LimitedTask::Order::strict, help, wait_, topics_);
            if (!is_taken && !limited_.has_met_permits()) tracer_.ignore_limits_of(pool);
            return is_taken ? Job::run_limited : Job::none;
        }
        if (help == Help::timed || !runner_inside(&pool)) return Job::none;
        topics_ |= topic::of_pool(&pool);
        return help == Help::eager || pool.needs_help() ? Job::run : Job::none;
    }

    // The future may be a promise's or a coroutine's, which a queued task owns.
    bool must_clear_own_pool() noexcept {
        if (!own_pool_ || own_pool_->is_forked_child() || !own_pool_->life().is_finished()) {
            return false;
        }
        topics_ |= topic::of_pool(own_pool_);
        return own_pool_->needs_help() && own_pool_->shutdown().has_tasks_to_drop();
    }

    void do_job(const std::optional<QueuedStep>& found) {
        const Job job = job_;
        job_ = Job::none;

        // A limit's task may have been one that is ahead of the waiter's own.
        if (wait_.forget_refusals() || job == Job::run_limited) must_look_again_ = true;
        switch (job) {
            case Job::none:
                return;
            case Job::run:
                wait_.open();
                found->step.run_for_waiter(runner_inside(&found->pool));
                return;
            case Job::run_limited:
                limited_.run();
                return;
            case Job::drop:
                found->step.run_for_waiter(nullptr);
                return;
            case Job::drop_limited:
                found->limiter->drop(*doomed_);
                return;
            case Job::clear_own_pool:
                own_pool_->shutdown().clear();
                own_pool_ = nullptr;
                return;
        }
    }

    static Scheduler* pool_of_worker() noexcept {
        const ThreadContext& context = ThreadContext::current();
        return context.worker ? context.owner : nullptr;
    }

    FutureState& root_;
    const Help help_;
    Scheduler* own_pool_ = pool_of_worker();

    // The tracer's marks lead other threads to the wait, so the tracer goes first.
    Wait wait_{ParkingLot::key_of(&root_), nullptr, false};
    Tracer tracer_{root_, wait_};
    DestroyOnExit tracer_on_exit_{tracer_};

    Topics topics_ = topic::finish;
    std::uint64_t broadcasts_ = ParkingLot::instance().broadcasts();
    bool must_look_again_ = false;

    // The last job was one that no worker was left for. A pool counts as stalled only while this
    // thread blocks, so a search before that would pass over every step in vain.
    bool is_last_resort_ = false;

    Job job_ = Job::none;
    LimitedTask limited_;
    Limiter::Taken* doomed_ = nullptr;
};

namespace {

// The future's own step, if the calling thread can run that with no more ado. Otherwise null.
Step* runnable_step_of(FutureState& state) noexcept {
    Traceable* const node = state.traceable();
    if (!node || node->stage() != Traceable::submitted) return nullptr;
    auto& step = static_cast<Step&>(*node);
    if (step.limiter() || Permits::current() || !runner_inside(step.pool())) return nullptr;
    return step.pool()->is_forked_child() ? nullptr : &step;
}

}  // namespace

// In the common case the future is one queued step of the waiter's own pool, and needs no tracing.
void FutureState::wait() {
    while (!is_ready_after_deferred()) {
        Step* const step = runnable_step_of(*this);
        if (!step) {
            FutureWait(*this, Help::eager).wait_until(no_deadline);
            return;
        }
        step->run_for_waiter(runner_inside(step->pool()));
    }
}

bool FutureState::wait_until(Deadline deadline) {
    if (is_ready_after_deferred()) return true;
    if (deadline == no_waiting) return false;
    const Help help = deadline == no_deadline ? Help::last_resort : Help::timed;
    return FutureWait(*this, help).wait_until(deadline);
}

TimeBase FutureState::time_base() noexcept {
    const Driver* const driver = Driver::current();
    return driver && !driver->needs_threads(*this) ? TimeBase::manual : TimeBase::real;
}

}  // namespace threadpool::detail
