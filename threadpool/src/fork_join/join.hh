// Waiting for a set of forks.
#pragma once

#include <cstdint>
#include <utility>

#include "../../detail/compiler.hh"
#include "../sync/timing.hh"
#include "../waiting/limited_task.hh"
#include "fork_scheduler.hh"

namespace threadpool::detail {

// One thread's wait for a set, which has a pool. Call one of its methods, once. In a forked child
// they give up, and are false.
class Join {
public:
    THREADPOOL_DETAIL_ALWAYS_INLINE explicit Join(TaskSet& set) noexcept
        : pool_(*set.pool), set_(set), wait_(&set, set.scope() == Frame::innermost()) {}

    // Runs the set's tasks, and those that they are waiting for, until it is done.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool help(Runner& runner) {
        if (set_.limiter) return wait(Help::eager, no_deadline);
        ForkScheduler& forks = ForkScheduler::of(pool_);
        WorkDeque& deque = ForkScheduler::deque_of(runner);
        wait_.open();
        for (OldestFirst oldest_first; !set_.is_done();) {
            if (pool_.is_forked_child()) return false;
            pool_.interleave();
            const bool turns_back = oldest_first.is_due(deque);
            if (turns_back) cursor_ = {nullptr, 0, cursor_.start + 1};
            if ((turns_back || !deque.pop(&set_, fork_)) && !await_fork()) break;
            forks.run(runner, fork_);
            after_helping(pool_, runner);
        }
        return true;
    }

    // Drops the set's tasks, and waits for those that are running.
    bool abandon() noexcept {
        is_abandoned_ = true;
        return wait(Help::timed, no_deadline);
    }

    // Leaves the tasks to the workers, but drops those that will never run. It is false if the
    // deadline passed first.
    bool watch(Deadline deadline) {
        pool_.waker().retry();
        const bool may_help = deadline == no_deadline && runner_inside(&pool_);
        return wait(may_help ? Help::last_resort : Help::timed, deadline);
    }

private:
    bool is_doomed() const noexcept {
        return is_abandoned_ || set_.cancelled() || pool_.life().is_finished();
    }

    bool take_fork(bool nested) noexcept {
        return has_fork_ = ForkScheduler::of(pool_).take_for(set_, nested, cursor_, fork_);
    }

    // Returns false if the set is done first.
    THREADPOOL_DETAIL_NOINLINE bool await_fork() {
        has_fork_ = false;
        const auto ready = [this] { return set_.is_done() || take_fork(true); };
        if (!ready() && !spin_until(Clock::now() + timing::join_spin, ready) &&
            !ForkScheduler::of(pool_).sleep(set_, true, 0, no_deadline, ready)) {
            require_no_deadlock(no_deadline);
        }
        return has_fork_;
    }

    // The general wait, for every case but an eager one on the pool itself.
    THREADPOOL_DETAIL_NOINLINE bool wait(Help help, Deadline deadline) {
        for (bool is_late = false; !set_.is_done();) {
            if (pool_.is_forked_child()) return false;
            if (help == Help::eager) pool_.interleave();
            const bool drops = is_doomed();
            Topics topics = topic::finish;
            LimitedTask limited;
            Limiter::Taken* doomed = nullptr;
            has_fork_ = false;
            const auto take = [&] {
                if (drops && set_.limiter)
                    return (doomed = set_.limiter->take_to_drop(set_)) != nullptr;
                if (drops) return take_fork(false);
                if (deadline == no_waiting) return false;
                if (set_.limiter) {
                    return limited.take(pool_, *set_.limiter, set_, LimitedTask::Order::any, help,
                                        wait_, topics);
                }
                if (help == Help::timed) return false;
                topics |= topic::of_pool(&pool_);
                return pool_.needs_help() && take_fork(false);
            };
            const auto ready = [&] { return set_.is_done() || drops != is_doomed() || take(); };
            if (!ready()) {
                if (is_late || waiters_now() >= deadline)
                    return require_no_deadlock(deadline), false;
                wait_.open();
                const bool wants_tasks = drops || set_.limiter || help != Help::timed;
                is_late =
                    !ForkScheduler::of(pool_).sleep(set_, wants_tasks, topics, deadline, ready);
            }
            if (doomed) set_.limiter->drop(*doomed);
            if (limited) limited.run();
            if (has_fork_) {
                drops ? set_.drop(fork_.task) : set_.run(*runner_for(&pool_), fork_.task);
            }
        }
        return true;
    }

    Scheduler& pool_;
    TaskSet& set_;
    Wait wait_;
    ForkScheduler::Cursor cursor_;
    Fork fork_;
    bool has_fork_ = false;
    bool is_abandoned_ = false;
};

}  // namespace threadpool::detail
