// Waiting for a set of forks.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "../../detail/compiler.hh"
#include "../../detail/no_destructor.hh"
#include "../../detail/scope_exit.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

// Gives the calling thread a runner for a pool: the one that it has, or else a guest's.
class Participant {
public:
    THREADPOOL_DETAIL_ALWAYS_INLINE explicit Participant(Scheduler& pool) noexcept
        : runner_(Frame::runner_for(pool)) {
        if (!runner_) borrow(pool);
    }
    Participant(const Participant&) = delete;
    Participant& operator=(const Participant&) = delete;
    ~Participant() {
        if (visit_) leave();
    }

    // Null if out of memory.
    Runner* runner() const noexcept { return runner_; }

private:
    struct Visit {
        Visit(Scheduler& host, Runners::Guest& runner) noexcept
            : pool(host.shared_from_this()), guest(runner), frame(&runner, nullptr) {}

        std::shared_ptr<Scheduler> pool;
        Runners::Guest& guest;
        Frame frame;
    };

    THREADPOOL_DETAIL_NOINLINE void borrow(Scheduler& pool) noexcept {
        Runners::Guest* const guest = pool.forks().runners().borrow();
        if (guest) visit_.emplace(pool, *guest);
        runner_ = guest;
    }

    THREADPOOL_DETAIL_NOINLINE void leave() noexcept {
        if (visit_->pool->is_forked_child()) return keep_for_ever(std::move(visit_->pool));
        visit_->guest.release();
        visit_->pool->on_guest_gone();
    }

    Runner* runner_;
    std::optional<Visit> visit_;
};

// One thread's wait for a set. In a forked child it gives up, and is false.
class Join {
public:
    Join(Scheduler& pool, TaskSet& set) noexcept : pool_(pool), forks_(pool.forks()), set_(set) {}

    // Runs the set's tasks, and those that they are waiting for, until it is done.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool help(Runner& runner) {
        if (set_.limit) return help_within_limit(runner);
        while (!set_.is_done()) {
            if (pool_.is_forked_child()) return false;
            if (!runner.deque.pop(&set_, fork_) && !await_task(true)) break;
            forks_.run(runner, fork_);
            if (!runner.counts.is_running()) pool_.on_maybe_idle();
        }
        return true;
    }

    // Drops the set's tasks, and waits for those that are running.
    THREADPOOL_DETAIL_NOINLINE bool abandon() noexcept {
        while (!set_.is_done()) {
            if (pool_.is_forked_child()) return false;
            if (await_task(false)) forks_.drop(fork_);
        }
        return true;
    }

    // Runs no task, but drops those that will never run. False if the deadline passed first.
    bool watch(Deadline deadline) noexcept {
        pool_.notify_if_work_pending();  // Tries again to make a thread, if that failed before.
        while (!set_.is_done()) {
            const bool drops = is_doomed();
            bool taken = drops && take(false);
            if (!taken && (deadline == no_waiting || Clock::now() >= deadline)) return false;
            if (!taken) {
                const SuspendedLoan while_waiting;
                forks_.sleep(set_, drops, deadline, [&] {
                    return set_.is_done() || drops != is_doomed() ||
                           (drops && (taken = take(false)));
                });
            }
            if (taken) forks_.drop(fork_);
        }
        return true;
    }

private:
    // The last tasks are usually about to end, and a sleep would add more than this.
    static constexpr std::chrono::microseconds spin_time{40};

    bool is_doomed() const noexcept { return set_.cancelled() || pool_.finished(); }
    bool take(bool nested) noexcept { return forks_.take_for(set_, nested, cursor_, fork_); }

    // False if the set is done first.
    THREADPOOL_DETAIL_NOINLINE bool await_task(bool nested) noexcept {
        bool taken = false;
        const auto ready = [&] { return set_.is_done() || (taken = take(nested)); };
        while (!ready() && !spin_until(Clock::now() + spin_time, ready)) {
            sleep_unless(ready);
            if (taken) break;
        }
        return taken;
    }

    // It runs a task only with a permit. A thread that the pool cannot spare may pass the tasks
    // that are ahead in the line, since no other may be left to run them.
    THREADPOOL_DETAIL_NOINLINE bool help_within_limit(Runner& runner) {
        Limit& limit = *Limit::retain(set_.limit);
        const UnwindGuard release([&limit] { Limit::release(&limit); });
        const bool may_pass_others = pool_.is_insider();
        while (!set_.is_done()) {
            if (pool_.is_forked_child()) return false;
            bool dropped = false;
            bool taken = false;
            const auto ready = [&] {
                return set_.is_done() || (is_doomed() && (dropped = take(false))) ||
                       (taken = limit.take_with_permit(set_, may_pass_others, fork_));
            };
            if (!ready()) sleep_unless(ready);
            if (dropped) forks_.drop(fork_);
            if (!taken) continue;
            const Permit permit(limit);
            const DestroyOnExit permit_on_exit(permit);
            forks_.run(runner, fork_);
            if (!runner.counts.is_running()) pool_.on_maybe_idle();
        }
        return true;
    }

    // The pool's own worker waits only for threads that are running, and so keeps its loan.
    template <typename Ready>
    void sleep_unless(Ready ready) noexcept {
        std::optional<SuspendedLoan> while_waiting;
        if (!pool_.on_own_worker()) while_waiting.emplace();
        forks_.sleep(set_, true, no_deadline, ready);
    }

    Scheduler& pool_;
    ForkScheduler& forks_;
    TaskSet& set_;
    ForkScheduler::Cursor cursor_;
    Fork fork_;
};

}  // namespace threadpool::detail
