// What is behind a TaskGroup.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../base/errors.hh"
#include "../stop.hh"
#include "../stop/stop_conditions.hh"
#include "../waiting/unread_error.hh"
#include "group_handle.hh"
#include "join.hh"
#include "outcome.hh"

namespace threadpool::detail {

// A TaskGroup: a set of forks that can be cancelled, and that keeps their first error.
//
// A task may own its group, so user code may destroy it under any of these calls. Such code always
// runs inside a Frame, which the destructor tells.
class Group final : public TaskSet, private StopListener {
public:
    // `owner` is null if there is no pool in this process. `home` is the calling thread's deque if
    // the group is on the stack of one of the pool's tasks, and else null.
    Group(Scheduler* owner, Limiter* limit, const DequeSet::Member* home, Priority rank) noexcept
        : TaskSet(owner, rank.value, limit, home ? Frame::innermost() : nullptr, home) {
        if (limit) limit->retain();
        if (home) start_with_deque(home->bit());
        if (owner && !home) pool_reference_ = owner->shared_from_this();
    }

    void follow(const StopToken& token) noexcept {
        parent_ = token;
        if (!state_of(parent_)) return;
        is_plain_ = false;
        state_of(parent_)->listen(*this);
    }

    // The conditions are those of the group's Executor.
    THREADPOOL_DETAIL_NOINLINE void accept(StopConditions& conditions) noexcept {
        is_plain_ = false;
        keeps_alive = conditions.keeps_alive();
        conditions.retain();
        conditions_.emplace(*this, conditions);
        if (conditions_->token) conditions_->token->listen(*conditions_);
    }

    ~Group() {
        if (process_.is_forked_child()) {
            keep_for_ever(std::move(pool_reference_));
            keep_for_ever(state_of(parent_));
            if (source_) keep_for_ever(state_of(source_->token()));
            return;
        }
        if (!is_plain_ || !is_done() || source_) shut_down();
        if (limiter) limiter->release();
    }

    void submit(ErasedTask& task, ForkScheduler::Route route) {
        if (!has_pool()) {
            refuse(task);
            return;
        }
        const Unwrapper unwrap = pool->watch_point().wrap({priority}, task);
        if (cancelled()) {
            discard(task);
            return;
        }
        const auto spawned = ForkScheduler::of(*pool).spawn(*this, task, route);
        if (spawned == ForkScheduler::Spawned::yes) return;
        unwrap(task);
        pool->reporter().count(Event::rejected);
        if (spawned == ForkScheduler::Spawned::refused) {
            refuse(task);
            return;
        }
        task.destroy();
        throw_error(std::bad_alloc());
    }

    // Throws what a task has, or std::runtime_error for one that the pool has refused or dropped.
    Outcome::Result wait() {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            help();
        }
        return conclude(round);
    }

    static void throw_if_cut_short(Outcome::Result result) {
        if (unlikely(result == Outcome::Result::cut_short)) throw_error(Cancelled());
    }

    bool wait_until(Deadline deadline) {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            if (!Join(*this).watch(deadline)) return false;
        }
        throw_if_cut_short(conclude(round));
        return true;
    }

    void cancel() noexcept {
        pin();
        stop(Outcome::cancel_called);
    }

    bool cancelled() const noexcept override {
        return outcome_.is_cancelled() || (!is_plain_ && is_stopped());
    }

    bool follows_token() const noexcept override {
        return state_of(parent_) || (conditions_ && conditions_->token);
    }

    StopToken stop_token() {
        if (process_.is_forked_child()) return {};
        const Lock lock(mutex_);
        if (!source_) source_.emplace(parent_);
        if (cancelled() && !source_->stop_requested()) {
            StopSource stopped;  // Nobody listens to it yet, so no user code runs.
            stopped.request_stop();
            return stopped.token();
        }
        return source_->token();
    }

