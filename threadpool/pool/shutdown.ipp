// The steps by which a pool stops.
//
// After end():
//  1. The phase is `ending`. Outsiders are refused, those waiting for room too. A pause is over.
//  2. The workers run what is queued, and what those tasks submit.
//  3. Whoever finds the pool quiescent, with no Dependents holding it back, makes the phase
//     `ended`, and dismisses the workers. A destructor that drains calls finish() instead.
//
// After finish(), the phase is `finished`. No task starts, everyone is refused, and the workers are
// dismissed.
//
// Then, in both cases:
//  4. Each worker retires when it has no task. It runs its stop hook and releases its record.
//  5. Queued tasks are dropped by a worker that leaves, a thread that waits, or a producer that
//     pushed too late, whichever comes first. finish() itself never runs a destructor. If every
//     worker is blocked, or a borrowing pool has none, the pool starts one more to do it.
//  6. Each thread reports its exit after its thread_local destructors, and join() becomes true.
//  7. The last reference frees the scheduler, once no producer has a PushGuard.

#include <exception>
#include <stdexcept>
#include <string>

#include "../../thread.hh"
#include "../base/errors.hh"
#include "../blocking.hh"
#include "../sync/offloader.hh"
#include "../sync/parking_lot.hh"
#include "scheduler.hh"

