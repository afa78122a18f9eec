// Waits for a set of forks, and runs them meanwhile.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "../base/compiler.hh"
#include "../executor.hh"
#include "../sync/mutex.hh"
#include "../sync/timing.hh"
#include "../waiting/limited_task.hh"
#include "fork_scheduler.hh"

namespace threadpool::detail {

// One thread's wait for a set, which has a pool. Call one of its methods, once. In a forked child
// they give up, and are false.
class Join {
public:
    explicit Join(TaskSet& set) noexcept : pool_(*set.pool), set_(set) {}

    // Runs the set's tasks, and those that they are waiting for, until it is done.
    bool help(Runner& runner) {
        if (set_.limiter) return wait(Help::eager, no_deadline);
        ForkScheduler& forks = ForkScheduler::of(pool_);
        WorkDeque& deque = ForkScheduler::deque_of(runner);
        if (Permits::current() || !is_implied()) own_wait().open();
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

    // Leaves the tasks to the workers, but drops those that will never run. Returns false if the
    // deadline passed first.
    bool watch(Deadline deadline) {
        pool_.waker().retry();
        const bool may_help = deadline == no_deadline && runner_inside(&pool_);
        return wait(may_help ? Help::last_resort : Help::timed, deadline);
    }

private:
    bool is_implied() const noexcept { return set_.scope() == Frame::innermost(); }

    // Most joins never need one.
    Wait& own_wait() noexcept {
        if (!wait_) wait_.emplace(ForkScheduler::key_of(&set_, true), &set_, is_implied());
        return *wait_;
    }

    bool is_doomed() const noexcept {
        return is_abandoned_ || set_.cancelled() || pool_.life().is_finished();
    }

    bool take_fork(bool nested) noexcept {
        has_fork_ = ForkScheduler::of(pool_).take_for(set_, nested, cursor_, fork_);
        return has_fork_;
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

    // For a waiter that has taken nothing. If all the set's tasks have started, it spins for them.
    bool ends_soon_on_limit(Help help) noexcept {
        if (!set_.limiter || set_.limiter->leave_to_workers(set_) || help != Help::eager)
            return false;
        return spin_until(Clock::now() + timing::join_spin, [this] { return set_.is_done(); });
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
                if (drops && set_.limiter) {
                    doomed = set_.limiter->take_to_drop(set_);
                    return doomed != nullptr;
                }
                if (drops) return take_fork(false);
                if (deadline == no_waiting) return false;
                if (set_.limiter) {
                    const Wait::Attempt attempt(own_wait());
                    return limited.take(pool_, *set_.limiter, set_, LimitedTask::Order::any, help,
                                        own_wait(), topics);
                }
                if (help == Help::timed) return false;
                topics |= topic::of_pool(&pool_);
                return pool_.needs_help() && take_fork(false);
            };
            const auto ready = [&] { return set_.is_done() || drops != is_doomed() || take(); };
            if (!ready() && !ends_soon_on_limit(help)) {
                if (is_late || waiters_now() >= deadline) {
                    require_no_deadlock(deadline);
                    return false;
                }
                own_wait().open();
                const bool wants_tasks = drops || set_.limiter || help != Help::timed;
                is_late =
                    !ForkScheduler::of(pool_).sleep(set_, wants_tasks, topics, deadline, ready);
            }
            own_wait().forget_refusals();
            if (doomed) set_.limiter->drop(*doomed);
            if (limited) limited.run();
            if (has_fork_ && drops) set_.drop(fork_.task);
            if (has_fork_ && !drops) set_.run(*runner_for(&pool_), fork_.task);
        }
        return true;
    }

    Scheduler& pool_;
    TaskSet& set_;
    std::optional<Wait> wait_;
    ForkScheduler::Cursor cursor_;
    Fork fork_;
    bool has_fork_ = false;
    bool is_abandoned_ = false;
};

// Forks that offer to share work which the caller will otherwise do itself. One that is refused or
// dropped is not missed. They catch their own exceptions.
class Helpers final : public TaskSet {
public:
    using Route = ForkScheduler::Route;

