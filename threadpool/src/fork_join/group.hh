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
#include "join.hh"
#include "outcome.hh"
#include "stop_state.hh"

namespace threadpool::detail {

// A TaskGroup: a set of forks that can be cancelled, and that keeps their first error.
//
// A task may own its group, so user code may destroy it under any of these calls. Such code always
// runs inside a Frame, which the destructor tells.
class Group final : public TaskSet, private StopListener {
public:
    // `pool` is null if there is none in this process.
    THREADPOOL_DETAIL_ALWAYS_INLINE Group(Scheduler* pool, Limit* gate, const Frame* frame,
                                          Priority rank) noexcept
        : TaskSet(rank.value, Limit::retain(gate), frame, frame ? frame->runner()->deque.bit() : 0),
          pool_(pool) {
        if (pool && !frame) share_ = pool->shared_from_this();
    }

    void follow(const StopToken& token) noexcept {
        parent_ = token;
        if (state_of(parent_)) state_of(parent_)->listen(*this);
    }

    ~Group() {
        if (process_.is_forked_child()) {
            keep_for_ever(std::move(share_));
            keep_for_ever(state_of(parent_));
            if (source_) keep_for_ever(state_of(source_->token()));
            return;
        }
        if (state_of(parent_)) state_of(parent_)->unlisten(*this);
        if (!is_done() || source_) shut_down();
        Limit::release(limit);
    }

    Scheduler* pool() const noexcept { return pool_; }

    THREADPOOL_DETAIL_ALWAYS_INLINE void run(ErasedTask& task) {
        if (!has_pool()) return refuse(task);
        if (pool_->watch_point().is_watched()) pool_->watch_point().wrap({priority}, task);
        if (cancelled()) return pool_->forks().discard(task);
        const auto spawned = pool_->forks().spawn(*this, task);
        if (spawned == ForkScheduler::Spawned::yes) return;
        WatchPoint::unwrap(task);
        pool_->reject(1);
        if (spawned == ForkScheduler::Spawned::refused) return refuse(task);
        task.destroy();
        throw_error(std::bad_alloc());
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE GroupStatus wait() {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            const Participant self(*pool_);
            const DestroyOnExit self_on_exit(self);
            self.runner() ? Join(*pool_, *this).help(*self.runner()) : give_up_waiting();
        }
        return conclude(round);
    }

    bool wait_until(Deadline deadline) {
        const Outcome::Round round = outcome_.round();
        if (!is_done() && has_pool()) {
            refuse_own_task();
            if (!Join(*pool_, *this).watch(deadline)) return false;
        }
        conclude(round);
        return true;
    }

    void cancel() noexcept {
        pin();
        stop(Outcome::cancelled, nullptr);
    }

    bool cancelled() const noexcept override {
        return outcome_.is_cancelled() || (state_of(parent_) && parent_.stop_requested());
    }

    StopToken stop_token() {
        if (process_.is_forked_child()) return {};
        const Lock lock(mutex_);
        if (!source_) source_.emplace(parent_);
        if (outcome_.is_cancelled() && !source_->stop_requested()) {
            StopSource stopped;  // Nobody listens to it yet, so no user code runs.
            stopped.request_stop();
            return stopped.token();
        }
        return source_->token();
    }

private:
    bool has_pool() const noexcept { return pool_ && !process_.is_forked_child(); }

    void pin() noexcept override { count_up(); }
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
        const auto pool = pool_ ? pool_->shared_from_this() : nullptr;
        const Frame frame(nullptr, this);
        std::optional<StopSource> source;
        bool is_first = false;
        {
            const Lock lock(mutex_);
            is_first = outcome_.record(flags, error);
            source = source_;
        }
        if (source) source->request_stop();
        if (!pool) return static_cast<void>(frame.set() && count_down());

        ForkScheduler& forks = pool->forks();
        ForkScheduler::Cursor cursor;
        Fork fork;
        if (is_first) forks.wake_waiters(this);
        while (is_first && frame.set() && forks.take_for(*this, false, cursor, fork)) {
            forks.drop(fork);
        }
        forks.count_down(frame.set());
    }

    THREADPOOL_DETAIL_NOINLINE void refuse(ErasedTask& task) noexcept {
        fail(nullptr);
        task.destroy();
    }

    void refuse_own_task() const {
        const Frame* const frame = Frame::innermost();
        if (frame && frame != scope && frame->is_within(*this)) {
            throw_error(
                std::logic_error("threadpool: a group's own task cannot wait for the group"));
        }
    }

    // With no memory to run tasks, waiting for them could hang.
    THREADPOOL_DETAIL_NOINLINE bool give_up_waiting() noexcept {
        fail(nullptr);
        return Join(*pool_, *this).abandon();
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE GroupStatus conclude(Outcome::Round round) {
        const bool plain =
            outcome_.is_clean(round) && !state_of(parent_) && !process_.is_forked_child();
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
        const bool stopped = report.flags == Outcome::cancelled || parent_.stop_requested();
        return stopped ? GroupStatus::cancelled : GroupStatus::complete;
    }

    THREADPOOL_DETAIL_NOINLINE void shut_down() noexcept {
        for (Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
            if (frame->set() != this) continue;
            frame->forget_set();
            count_down();
        }
        cancel();
        if (pool_) Join(*pool_, *this).abandon();
        while (!is_done()) yield_cpu();  // With no pool, only another thread's stop() can be here.
    }

    Scheduler* const pool_;
    const os::ProcessStamp process_;
    std::shared_ptr<Scheduler> share_;  // Null if the thread of `scope` has one.
    StopToken parent_;

    // A forked child does without it, since it may be held for ever there.
    Mutex mutex_;
    Outcome outcome_;
    std::optional<StopSource> source_;
};

}  // namespace threadpool::detail