namespace threadpool::detail {

THREADPOOL_DETAIL_COLD void Shutdown::end(Dropper dropper) noexcept {
    pool_.admission().close(Phase::ending);
    pool_.sources().on_phase_change();
    pool_.on_resumed();
    tell_dependents(Phase::ending, dropper);
    on_maybe_idle();
}

THREADPOOL_DETAIL_COLD void Shutdown::finish(Dropper dropper) noexcept {
    pool_.queue().halt([this] { pool_.admission().close(Phase::finished); });
    pool_.sources().on_phase_change();
    dismiss_workers();
    notify_event(this);
    if (pool_.tasks().not_started() != 0) {
        Atomic<std::size_t>& uncleared = per_process<UnclearedPools>().count;
        uncleared.fetch_add(1, std::memory_order_seq_cst);
        if (is_uncleared_.exchange(true)) uncleared.fetch_sub(1, std::memory_order_relaxed);
        ParkingLot::instance().broadcast(topic::finish);
    }
    pool_.reporter().count_lock_wait();
    tell_dependents(Phase::finished, dropper);
}

void Shutdown::clear() noexcept {
    offload([pool = pool_.shared_from_this()] { pool->shutdown().clear_here(); });
}

THREADPOOL_DETAIL_COLD void Shutdown::clear_here() noexcept {
    RunQueue::Detached detached;
    pool_.queue().detach(detached);
    pool_.admission().on_room();  // This comes first, because the destructors may wait for room.
    pool_.reporter().count_lock_wait();
    std::size_t dropped = 0;
    for (QueuedTask queued; detached.take(queued);) {
        const InsidePool inside(pool_, InsidePool::Kind::dropping);
        if (!queued.is_proxy()) {
            pool_.tasks().add_discarded();
            ++dropped;
        }
        queued.task.destroy();
    }
    if (dropped != 0) {
        pool_.reporter().trace(Event::discarded, dropped);
        pool_.tasks().add_destroyed(dropped);
        on_tasks_gone();
    }
    for (TaskSource& source : pool_.sources()) source.clear();
    if (pool_.life().is_finished() && pool_.tasks().not_started() == 0) count_as_cleared();
    if (Dependents* const others = dependents()) others->clear_if_unattended();
}

void Shutdown::discard(FunctionRef<void()> destroy, InsidePool::Reason reason) noexcept {
    {
        const InsidePool inside(pool_, InsidePool::Kind::dropping, nullptr, reason);
        pool_.tasks().add_discarded();
        pool_.reporter().trace(Event::discarded);
        destroy();
    }
    pool_.tasks().add_destroyed(1);
    on_tasks_gone();
}

void Shutdown::accept_and_discard(FunctionRef<void()> destroy, InsidePool::Reason reason) noexcept {
    const auto alive = pool_.shared_from_this();
    never_queued_.fetch_add(1, std::memory_order_relaxed);
    pool_.tasks().enter(1).accept();
    pool_.reporter().trace(Event::submitted);
    discard(destroy, reason);
}

bool Shutdown::on_worker_leaving() noexcept {
    on_worker_resting();
    if (!pool_.life().is_finished()) return false;
    clear();
    if (is_closed_by_worker_) on_joined();
    return true;
}

Dependents& Shutdown::add_dependents(std::unique_ptr<Dependents> added) noexcept {
    Dependents* found = nullptr;
    const bool is_first = dependents_.compare_exchange_strong(
        found, added.get(), std::memory_order_seq_cst, std::memory_order_seq_cst);
    return is_first ? *added.release() : *found;
}

bool Shutdown::wait(Deadline deadline) {
    refuse_own_wait("wait()");
    pool_.waker().retry();
    const auto await_idle = [this, deadline] { return await(Goal::idle, deadline); };
    const bool has_parked_workers = deadline != no_waiting && !pool_.threads().lends;
    const bool is_idle =
        has_parked_workers ? pool_.wake_order().wait(deadline, await_idle) : await_idle();
    if (!is_idle) {
        require_no_deadlock(deadline);
        return false;
    }
    first_error_.rethrow();
    return true;
}

THREADPOOL_DETAIL_COLD bool Shutdown::join(Deadline deadline) noexcept {
    if (pool_waits_for_caller()) return false;
    pool_.waker().retry();
    const auto have_left = [this] { return pool_.workers().join(0) && are_dependents_cleared(); };
    if (!await(&pool_.waker(), deadline, have_left)) return false;
    if (pool_.life().is_finished() && !await(Goal::idle, deadline)) return false;
    if (pool_.life().is_over()) on_joined();
    return true;
}

THREADPOOL_DETAIL_COLD std::size_t Shutdown::drain(Deadline deadline) {
    refuse_own_wait("shutdown()");
    const std::uint64_t before = pool_.tasks().discarded();
    end(Dropper::caller);
    pool_.waker().retry();
    if (!await(Goal::drained, deadline)) finish(Dropper::caller);
    join(no_deadline);
    return static_cast<std::size_t>(pool_.tasks().discarded() - before);
}

THREADPOOL_DETAIL_COLD void Shutdown::drain_on_destruction() noexcept {
    uncaught_exceptions_ = std::uncaught_exceptions();
}

THREADPOOL_DETAIL_COLD void Shutdown::on_destruction() noexcept {
    const bool drains = uncaught_exceptions_.has_value();
    if (drains && std::uncaught_exceptions() > *uncaught_exceptions_) {
        close();
        return;
    }
    if (drains && !pool_.life().is_finished()) run_queued_tasks();
    if (pool_.is_forked_child()) return;
    if (pool_.life().is_finished()) {
        close();
        return;
    }

    // Nobody has asked for what is still queued to be dropped.
    const std::uint64_t before = dropped_from_queues();
    close();
    const std::uint64_t after = dropped_from_queues();
    if (after > before) report_dropped(after - before);
}

// Timers and suspended Tasks are not waited for, but a running task may be waiting for one. So they
// are ended whenever nothing else can move.
THREADPOOL_DETAIL_COLD void Shutdown::run_queued_tasks() noexcept {
    is_closing_.store(true, std::memory_order_seq_cst);
    end(Dropper::caller);
    if (Dependents* const others = dependents()) others->on_closing();
    const auto is_over = [this] {
        return pool_.tasks().is_quiescent() || pool_.life().is_finished();
    };
    if (pool_.is_forked_child() || is_over()) return;

    const Blocking blocking;  // If the caller is the pool's own worker, a spare takes its place.
    pool_.waker().retry();
    const auto has_pending = [this] { return dependents() && dependents()->has_any(); };
    for (;;) {
        await(this, no_deadline,
              [&] { return is_over() || (is_stuck() && (has_pending() || is_stuck_for_good())); });
        if (is_over()) return;
        if (has_pending()) {
            dependents()->drop_all();
        } else if (is_stuck_for_good()) {
            return;
        }
    }
}

// Whether no worker can go on by itself.
bool Shutdown::is_stuck() const noexcept {
    return pool_.workers().are_all_resting() &&
           (pool_.backlog().runnable() == 0 || pool_.workers().is_stalled());
}

// For a pool that is stuck: what is left may be waiting for the caller, or has no thread to run on.
bool Shutdown::is_stuck_for_good() const noexcept {
    return pool_waits_for_caller() || (pool_.workers().is_stalled() && pool_.workers().size() == 0);
}

// A timer or a Task that is dropped was waiting elsewhere, and is left out.
std::uint64_t Shutdown::dropped_from_queues() const noexcept {
    const std::uint64_t discarded = pool_.tasks().discarded();
    return discarded - std::min(discarded, never_queued_.load(std::memory_order_relaxed));
}

THREADPOOL_DETAIL_COLD void Shutdown::report_dropped(std::uint64_t count) noexcept {
    std::exception_ptr error;
    THREADPOOL_DETAIL_TRY {
        error = std::make_exception_ptr(std::runtime_error(
            "threadpool: the pool " + pool_.config().format + " was destroyed, and dropped " +
            std::to_string(count) + (count == 1 ? " queued task" : " queued tasks") +
            "; call wait() or finish() first"));
    }
    THREADPOOL_DETAIL_CATCH(...) {
        error = std::current_exception();
    }
    pool_.reporter().count(Event::failed);
    pool_.report_unhandled(error, get_thread_name());
}

THREADPOOL_DETAIL_COLD void Shutdown::close() noexcept {
    finish(Dropper::caller);
    const std::size_t self = pool_.on_own_worker() ? 1 : 0;
    await(&pool_.waker(), no_deadline, [this, self] {
        return pool_.workers().join(self) && (pool_waits_for_caller() || are_dependents_cleared());
    });
    if (self == 0) {
        on_joined();
    } else {
        is_closed_by_worker_ = true;
    }
}

void Shutdown::on_joined() noexcept {
    is_joined_.store(true, std::memory_order_release);
    if (Dependents* const others = dependents()) others->on_joined();
}

void Shutdown::tell_dependents(Phase phase, Dropper dropper) const noexcept {
    if (Dependents* const others = dependents()) others->on_stop(phase, dropper);
}

bool Shutdown::are_dependents_cleared() const noexcept {
    return !dependents() || dependents()->clear();
}

// If there is no worker, no exit will wake join(). A finished pool leaves its requests for threads
// to whoever drops its tasks.
void Shutdown::dismiss_workers() noexcept {
    pool_.workers().dismiss();
    if (!pool_.life().is_finished()) pool_.threads().withdraw();
    pool_.waker().notify_thread_change();
}

bool Shutdown::has_tasks_to_drop() const noexcept {
    return pool_.life().is_finished() && pool_.backlog().size() != 0 &&
           pool_.tasks().not_started() != 0;
}

// It is called after finish(), after a worker blocks, and after a lent thread has gone back. So
// whichever of those comes last starts the worker.
void Shutdown::ensure_dropping() noexcept {
    if (!has_tasks_to_drop()) return;
    WorkerRecord* const record = pool_.workers().spawn_if_none_is_free(pool_.threads().lends);
    if (record) pool_.waker().try_start(*record);
}

void Shutdown::count_as_cleared() noexcept {
    if (is_uncleared_.exchange(false)) {
        per_process<UnclearedPools>().count.fetch_sub(1, std::memory_order_relaxed);
    }
}

bool Shutdown::pool_waits_for_caller() const noexcept {
    return is_inside(&pool_) || InsidePool::find(&pool_, InsidePool::Kind::dropping) ||
           InsidePool::find(&pool_, InsidePool::Kind::reserved);
}

THREADPOOL_DETAIL_COLD void Shutdown::refuse_own_wait(const char* call) const {
    if (!pool_waits_for_caller()) return;
    throw_error(
        std::logic_error(std::string("threadpool: ") + call +
                         " would never return in the pool's own task or worker, or while the "
                         "pool is constructing or dropping a task on this thread"));
}

// A running task may be waiting for a dropped one's future, so dropping comes first.
bool Shutdown::await(const void* event, Deadline deadline, FunctionRef<bool()> condition) noexcept {
    const auto is_met = [this, &condition] {
        if (Dependents* const others = dependents()) others->clear_if_unattended();
        const bool met = condition();
        if (!pool_.life().is_finished()) return met;
        clear();
        pool_.threads().withdraw();
        return condition();
    };
    return await_event(event, deadline, is_met, {WaitReason::Kind::pool, &pool_});
}

bool Shutdown::await(Goal goal, Deadline deadline) noexcept {
    return await(this, deadline, [this, goal] { return has_reached(goal); });
}

// A task may add the dependents, and end, between the first two looks.
bool Shutdown::has_reached(Goal goal) const noexcept {
    const auto is_quiescent = [this] { return pool_.tasks().is_quiescent(); };
    if (!dependents() && !is_quiescent()) return false;
    return !dependents() || dependents()->has_reached(goal, is_quiescent);
}

// Of two threads that call it at once, the fence in has_waiters() lets at least one see both
// changes.
void Shutdown::on_maybe_idle() noexcept {
    if (pool_.is_forked_child()) return;
    const bool awaited = has_waiters(this);
    if (unlikely(is_closing())) {
        notify_event(this);
        return;
    }
    const bool ending = pool_.life().phase() == Phase::ending;
    if (!(awaited || ending) || !has_reached(Goal::idle)) return;
    if (ending && pool_.admission().end_if([this] { return has_reached(Goal::drained); })) {
        dismiss_workers();
        tell_dependents(Phase::ended, Dropper::another_thread);
    }
    pool_.wake_order().on_quiescent();
    notify_event(this);
}

void Shutdown::on_tasks_gone() noexcept {
    pool_.workers().review();
    on_maybe_idle();
    pool_.reporter().count_lock_wait();
}

}  // namespace threadpool::detail