    // The calling thread has that runner of the pool.
    Helpers(Scheduler& owner, Runner& runner, const Executor& where) noexcept
        : TaskSet(&owner, where.priority().value, scheduler_of(where).limiter(), Frame::innermost(),
                  &ForkScheduler::deque_of(runner)),
          runner_(runner) {
        start_with_deque(ForkScheduler::deque_of(runner).bit());
        if (scheduler_of(where).conditions()) keeps_alive = scheduler_of(where).keeps_alive();
    }

    // Some may be left if the thread is being unwound by pthread_exit.
    ~Helpers() {
        if (!is_done()) abandon();
    }

    // Takes the task, and is true if an inspector watches it. A helper may call this too. It gives
    // up where the deque would have to grow. Only the set's owner may defer a task.
    bool offer(ErasedTask& task, Route route) noexcept {
        const Unwrapper unwrap = pool->watch_point().wrap({priority}, task);
        const bool has_room = !ForkScheduler::deque_of(*runner_for(pool)).is_full();
        if (limiter && route == Route::deferred && (!has_room || limiter->counts_waits())) {
            route = Route::direct;
        }
        if ((!limiter && !has_room) ||
            forks().spawn(*this, task, route) != ForkScheduler::Spawned::yes) {
            unwrap(task);
            task.destroy();
        }
        return static_cast<bool>(unwrap);
    }

    // The same, but the deque grows. `origin` is as the Observer's.
    void insist(ErasedTask& task, const Origin* origin) noexcept;

    // For a helper that is inside no other task. A guest would run no other task, but must keep to
    // its workload's share. A finished pool refuses the helper's next fork, which leaves the rest
    // to the caller.
    bool should_give_way() const noexcept {
        const bool is_worker = pool->on_own_worker();
        if (is_worker && pool->should_give_way(pool->ageing().key({priority}).value)) return true;
        if (!limiter) return false;

        // Whether an inner limit is waiting cannot be told without the lock.
        const bool may_have_rival = limiter->outer || limiter->counts_waits() ||
                                    (is_worker && pool->backlog().runnable() != 0);
        return may_have_rival && limiter->has_had_its_time() && !pool->life().is_finished();
    }

    // For a set of one offer, which is not watched and has nothing to destroy. Returns true if
    // nobody had taken that. A guest runs it through join() instead, which puts the thread inside
    // the pool meanwhile.
    bool take_back() noexcept {
        Fork fork;
        if (pool->is_forked_child() || !runner_.counts.is_running()) return false;
        if (!ForkScheduler::deque_of(runner_).pop(this, fork)) return false;
        forget_pending();
        pool->reporter().trace(Event::completed);
        runner_.counts.start_nested();
        runner_.counts.complete_nested();
        runner_.counts.release_nested();
        return true;
    }

    // Throws std::runtime_error in a forked child, where the helpers' work is lost.
    void join();

    // For a thread that has a limit's permit, once no work is left. The rest end under that permit,
    // so that the caller does not wait for each to come to the front of the limit's queue.
    void finish_the_rest() {
        for (Fork fork; take_deferred(fork);) forks().run(*runner_for(pool), fork);
        const Limiter::Request request{Limiter::Pick::own, limiter};
        while (Limiter::Taken* const other = limiter->take(*this, request, nullptr)) {
            limiter->finish(*other, runner_for(pool), limiter, Permits::current());
        }
    }

    // The owner does this before it waits, since a Join looks only in the limit.
    void pass_deferred_to_limit() noexcept {
        for (Fork fork; take_deferred(fork);) forks().pass_to_limit(fork);
    }

private:
    ForkScheduler& forks() const noexcept { return ForkScheduler::of(*pool); }

    bool take_deferred(Fork& fork) noexcept {
        ForkScheduler::Cursor cursor;
        return limiter && !pool->is_forked_child() && forks().take_for(*this, false, cursor, fork);
    }

    THREADPOOL_DETAIL_NOINLINE void abandon() noexcept {
        pass_deferred_to_limit();
        Join(*this).abandon();
    }

    Runner& runner_;
};

}  // namespace threadpool::detail
