// A submission's way in: it enters a PushGuard, is let in, is pushed, and wakes a worker if it
// must.

#include <algorithm>
#include <new>
#include <type_traits>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../../detail/scope_exit.hh"
#include "scheduler.hh"

namespace threadpool::detail {
namespace {

constexpr std::size_t most_steps_under_lock = tuned(64);  // See RunQueue::push.

std::size_t count_of(const QueuedTask& /*task*/) noexcept {
    return 1;
}
std::size_t count_of(const TaskBlock& block) noexcept {
    return block.size();
}
std::size_t count_of(const LimitedTask& /*task*/) noexcept {
    return 1;
}
template <typename Tasks>
const Limit* limit_of(const Tasks& /*tasks*/) noexcept {
    return nullptr;
}
const Limit* limit_of(const LimitedTask& task) noexcept {
    return &task.limit;
}
QueuedTask* first_of(LimitedTask& task) noexcept {
    return &task.task;
}
QueuedTask* first_of(QueuedTask& task) noexcept {
    return &task;
}
QueuedTask* first_of(TaskBlock& block) noexcept {
    return block.begin();
}

}  // namespace

// A task for the FIFO of an open pool with no bound costs two locked instructions: its ticket and
// its slot. Any other takes the general way.
THREADPOOL_DETAIL_ALWAYS_INLINE bool Scheduler::submit_one(Priority priority,
                                                           QueuedTask& task) noexcept {
    if (unlikely(priority.value != 0) || unlikely(ageing_.is_on()) ||
        unlikely(admission_.max_queued() != 0) || unlikely(!queue_.fifo_is_open()) ||
        unlikely(!is_open_with_worker())) {
        return submit(priority, task);
    }
    WorkerCounts* const worker = running_worker();
    const PushGuard guard = worker ? worker->enter(1) : tasks_.enter_before_ticket();
    if (unlikely(!guard)) return submit(priority, task);
    task.stamp = guard.next_stamp();
    if (unlikely(task.stamp != 0) && !worker && WaitSampler::is_from_flood(task.stamp)) {
        return push_and_pace(guard, task);
    }
    return push_to_fifo(guard, task);
}

// The look at the pool that counts is the one after the ticket is drawn; see task_counts.hh.
THREADPOOL_DETAIL_ALWAYS_INLINE bool Scheduler::push_to_fifo(PushGuard guard,
                                                             QueuedTask& task) noexcept {
    const PushResult result =
        queue_.try_push_to_fifo(task, [this] { return is_open_with_worker(); });
    if (likely(result != PushResult::not_pushed)) return after_push(guard, result);
    withdraw(guard);
    return submit({}, task);
}

// Two producers that flood the queue at once push no faster than one, and may hold the CPUs that
// the workers need. So one that meets another at the tail yields. The other has just been seen to
// run, and keeps the pace up.
THREADPOOL_DETAIL_NOINLINE bool Scheduler::push_and_pace(PushGuard guard,
                                                         QueuedTask& task) noexcept {
    const auto self = shared_from_this();
    const Atomic<Ticket>& tickets = queue_.fifo_tickets();
    const Ticket before = tickets.load(std::memory_order_relaxed);
    const bool accepted = push_to_fifo(guard, task);
    if (tickets.load(std::memory_order_relaxed) > before + 1) yield_cpu();
    return accepted;
}

template <typename Tasks>
THREADPOOL_DETAIL_NOINLINE bool Scheduler::submit(Priority priority, Tasks& tasks) noexcept {
    const PushGuard guard = try_enter(count_of(tasks), limit_of(tasks), true);
    if (!guard || !workers_.has_worker()) return submit_slowly(priority, tasks, guard);
    return after_push(guard, push(guard, priority, tasks, SIZE_MAX));
}

// `guard` is empty if the submission has yet to be let in.
template <typename Tasks>
THREADPOOL_DETAIL_NOINLINE bool Scheduler::submit_slowly(Priority priority, Tasks& tasks,
                                                         PushGuard guard) noexcept {
    const auto self = shared_from_this();  // The pool may be destroyed while this waits.
    const std::size_t count = count_of(tasks);
    Admitted admitted{guard};
    const auto push_at_once = [&]() -> std::optional<PushResult> {
        if (!workers_.has_worker()) return std::nullopt;
        return push(admitted.guard, priority, tasks, most_steps_under_lock);
    };
    if (!admit(admitted, count, priority, no_deadline, true, push_at_once)) return reject(count);
    return commit(admitted, priority, tasks);
}

// The place is found first, so that a refusal leaves the caller's task untouched.
bool Scheduler::try_submit(Deadline deadline, Priority priority, Limit* limit,
                           FunctionRef<Packed(ErasedTask&)> pack) {
    Admitted admitted{try_enter(1, limit, false)};
    if (!admit(admitted, 1, priority, deadline, false,
               [] { return std::optional<PushResult>(); })) {
        return reject(1);
    }
    QueuedTask queued;
    {
        ScopeExit unless_packed([this, &admitted] { withdraw(admitted.guard, admitted.reserved); });
        const InsidePool inside(*this, InsidePool::Kind::reserved);
        const Packed packed = pack(queued.task);
        if (packed != Packed::task) return packed == Packed::null || reject(1);
        unless_packed.cancel();
    }
    if (limit) {
        LimitedTask limited{*limit, queued};
        if (commit(admitted, priority, limited)) return true;
    } else if (commit(admitted, priority, queued)) {
        return true;
    }
    WatchPoint::unwrap(queued.task);
    queued.task.destroy();
    throw_error(
        std::bad_alloc());  // Not false, which would say that the caller still has its task.
}

// The way in that takes no lock. The guard is empty if the caller must ask Admission.
THREADPOOL_DETAIL_ALWAYS_INLINE PushGuard Scheduler::try_enter(std::size_t count,
                                                               const Limit* limit,
                                                               bool may_overfill) noexcept {
    const bool bounded = admission_.max_queued() != 0 && !(limit && limit->is_saturated());
    if (WorkerCounts* const worker = running_worker()) {
        if ((bounded && !may_overfill) || finished()) return {};
        return worker->enter(count);
    }
    return bounded ? PushGuard() : enter_from_outside(count);
}

// An outsider enters and then reads the phase. end() sets the phase and then reads the task counts.
// So either the pool waits for this submission, or the submission sees that it is too late.
THREADPOOL_DETAIL_ALWAYS_INLINE PushGuard
Scheduler::enter_from_outside(std::size_t count) noexcept {
    if (admission_.phase() != Phase::open) return {};
    const PushGuard guard = tasks_.enter(count);
    if (admission_.phase() == Phase::open) return guard;
    withdraw(guard);
    return {};
}

// True once the submission has a guard and the pool has a worker. The caller holds a share.
//
// A thread that the queue is waiting for never waits for room: an insider, or a thread that holds a
// place already. It goes over the bound if it may, and is refused if not.
bool Scheduler::admit(Admitted& admitted, std::size_t count, Priority priority, Deadline deadline,
                      bool may_overfill,
                      FunctionRef<std::optional<PushResult>()> push_at_once) noexcept {
    if (!admitted.guard) {
        const bool never_waits = is_insider() || InsidePool::is(*this, InsidePool::Kind::reserved);
        const auto on_granted = [&] {
            admitted.guard = tasks_.enter(count);
            admitted.pushed = push_at_once();
            admitted.reserved = !admitted.pushed;
            return !admitted.reserved;
        };
        if (never_waits) deadline = no_waiting;
        std::optional<SuspendedLoan> while_waiting;
        const auto when_full = [&] {
            if (deadline != no_waiting) while_waiting.emplace();
            notify_if_work_pending();  // It may be full only because a thread could not be made.
        };
        const bool granted = admission_.admit({count, priority.value, last_phase_for_caller(),
                                               may_overfill && never_waits, on_granted},
                                              deadline, when_full);
        count_lock_wait();
        if (!granted) return false;
    }
    if (admitted.pushed || ensure_first_worker()) return true;
    withdraw(admitted.guard, admitted.reserved);
    return false;
}

template <typename Tasks>
THREADPOOL_DETAIL_ALWAYS_INLINE PushResult
Scheduler::push(PushGuard guard, Priority priority, Tasks& tasks,
                [[maybe_unused]] std::size_t most_steps) noexcept {
    guard.stamp(first_of(tasks));
    if constexpr (std::is_same_v<Tasks, TaskBlock>) {
        return queue_.push(ageing_.key(priority), tasks, most_steps);
    } else if constexpr (std::is_same_v<Tasks, LimitedTask>) {
        return tasks.limit.push(priority, nullptr, tasks.task);
    } else {
        return queue_.push(ageing_.key(priority), tasks);
    }
}

// False only if out of memory.
template <typename Tasks>
bool Scheduler::commit(const Admitted& admitted, Priority priority, Tasks& tasks) noexcept {
    std::optional<PushResult> result = admitted.pushed;
    if (admitted.reserved) {
        admission_.end_reservation(admitted.guard.count(), [&] {
            result = push(admitted.guard, priority, tasks, most_steps_under_lock);
        });
    }
    if (!result) result = push(admitted.guard, priority, tasks, SIZE_MAX);
    return after_push(admitted.guard, *result);
}

// The tasks may be running by now, and the pool destroyed. Only the guard keeps `this` alive.
THREADPOOL_DETAIL_ALWAYS_INLINE bool Scheduler::after_push(PushGuard guard,
                                                           PushResult result) noexcept {
    if (unlikely(result == PushResult::out_of_memory)) {
        reject(guard.count());
        withdraw(guard);
        return false;
    }

    if (result == PushResult::queued && workers_.idle().has_available()) wake_for(guard);
    count_lock_wait();
    unlikely(finished()) ? accept_and_clear(guard) : accept(guard);
    return true;
}

// Step 1 of idle_workers.hh.
THREADPOOL_DETAIL_ALWAYS_INLINE void Scheduler::wake_for(PushGuard guard) noexcept {
    const std::size_t most_searching = std::max(enough_searchers(), std::min(guard.count(), cpus_));
    if (unlikely(workers_.idle().searching() < most_searching) &&
        wake_workers(std::min(guard.count(), WorkerSet::fan_out), most_searching)) {
        guard.notice_lull();
    }
}

THREADPOOL_DETAIL_ALWAYS_INLINE void Scheduler::accept(PushGuard guard) const noexcept {
    const auto trace_hook = hooks_.trace;
    guard.accept();
    if (unlikely(trace_hook)) trace_hook(Event::submitted, guard.count());
}

// The pool has finished meanwhile, and whoever dropped its tasks may have come too early for these.
THREADPOOL_DETAIL_NOINLINE void Scheduler::accept_and_clear(PushGuard guard) noexcept {
    const auto self = weak_from_this().lock();
    accept(guard);
    if (self) self->clear();
}

THREADPOOL_DETAIL_NOINLINE void Scheduler::withdraw(PushGuard guard, bool reserved) noexcept {
    const auto self = shared_from_this();
    if (reserved) admission_.end_reservation(guard.count(), [] {});
    guard.withdraw();
    on_tasks_gone();
}

}  // namespace threadpool::detail
