// When a waiter may run a task of a limit. This is the rule of waiting, as it applies to limits.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>

#include "../pool/scheduler.hh"
#include "frame.hh"
#include "wait.hh"

namespace threadpool::detail {

// How readily a waiter runs the tasks that it waits for.
enum class Help : std::uint8_t {
    eager,        // It needs them all, however long they take.
    last_resort,  // It runs one only if no worker is left that could.
    timed,        // It runs one only if that needs a waiting task's turn, which no worker can have.
};

// A task that a waiter has taken out of a limit, and has yet to run or drop.
class LimitedTask {
public:
    enum class Order : std::uint8_t {
        any,     // It is a fork, which may pass others in the line.
        strict,  // It is a future's, which passes others only inside the limit's own turn.
    };

    LimitedTask() = default;
    LimitedTask(const LimitedTask&) = delete;
    LimitedTask& operator=(const LimitedTask&) = delete;
    ~LimitedTask() { assert(!taken_); }

    // Takes a task of `work`, or one that is ahead of it. If this is false, it has added the topics
    // to wait for. The caller keeps the pool and the limiter alive until after run().
    bool take(Scheduler& pool, Limiter& limiter, Awaited& work, Order order, Help help, Wait& wait,
              Topics& topics) noexcept {
        pool_ = &pool;
        limiter_ = &limiter;
        lender_ = nullptr;
        topics |= topic::of_pool(&pool);

        // It is read once, so that the choices below agree.
        const bool is_stalled = help != Help::timed && pool.needs_help();
        const bool is_eager = help == Help::eager || is_stalled;
        if (Permits::covers(limiter) && take_in_turn(*Permits::current(), work, order, is_eager)) {
            return true;
        }
        wait.open();
        if (order == Order::any && take_fork_with_free_permits(work, help, is_stalled)) return true;
        if (Wait::is_traceable()) {
            topics |= topic::permits;
            lender_ = WaitGraph::instance().borrow(
                [&](const Permits& turn) { return take_in_turn(turn, work, order, is_eager); });
            if (lender_) return true;
        }

        // A future's task is left to the workers while there are any. Running what is ahead of it
        // comes last, because that task could then borrow the turns of this thread's tasks.
        return order == Order::strict && is_stalled && is_inside(&pool) &&
               try_take(work, {Pick::first}, nullptr);
    }

    explicit operator bool() const noexcept { return taken_ != nullptr; }

    // With no memory for a runner, it drops the task, since no other thread might run it.
    void run() {
        const UnwindGuard give_back([this] {
            if (lender_ && !pool_->is_forked_child()) WaitGraph::instance().give_back(*lender_);
        });
        const Visit visit(*pool_);
        limiter_->finish(*std::exchange(taken_, nullptr), visit.runner(), held_, turn_);
        if (visit.runner()) after_helping(*pool_, *visit.runner());
    }

private:
    using Pick = Limiter::Pick;

    // A turn that has only the outer permits lets no future's task pass. But then no worker can run
    // the tasks ahead either, if those permits are all taken, so the waiter does.
    bool take_in_turn(const Permits& turn, Awaited& work, Order order, bool is_eager) noexcept {
        const Limiter* const held = turn.innermost_held(*limiter_);
        if (!held) return false;
        const bool may_pass = held == limiter_ || order == Order::any;
        return try_take(work, {may_pass ? Pick::own : Pick::first, held, !may_pass || !is_eager},
                        &turn);
    }

    // A waiter that is inside the pool may hold its only worker, and so need not queue.
    bool take_fork_with_free_permits(Awaited& work, Help help, bool is_stalled) noexcept {
        const bool is_insider = is_inside(pool_);
        if (help != Help::eager) {
            return is_insider && is_stalled && try_take(work, {Pick::own}, nullptr);
        }
        return try_take(work, {is_insider || is_stalled ? Pick::own : Pick::own_if_first}, nullptr);
    }

    bool try_take(Awaited& work, const Limiter::Request& request, const Permits* turn) noexcept {
        held_ = request.held;
        turn_ = turn;
        taken_ = limiter_->take(work, request);
        return taken_ != nullptr;
    }

    Limiter::Taken* taken_ = nullptr;
    Scheduler* pool_ = nullptr;
    Limiter* limiter_ = nullptr;
    const Limiter* held_ = nullptr;
    const Permits* turn_ = nullptr;  // It has the permits that are held.
    Wait* lender_ = nullptr;         // It has lent that turn, unless that is the thread's own.
};

}  // namespace threadpool::detail
