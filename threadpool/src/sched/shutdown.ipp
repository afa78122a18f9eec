// Waiting for a pool, and stopping it.
//
// After end():
//  1. The phase is `ending`. Outsiders are refused, those waiting for room too. A pause is over.
//  2. The workers run what is queued, and what those tasks submit.
//  3. Whoever finds the pool quiescent makes the phase `ended`, and closes the worker set.
//
// After finish():
//  1. The queue is held, so no task starts.
//  2. The phase is `finished`. Everyone is refused.
//  3. The worker set is closed.
//
// Then, in both cases:
//  4. Each worker retires when it has no task. It runs its stop hook and releases its slot.
//  5. Queued tasks are dropped by a worker that leaves, a thread that waits, or a producer that
//     pushed too late, whichever comes first. finish() itself never runs a destructor. A borrowing
//     pool that has no worker asks for one to do it, and a thread that waits withdraws the request.
//  6. Each thread reports its exit after its thread_local destructors, and join() becomes true.
//  7. The last share frees the scheduler, once no producer has a PushGuard.

#include <stdexcept>
#include <string>

#include "../../detail/errors.hh"
#include "brief_wait.hh"
#include "scheduler.hh"

namespace threadpool::detail {

void Scheduler::end() noexcept {
    admission_.advance(Phase::ending);
    queue_.set_flow(RunQueue::Flow::draining);
    notify_if_work_pending();
    on_maybe_idle();
    count_lock_wait();
}

void Scheduler::finish() noexcept {
    queue_.set_flow(RunQueue::Flow::stopped);
    admission_.advance(Phase::finished);
    close_workers();
    quiescence_.notify();
    forks_.wake_all_waiters();
    count_lock_wait();
}

void Scheduler::clear() noexcept {
    if (!limits_.empty() && tasks_.not_started() != 0) limits_.drop_tasks();
    RunQueue::Backlog backlog;
    queue_.detach(backlog);
    admission_.on_room();  // First, because the destructors may wait for that room.
    count_lock_wait();
    std::size_t dropped = 0;
    for (QueuedTask queued; backlog.take(queued);) {
        const InsidePool inside(*this, InsidePool::Kind::dropping);
        if (queued.is_counted()) {
            tasks_.add_discarded();
            ++dropped;
        }
        queued.task.destroy();
    }
    if (dropped != 0) {
        trace(Event::discarded, dropped);
        tasks_.add_destroyed(dropped);
        on_tasks_gone();
    }
    forks_.clear();
}

bool Scheduler::wait(Deadline deadline) {
    refuse_own_wait("wait()");
    notify_if_work_pending();  // Tries again to make a thread, if that failed before.
    if (!await(quiescence_, deadline, [this] { return tasks_.is_quiescent(); })) return false;
    first_error_.rethrow();
    return true;
}

bool Scheduler::join(Deadline deadline) noexcept {
    if (pool_waits_for_caller()) return false;
    notify_if_work_pending();
    if (!await(thread_changes_, deadline, [this] { return workers_.join(0); })) return false;
    return !finished() || await(quiescence_, deadline, [this] { return tasks_.is_quiescent(); });
}

std::size_t Scheduler::drain(Deadline deadline) {
    refuse_own_wait("shutdown()");
    const std::uint64_t before = tasks_.discarded();
    end();
    if (!await(quiescence_, deadline, [this] { return tasks_.is_quiescent(); })) finish();
    join(no_deadline);
    return static_cast<std::size_t>(tasks_.discarded() - before);
}

// Waits for every worker but the calling one.
void Scheduler::shut_down() noexcept {
    finish();
    const std::size_t self = on_own_worker() ? 1 : 0;
    await(thread_changes_, no_deadline, [this, self] { return workers_.join(self); });
    callbacks_share_.reset();
}

// If there is no worker, no exit will wake join().
void Scheduler::close_workers() noexcept {
    workers_.close();
    if (!finished()) withdraw_requests();
    thread_changes_.notify();
}

void Scheduler::withdraw_requests() noexcept {
    while (WorkerSlot* slot = borrower_ ? borrower_->lender->withdraw(*borrower_) : nullptr) {
        workers_.end_request(*slot);
        thread_changes_.notify();
    }
}

// Called after finish(), and after each lent thread's slot is vacant. So the later of the two asks.
void Scheduler::request_thread_to_drop() noexcept {
    if (!borrower_ || !has_tasks_to_drop()) return;
    if (WorkerSlot* const slot = workers_.spawn_if_none()) request_thread(*slot);
}

bool Scheduler::pool_waits_for_caller() const noexcept {
    return is_insider() || InsidePool::is(*this, InsidePool::Kind::dropping) ||
           InsidePool::is(*this, InsidePool::Kind::reserved);
}

void Scheduler::refuse_own_wait(const char* call) const {
    if (!pool_waits_for_caller()) return;
    throw_error(
        std::logic_error(std::string("threadpool: ") + call +
                         " would never return in the pool's own task or worker, or while the "
                         "pool is constructing or dropping a task on this thread"));
}

// A running task may be waiting for a dropped one's future, so dropping comes first.
template <typename Condition>
bool Scheduler::await(EventCount& event, Deadline deadline, Condition condition) noexcept {
    const auto is_met = [this, &condition] {
        const bool met = condition();
        if (!finished()) return met;
        clear();
        withdraw_requests();
        return condition();
    };
    if (is_met()) return true;
    if (deadline == no_waiting) return false;
    const SuspendedLoan while_waiting;
    if (borrower_) {
        borrower_->lender->retry();
        const bool is_adaptive = options_.waiting == Waiting::adaptive;
        if (is_adaptive && per_thread<BriefWait>().yield_until(is_met)) return true;
    }
    return event.wait_until(deadline, is_met);
}

// Call it after completing a task and finding no other, or after dropping or withdrawing one. Of
// two threads that do so at once, the fence in has_waiters() lets at least one see both changes.
void Scheduler::on_maybe_idle() noexcept {
    if (is_forked_child()) return;
    const bool awaited = quiescence_.has_waiters();
    const bool ending = admission_.phase() == Phase::ending;
    const auto is_quiescent = [this] { return tasks_.is_quiescent(); };
    if (!(awaited || ending) || !is_quiescent()) return;
    if (ending && admission_.end_if(is_quiescent)) close_workers();
    quiescence_.notify();
}

// Tasks have gone without running.
void Scheduler::on_tasks_gone() noexcept {
    workers_.review();
    on_maybe_idle();
    count_lock_wait();
}

}  // namespace threadpool::detail
