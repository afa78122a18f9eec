#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/fork_join/group_handle.hh"
#include "../../stop.hh"
#include "../stop/stop_terms.hh"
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
    THREADPOOL_DETAIL_ALWAYS_INLINE Group(Scheduler* owner, Limiter* limit,
                                          const DequeSet::Member* home, Priority rank) noexcept
        : TaskSet(owner, rank.value, limit, home ? Frame::innermost() : nullptr, home) {
        if (limit) limit->retain();
        if (home) start_with_deque(home->bit());
        if (owner && !home) share_ = owner->shared_from_this();
    }

    void follow(const StopToken& token) noexcept {
        parent_ = token;
        if (!state_of(parent_)) return;
        is_plain_ = false;
        state_of(parent_)->listen(*this);
    }

    // The terms are those of the group's Executor.
    THREADPOOL_DETAIL_NOINLINE void accept(StopTerms& terms) noexcept {
        is_plain_ = false;
        terms.retain();
        terms_.emplace(*this, terms);
        if (terms_->token) terms_->token->listen(*terms_);
    }

    ~Group() {
        if (process_.is_forked_child()) {
            keep_for_ever(std::move(share_));
            keep_for_ever(state_of(parent_));
            if (source_) keep_for_ever(state_of(source_->token()));
            return;
        }
        if (!is_plain_ || !is_done() || source_) shut_down();
        if (limiter) limiter->release();
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE void submit(ErasedTask& task) {
        if (!has_pool()) return refuse(task);
        const Unwrapper unwrap = pool->watch_point().wrap({priority}, task);
        if (cancelled()) return discard(task);
        const auto spawned =
            unlikely(terms_) ? spawn_on_terms(task) : ForkScheduler::of(*pool).spawn(*this, task);
        if (spawned == ForkScheduler::Spawned::yes) return;
        unwrap(task);
        pool->reporter().count(Event::rejected);
        if (spawned == ForkScheduler::Spawned::refused) return refuse(task);
        task.destroy();
        throw_error(std::bad_alloc());
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE GroupStatus wait() {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            const Visit self(*pool);
            self.runner() ? Join(*this).help(*self.runner()) : give_up_waiting();
        }
        return conclude(round);
    }

    bool wait_until(Deadline deadline) {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            if (!Join(*this).watch(deadline)) return false;
        }
        conclude(round);
        return true;
    }

    void cancel() noexcept {
        pin();
        stop(Outcome::cancelled, nullptr);
    }

    bool cancelled() const noexcept override {
        return outcome_.is_cancelled() || (!is_plain_ && is_stopped());
    }

    bool follows_token() const noexcept override {
        return state_of(parent_) || (terms_ && terms_->token);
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
    struct OnTerms final : StopListener {
        OnTerms(Group& owner, StopTerms& accepted) noexcept
            : group(owner),
              terms(accepted),
              token(terms.state ? terms.local_state().get() : nullptr) {}

        bool pin() noexcept override { return group.pin(); }
        void on_stop() noexcept override { group.on_stop(); }

        Group& group;
        StopTerms& terms;
        StopState* const token;
    };

    THREADPOOL_DETAIL_NOINLINE bool is_stopped() const noexcept {
        return (state_of(parent_) && parent_.stop_requested()) ||
               (terms_ && terms_->terms.is_stopped());
    }

    THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned spawn_on_terms(ErasedTask& task) noexcept {
        const Invitation invitation(*pool, terms_->terms.keeps_alive());
        return ForkScheduler::of(*pool).spawn(*this, task);
    }

    bool has_pool() const noexcept { return pool && !process_.is_forked_child(); }

    bool pin() noexcept override { return count_up(), true; }
    void on_stop() noexcept override { stop(Outcome::cancelled, nullptr); }

    void fail(const std::exception_ptr& error) noexcept override {
        pin();
        stop(Outcome::failed, error);
    }

    // The caller has pinned the group, and this unpins it.
    THREADPOOL_DETAIL_NOINLINE void stop(Outcome::Flags flags,
                                         const std::exception_ptr& error) noexcept {
        if (process_.is_forked_child()) {
            outcome_.record(flags, nullptr);
            count_down();
            return;
        }
        const auto share = pool ? pool->shared_from_this() : nullptr;
        const Frame frame(nullptr, this);
        std::optional<StopSource> source;
        bool is_first = false;
        {
            const Lock lock(mutex_);
            is_first = outcome_.record(flags, error);
            source = source_;
        }
        if (source) source->request_stop();
        if (is_first && share && frame.work() &&
            !InsidePool::find(share.get(), InsidePool::Kind::finishing)) {
            drop_pending(frame);
        }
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
            return limit->release();
        }
        ForkScheduler& forks = ForkScheduler::of(*pool);
        ForkScheduler::Cursor cursor;
        for (Fork fork; frame.work() && forks.take_for(*this, false, cursor, fork);)
            forks.drop(fork);
    }

    THREADPOOL_DETAIL_NOINLINE void discard(ErasedTask& task) const noexcept {
        pool->shutdown().accept_and_discard([&task] { task.destroy(); });
    }

    THREADPOOL_DETAIL_NOINLINE void refuse(ErasedTask& task) noexcept {
        fail(nullptr);
        task.destroy();
    }

    void refuse_own_task() const {
        const Frame* const frame = Frame::innermost();
        if (frame && frame != scope() && frame->is_within(*this)) {
            throw_error(
                std::logic_error("threadpool: a group's own task cannot wait for the group"));
        }
    }

    // With no memory to run tasks, waiting for them could hang.
    THREADPOOL_DETAIL_NOINLINE bool give_up_waiting() noexcept {
        fail(nullptr);
        return Join(*this).abandon();
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE GroupStatus conclude(Outcome::Round round) {
        const bool plain = outcome_.is_clean(round) && is_plain_ && !process_.is_forked_child();
        return plain ? GroupStatus::complete : conclude_slowly(round);
    }

    // Makes the group as new, and reports what has happened since `round` began.
    THREADPOOL_DETAIL_NOINLINE GroupStatus conclude_slowly(Outcome::Round round) {
        std::optional<StopSource> stopped_source;
        Outcome::Report report;
        if (process_.is_forked_child()) {
            if (!is_done()) outcome_.record(Outcome::failed, nullptr);
            report = outcome_.reset(round);
        } else {
            const Lock lock(mutex_);
            if (outcome_.is_cancelled()) stopped_source.swap(source_);
            report = outcome_.reset(round);
        }
        if (report.flags == Outcome::failed) throw_failure(report.error);
        const bool stopped = report.flags == Outcome::cancelled || is_stopped();
        return stopped ? GroupStatus::cancelled : GroupStatus::complete;
    }

    THREADPOOL_DETAIL_NOINLINE void shut_down() noexcept {
        if (state_of(parent_)) state_of(parent_)->unlisten(*this);
        if (terms_ && terms_->token) terms_->token->unlisten(*terms_);
        if (!is_done() || source_) abandon();
        if (terms_) terms_->terms.release();
    }

    void abandon() noexcept {
        for (Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
            if (frame->work() != this) continue;
            WaitGraph::instance().forget_work(*frame);
            count_down();
        }
        cancel();
        if (pool) return static_cast<void>(Join(*this).abandon());

        // With no pool, only another thread's stop() can be pending.
        ParkingLot::instance().wait_until(ForkScheduler::key_of(this, false), 0, no_deadline,
                                          [this] { return is_done(); });
    }

    const os::ProcessStamp process_;
    bool is_plain_ = true;              // It has neither a token to follow nor terms.
    std::shared_ptr<Scheduler> share_;  // It is null if the group is on a task's stack.
    StopToken parent_;
    std::optional<OnTerms> terms_;

    // A forked child does without it, since it may be held for ever there.
    Mutex mutex_;
    Outcome outcome_;
    std::optional<StopSource> source_;
};

}  // namespace threadpool::detail