private:
    struct Followed final : StopListener {
        Followed(Group& owner, StopConditions& accepted) noexcept
            : group(owner),
              conditions(accepted),
              token(conditions.state ? conditions.local_state().get() : nullptr) {}

        bool pin() noexcept override { return group.pin(); }
        void on_stop() noexcept override { group.on_stop(); }

        Group& group;
        StopConditions& conditions;
        StopState* const token;
    };

    THREADPOOL_DETAIL_NOINLINE bool is_stopped() const noexcept {
        return (state_of(parent_) && parent_.stop_requested()) ||
               (conditions_ && conditions_->conditions.is_stopped());
    }

    bool has_pool() const noexcept { return pool && !process_.is_forked_child(); }

    bool pin() noexcept override {
        count_up();
        return true;
    }
    void on_stop() noexcept override { stop(Outcome::token_stopped); }

    bool on_thrown(const std::exception_ptr& error) noexcept override {
        if (cancelled() && is_cancellation(error)) {
            on_dropped();
            return false;
        }
        pin();
        stop(Outcome::failed,
             {error, UnreadError::make(error, pool, nullptr, UnreadError::Counted::yes)});
        return true;
    }

    void on_dropped() noexcept override {
        if (cancelled()) {
            note_loss();
        } else {
            fail_without_error();
        }
    }

    // The group is cancelled, and a task will not run to its end.
    void note_loss() noexcept {
        if (is_plain_ || !is_stopped() || process_.is_forked_child()) return;
        const Lock lock(mutex_);
        outcome_.record(Outcome::token_cost_task);
    }

    void fail_without_error() noexcept {
        pin();
        stop(Outcome::failed);
    }

    // The caller has pinned the group, and this unpins it. A failure that is not the round's first
    // can have no reader, so it is reported on the way out.
    THREADPOOL_DETAIL_NOINLINE void stop(Outcome::Flag flag,
                                         Outcome::Failure failure = {}) noexcept {
        if (process_.is_forked_child()) {
            outcome_.record(flag);
            count_down();
            return;
        }
        const auto alive = pool ? pool->shared_from_this() : nullptr;
        const Frame frame(nullptr, this);
        std::optional<StopSource> source;
        bool is_first = false;
        {
            const Lock lock(mutex_);
            is_first = !outcome_.has_heard_of_cancel();
            if (flag == Outcome::failed) outcome_.keep_if_first(failure);
            outcome_.record(flag);
            source = source_;
        }
        if (source) source->request_stop();
        if (is_first && alive && frame.work() &&
            !InsidePool::find(alive.get(), InsidePool::Kind::finishing)) {
            drop_pending(frame);
        }
        failure = {};
        if (frame.work() && count_down()) ForkScheduler::wake_waiters(this);
    }

    // It ends early if a task's destructor destroys the group, which `frame` then says.
    void drop_pending(const Frame& frame) noexcept {
        ForkScheduler::wake_waiters(this);
        if (Limiter* const limit = limiter) {
            limit->retain();
            while (Limiter::Taken* task = frame.work() ? limit->take_to_drop(*this) : nullptr) {
                limit->drop(*task);
            }
            limit->release();
            return;
        }
        ForkScheduler& forks = ForkScheduler::of(*pool);
        ForkScheduler::Cursor cursor;
        for (Fork fork; frame.work() && forks.take_for(*this, false, cursor, fork);)
            forks.drop(fork);
    }

    THREADPOOL_DETAIL_NOINLINE void discard(ErasedTask& task) noexcept {
        note_loss();
        pool->shutdown().accept_and_discard([&task] { task.destroy(); });
    }

    THREADPOOL_DETAIL_NOINLINE void refuse(ErasedTask& task) noexcept {
        fail_without_error();
        task.destroy();
    }

    void refuse_own_task() const {
        const Frame* const frame = Frame::innermost();
        if (frame && frame != scope() && frame->is_within(*this)) {
            throw_error(
                std::logic_error("threadpool: a group's own task cannot wait for the group"));
        }
    }

    // With no memory to run tasks, waiting for them could hang, so they are dropped.
    void help() {
        const Visit self(*pool);
        if (likely(self.runner())) {
            Join(*this).help(*self.runner());
        } else {
            give_up_waiting();
        }
    }

    THREADPOOL_DETAIL_NOINLINE void give_up_waiting() noexcept {
        fail_without_error();
        Join(*this).abandon();
    }

    Outcome::Result conclude(Outcome::Round round) {
        const bool plain = outcome_.is_clean(round) && is_plain_ && !process_.is_forked_child();
        return plain ? Outcome::Result::complete : conclude_slowly(round);
    }

    // Makes the group as new, and reports what has happened since `round` began.
    THREADPOOL_DETAIL_NOINLINE Outcome::Result conclude_slowly(Outcome::Round round) {
        std::optional<StopSource> stopped_source;
        Outcome::Report report;
        if (process_.is_forked_child()) {
            if (!is_done()) outcome_.record(Outcome::failed);
            report = outcome_.reset(round);
        } else {
            const Lock lock(mutex_);
            if (outcome_.has_heard_of_cancel()) stopped_source.swap(source_);
            report = outcome_.reset(round);
        }
        if (report.result == Outcome::Result::failed) throw_failure(report.error);
        if (report.result == Outcome::Result::complete && is_stopped())
            return Outcome::Result::cancelled;
        return report.result;
    }

    // The group goes on listening to its tokens while it waits. An error that is left in the
    // outcome is reported when that is destroyed.
    THREADPOOL_DETAIL_NOINLINE void shut_down() noexcept {
        leave_own_tasks();
        if (!is_done() && pool && std::uncaught_exceptions() <= uncaught_exceptions_)
            help_quietly();
        if (state_of(parent_)) state_of(parent_)->unlisten(*this);
        if (conditions_ && conditions_->token) conditions_->token->unlisten(*conditions_);
        if (!is_done() || source_) abandon();
        if (conditions_) conditions_->conditions.release();
    }

    // The group cannot wait for a task of its own that is destroying it.
    void leave_own_tasks() noexcept {
        for (Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
            if (frame->work() != this) continue;
            WaitGraph::instance().forget_work(*frame);
            count_down();
        }
    }

    // Only a ManualPool's Deadlock can end this wait early.
    void help_quietly() noexcept {
        THREADPOOL_DETAIL_TRY {
            help();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            pool->on_task_failed(std::current_exception());
        }
    }

    void abandon() noexcept {
        cancel();
        if (pool) {
            Join(*this).abandon();
            return;
        }

        // With no pool, only another thread's stop() can be pending.
        ParkingLot::instance().wait_until(ForkScheduler::key_of(this, false), 0, no_deadline,
                                          [this] { return is_done(); });
    }

    const os::ProcessStamp process_;
    const int uncaught_exceptions_ = std::uncaught_exceptions();
    bool is_plain_ = true;                       // It has neither a token to follow nor conditions.
    std::shared_ptr<Scheduler> pool_reference_;  // It is null if the group is on a task's stack.
    StopToken parent_;
    std::optional<Followed> conditions_;

    // A forked child does without it, since it may be held for ever there.
    Mutex mutex_;
    Outcome outcome_;
    std::optional<StopSource> source_;
};

}  // namespace threadpool::detail
