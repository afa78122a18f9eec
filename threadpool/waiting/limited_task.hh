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
    timed,  // It runs one only if that needs a waiting task's permit, which no worker can have.
};

// A task that a waiter has taken out of a limit, and has yet to run or drop.
class LimitedTask {
public:
    enum class Order : std::uint8_t {
        any,     // It is a fork, which may pass others in the queue.
        strict,  // It is a future's, which passes others only under the limit's own permit.
    };

    LimitedTask() = default;
    LimitedTask(const LimitedTask&) = delete;
    LimitedTask& operator=(const LimitedTask&) = delete;
    ~LimitedTask() { assert(!taken_); }

    // Takes a task of `work`, or one that is ahead of it. If this is false, try again when `wait`
    // has news, or one of the topics is broadcast. The caller keeps the pool and the limiter alive
    // until after run().
    bool take(Scheduler& pool, Limiter& limiter, Awaited& work, Order order, Help help, Wait& wait,
              Topics& topics) noexcept {
        pool_ = &pool;
        limiter_ = &limiter;
        wait_ = &wait;
        lender_ = nullptr;
        has_met_permits_ = false;
        topics |= topic::of_pool(&pool);

        // It is read once, so that the choices below agree.
        const bool is_stalled = help != Help::timed && pool.needs_help();
        const bool is_eager = help == Help::eager || is_stalled;
        const auto take_under = [&](const Permits& permits) {
            has_met_permits_ = true;
            return take_under_permits(permits, work, order, is_eager);
        };
        if (Permits::covers(limiter) && take_under(*Permits::current())) return true;
        wait.open();
        if (order == Order::any && take_fork_with_free_permits(work, help, is_stalled)) return true;
        wait.open_to_borrow();
        if (wait.is_open()) lender_ = WaitGraph::instance().borrow(wait, take_under);
        if (lender_) return true;

        // A future's task is left to the workers while there are any. Running what is ahead of it
        // comes last, because that task could then borrow the permits of this thread's tasks.
        return order == Order::strict && is_stalled && is_inside(&pool) &&
               try_take(work, {Pick::first}, nullptr);
    }

    explicit operator bool() const noexcept { return taken_ != nullptr; }

    // Whether the last take() had any permits, or any to borrow. If not, only news or a broadcast
    // can let the waiter have a future's task on any of the pool's limits.
    bool has_met_permits() const noexcept { return has_met_permits_; }

    // With no memory for a runner, it drops the task, since no other thread might run it.
    void run() {
        const UnwindGuard give_back([this] {
            if (lender_ && !pool_->is_forked_child()) WaitGraph::instance().give_back(*lender_);
        });
        const Visit visit(*pool_);
        Limiter::Taken& taken = *taken_;
        taken_ = nullptr;
        limiter_->finish(taken, visit.runner(), held_, permits_);
        if (visit.runner()) after_helping(*pool_, *visit.runner());
    }

private:
    using Pick = Limiter::Pick;

    // The permits of outer limits alone let no future's task pass. But no worker can run the tasks
    // ahead either, if those permits are all taken. So then the waiter runs them.
    bool take_under_permits(const Permits& permits, Awaited& work, Order order,
                            bool is_eager) noexcept {
        const Limiter* const held = permits.innermost_held(*limiter_);
        if (!held) return false;
        const bool may_pass = held == limiter_ || order == Order::any;
        const bool only_if_full = !may_pass || !is_eager;
        return try_take(work, {may_pass ? Pick::own : Pick::first, held, only_if_full}, &permits);
    }

    // A waiter that is inside the pool may hold its only worker, and so need not queue.
    bool take_fork_with_free_permits(Awaited& work, Help help, bool is_stalled) noexcept {
        const bool is_insider = is_inside(pool_);
        if (help != Help::eager) {
            return is_insider && is_stalled && try_take(work, {Pick::own}, nullptr);
        }
        return try_take(work, {is_insider || is_stalled ? Pick::own : Pick::own_if_first}, nullptr);
    }

    bool try_take(Awaited& work, const Limiter::Request& request, const Permits* permits) noexcept {
        held_ = request.held;
        permits_ = permits;
        taken_ = limiter_->take(work, request, wait_);
        return taken_ != nullptr;
    }

    Limiter::Taken* taken_ = nullptr;
    Scheduler* pool_ = nullptr;
    Limiter* limiter_ = nullptr;
    Wait* wait_ = nullptr;
    const Limiter* held_ = nullptr;
    const Permits* permits_ = nullptr;  // They include those that are held.
    Wait* lender_ = nullptr;            // It has lent them, unless they are the thread's own.
    bool has_met_permits_ = false;
};

}  // namespace threadpool::detail
