// A submission's way in: it enters a PushGuard, is let in, is pushed, and wakes a worker if it
// must.
#pragma once

#include <cstddef>
#include <new>
#include <optional>
#include <type_traits>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "limiter.hh"
#include "scheduler.hh"
#include "scheduler_handle.hh"

namespace threadpool::detail {

// The calling thread, as it submits to a pool at some priority. If a submission is false, its tasks
// are still the caller's, and are counted as rejected.
class Producer {
public:
    // Tasks go to `limiter`, or to the RunQueue if that is null. `terms` may be null too.
    explicit Producer(Scheduler& pool, Priority priority = {}, Limiter* limiter = nullptr,
                      Terms* terms = nullptr) noexcept
        : pool_(pool), priority_(priority), limiter_(limiter), terms_(terms) {}

    // `Tasks` is a QueuedTask or a TaskBlock. A limiter takes no block.
    template <typename Tasks>
    THREADPOOL_DETAIL_NOINLINE bool submit(Tasks& tasks) const noexcept {
        return with_pass(no_deadline, true, [&tasks](const Producer& self) {
            const Admitted admitted = self.try_enter(count_of(tasks), true);
            return admitted.guard ? self.commit(admitted, tasks) : self.submit_slowly(tasks);
        });
    }

    // The same, and quicker in the common case. A task for the FIFO of an open pool with no bound
    // costs two locked instructions: its ticket and its slot.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool submit_one(QueuedTask& task) const noexcept {
        if (unlikely(priority_.value != 0) || unlikely(limiter_) ||
            unlikely(pool_.ageing().is_on()) || unlikely(pool_.admission().max_queued() != 0) ||
            unlikely(!pool_.queue().fifo_is_open()) || unlikely(!is_open_with_worker())) {
            return submit_copy(task);
        }
        WorkerCounts* const worker = running_worker();
        const PushGuard guard = worker ? worker->enter(1) : pool_.tasks().enter_before_ticket();
        if (unlikely(!guard)) return submit_copy(task);
        guard.stamp(&task);

        // The look at the pool that counts is the one after the ticket; see task_counts.hh.
        const PushResult result =
            pool_.queue().try_push_to_fifo(task, [this] { return is_open_with_worker(); });
        if (likely(result != PushResult::not_pushed)) return after_push(guard, result);
        withdraw(pool_, guard);
        return submit_copy(task);
    }

    // Finds the place first, so that a refusal leaves the caller's task untouched. The caller holds
    // a share.
    bool try_submit(Deadline deadline, FunctionRef<Packed(ErasedTask&)> pack) const {
        return with_pass(deadline, false,
                         [&](const Producer& self) { return self.admit_and_pack(deadline, pack); });
    }

    // For a proxy whose work others may take as soon as it is counted. `show` is called then. If
    // the proxy cannot be queued, `take_back` says whether the work is still the caller's. The
    // result is empty, and nothing has been done, if the submission needs a lock or a first worker.
    template <typename Show, typename TakeBack>
    std::optional<bool> try_submit_proxy(QueuedTask& proxy, const Show& show,
                                         const TakeBack& take_back) const noexcept {
        assert(!limiter_);
        const Admitted admitted = try_enter(1, true);
        if (!admitted.guard) return std::nullopt;
        show();
        const PushResult result = push(admitted, proxy);
        const bool is_taken = result == PushResult::out_of_memory && !take_back();
        return after_push(admitted.guard, is_taken ? PushResult::handed_off : result);
    }

    // Counts tasks as rejected, and returns false.
    bool reject(std::size_t tasks) const noexcept {
        pool_.reporter().count(Event::rejected, tasks);
        return false;
    }

    // Whether the pool's phase lets this thread submit.
    bool is_welcome() const noexcept { return pool_.life().phase() <= last_phase(); }

    // A TaskSource that admits its own tasks uses the next two.

    // An outsider enters and then reads the phase. end() sets the phase and then reads the task
    // counts. So either the pool waits for this submission, or that sees that it is too late.
    THREADPOOL_DETAIL_ALWAYS_INLINE PushGuard enter_from_outside(std::size_t count) const noexcept {
        if (!pool_.life().is_open() && !is_invited()) return {};
        const PushGuard guard = pool_.tasks().enter(count);
        if (likely(pool_.life().is_open()) || is_invited_in_time()) return guard;
        withdraw(pool_, guard);
        return {};
    }

    THREADPOOL_DETAIL_NOINLINE static void withdraw(Scheduler& pool, PushGuard guard) noexcept {
        const auto share = pool.shared_from_this();
        guard.withdraw();
        pool.shutdown().on_tasks_gone();
    }

private:
    static constexpr std::size_t most_steps_under_lock = tuned(64);  // See RunQueue::push.

    // What a submission holds of a bounded queue's room.
    enum class Place : std::uint8_t {
        none,
        taken,     // See Admission::try_take_place().
        reserved,  // See Admission::end_reservation().
    };

    // A submission that has been let in, to a pool that has a worker.
    struct Admitted {
        PushGuard guard;
        Place place = Place::none;
        std::optional<PushResult> pushed{};  // Whoever let it in may have pushed its tasks too.
    };

    struct HeldPass {
        Limiter::Pass pass;
        bool is_used = false;
    };

    // Calls `submit` with a producer that the limiter has admitted, if that is needed.
    template <typename Submit>
    THREADPOOL_DETAIL_ALWAYS_INLINE bool with_pass(Deadline deadline, bool may_overfill,
                                                   const Submit& submit) const {
        return limiter_ && limiter_->admits_tasks() ? ask_limiter(deadline, may_overfill, submit)
                                                    : submit(*this);
    }

    THREADPOOL_DETAIL_NOINLINE bool ask_limiter(Deadline deadline, bool may_overfill,
                                                FunctionRef<bool(const Producer&)> submit) const {
        const auto is_still_welcome = [this] { return is_welcome(); };
        const std::optional<Limiter::Pass> pass = ask_for_room(may_overfill, [&](bool never_waits) {
            return limiter_->admit(
                {never_waits ? no_waiting : deadline, may_overfill && never_waits,
                 has_reserved_place() || is_stopped(), is_still_welcome, terms_});
        });
        if (!pass) {
            limiter_->count_rejection();
            return reject(1);
        }
        HeldPass held{*pass};
        Producer admitted = *this;
        admitted.held_ = &held;
        bool is_rejected = false;
        const UnwindGuard unless_used([&] {
            if (held.is_used || pool_.is_forked_child()) return;
            limiter_->withdraw(held.pass);
            if (is_rejected) limiter_->count_rejection();
        });
        is_rejected = !submit(admitted);
        return !is_rejected;
    }

    bool admit_and_pack(Deadline deadline, FunctionRef<Packed(ErasedTask&)> pack) const {
        Admitted admitted = try_enter(1, false);
        if (!admitted.guard &&
            !admit(admitted, 1, deadline, false, [] { return std::optional<PushResult>(); })) {
            return reject(1);
        }
        QueuedTask queued;
        {
            ScopeExit unless_packed([&] { withdraw(admitted); });
            if (admitted.place == Place::taken) pool_.admission().begin_packing();
            const ScopeExit after_packing([&] {
                if (admitted.place == Place::taken) pool_.admission().end_packing();
            });
            const InsidePool inside(pool_, InsidePool::Kind::reserved);
            const Packed packed = pack(queued.task);
            if (packed != Packed::task) return packed == Packed::null || reject(1);
            unless_packed.cancel();
        }
        const Unwrapper unwrap = pool_.watch_point().wrap(priority_, queued.task);
        bool is_committed = false;
        const auto commit_task = [&](QueuedTask& task) {
            is_committed = true;
            return commit(admitted, task);
        };
        if (terms_ ? terms_->pass(pool_, limiter_, queued, commit_task) : commit_task(queued)) {
            return true;
        }
        if (!is_committed) reject(1), withdraw(admitted);
        unwrap(queued.task);
        queued.task.destroy();
        throw_error(std::bad_alloc());  // False would say that the caller still has its task.
    }

    // Returns `ask(never_waits)`. A thread that the queue is waiting for never waits for room. That
    // is
    // one inside the pool, or one that holds a place already. Nor does a task whose token has
    // stopped, which is only going to be discarded. If that stop ends a wait, the task asks once
    // more.
    template <typename Ask>
    std::invoke_result_t<const Ask&, bool> ask_for_room(bool may_overfill,
                                                        const Ask& ask) const noexcept {
        const bool never_waits = is_inside(&pool_) || has_reserved_place() || is_stopped();
        const auto answer = ask(never_waits);
        if (answer || never_waits || !may_overfill || !is_stopped()) return answer;
        return ask(true);
    }

    bool is_stopped() const noexcept { return terms_ && terms_->is_stopped(); }

    bool has_reserved_place() const noexcept {
        return InsidePool::find(&pool_, InsidePool::Kind::reserved) != nullptr;
    }

    void withdraw(const Admitted& admitted) const noexcept {
        if (admitted.place == Place::taken) pool_.admission().leave_place();
        if (admitted.place == Place::reserved) {
            pool_.admission().end_reservation(admitted.guard.count(), [] {});
        }
        withdraw(pool_, admitted.guard);
    }

    static std::size_t count_of(const QueuedTask& /*task*/) noexcept { return 1; }
    static std::size_t count_of(const TaskBlock& block) noexcept { return block.size(); }

    // The copy keeps the quick path's own Producer out of memory.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool submit_copy(QueuedTask& task) const noexcept {
        return Producer(*this).submit(task);
    }

    THREADPOOL_DETAIL_NOINLINE bool is_invited() const noexcept {
        if (InsidePool::find(&pool_, InsidePool::Kind::resuming)) return true;
        return InsidePool::find(&pool_, InsidePool::Kind::invited) &&
               !pool_.shutdown().is_closing();
    }
    THREADPOOL_DETAIL_NOINLINE bool is_invited_in_time() const noexcept {
        return is_invited() && pool_.admission().is_still_ending();
    }
    Phase last_phase() const noexcept {
        return is_inside(&pool_) || is_invited() ? Phase::ending : Phase::paused;
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE bool is_open_with_worker() const noexcept {
        return likely(pool_.life().is_open()) && likely(pool_.workers().has_worker());
    }

    // Whether a task is sure of a worker. A worker can run before its maker has confirmed it, but
    // is its own proof.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool has_worker() const noexcept {
        return likely(pool_.workers().has_worker()) || pool_.threads().is_assured() ||
               (pool_.on_own_worker() && ThreadContext::current().slot);
    }

    // It is null unless the caller is a worker of this pool, inside a task.
    THREADPOOL_DETAIL_ALWAYS_INLINE WorkerCounts* running_worker() const noexcept {
        const ThreadContext& context = ThreadContext::current();
        if (context.owner != &pool_ || !context.slot) return nullptr;
        WorkerCounts& counts = context.slot->runner.counts;
        return counts.is_running() ? &counts : nullptr;
    }

    // The way in that waits for nothing. The guard is empty if the caller must ask admit().
    THREADPOOL_DETAIL_ALWAYS_INLINE Admitted try_enter(std::size_t count,
                                                       bool may_overfill) const noexcept {
        WorkerCounts* const worker = running_worker();
        if (worker && pool_.life().is_finished()) return {};
        const bool needs_place = pool_.admission().max_queued() != 0 && !(worker && may_overfill) &&
                                 !(limiter_ && limiter_->is_saturated());
        if (needs_place && (count != 1 || !pool_.admission().try_take_place())) return {};
        const Admitted admitted{worker ? worker->enter(count) : enter_from_outside(count),
                                needs_place ? Place::taken : Place::none};
        if (likely(admitted.guard) && likely(has_worker())) return admitted;
        if (needs_place) pool_.admission().leave_place();
        if (admitted.guard) withdraw(pool_, admitted.guard);
        return {};
    }

    template <typename Tasks>
    THREADPOOL_DETAIL_NOINLINE bool submit_slowly(Tasks& tasks) const noexcept {
        const auto share = pool_.shared_from_this();  // The pool may be destroyed while this waits.
        const std::size_t count = count_of(tasks);
        Admitted admitted;
        const auto push_at_once = [&]() -> std::optional<PushResult> {
            if (!pool_.workers().has_worker()) return std::nullopt;
            return push(admitted.guard, tasks, most_steps_under_lock);
        };
        if (!admit(admitted, count, no_deadline, true, push_at_once)) return reject(count);
        return commit(admitted, tasks);
    }

    // Returns true once the submission has a guard and the pool has a worker. The caller holds a
    // share. A thread that never waits for room goes over the bound if it may, and is refused if
    // not.
    bool admit(Admitted& admitted, std::size_t count, Deadline deadline, bool may_overfill,
               FunctionRef<std::optional<PushResult>()> push_at_once) const noexcept {
        const auto on_granted = [&] {
            admitted.guard = pool_.tasks().enter(count);
            admitted.pushed = push_at_once();
            if (!admitted.pushed) admitted.place = Place::reserved;
            return admitted.pushed.has_value();
        };

        // The queue may be full only because a thread could not be made.
        const auto when_full = [this] { pool_.waker().retry(); };
        const bool granted = ask_for_room(may_overfill, [&](bool never_waits) {
            const bool needs_no_room =
                (may_overfill && never_waits) || (limiter_ && limiter_->is_saturated());
            return pool_.admission().admit(
                {count, priority_.value, last_phase(), needs_no_room, on_granted, terms_},
                never_waits ? no_waiting : deadline, when_full, &pool_);
        });
        pool_.reporter().count_lock_wait();
        if (!granted) return false;
        if (admitted.pushed || has_worker() || pool_.waker().ensure_first_worker()) return true;
        withdraw(admitted);
        return false;
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE PushResult push(PushGuard guard, QueuedTask& task,
                                                    std::size_t /*most_steps*/) const noexcept {
        guard.stamp(&task);
        if (!limiter_) return pool_.queue().push(pool_.ageing().urgency(priority_), task);
        if (!held_) return limiter_->push(priority_, task, {});
        const PushResult result = limiter_->push(priority_, task, held_->pass);
        held_->is_used = result != PushResult::out_of_memory;
        return result;
    }

    PushResult push(PushGuard guard, TaskBlock& block, std::size_t most_steps) const noexcept {
        assert(!limiter_);
        guard.stamp(block.begin());
        return pool_.queue().push(pool_.ageing().urgency(priority_), block, most_steps);
    }

    // Pushes the tasks, unless that has been done, and gives their place up.
    template <typename Tasks>
    THREADPOOL_DETAIL_ALWAYS_INLINE PushResult push(const Admitted& admitted,
                                                    Tasks& tasks) const noexcept {
        if (admitted.pushed) return *admitted.pushed;
        Admission& admission = pool_.admission();
        PushResult result = PushResult::not_pushed;
        if (admitted.place == Place::reserved) {
            admission.end_reservation(admitted.guard.count(), [&] {
                result = push(admitted.guard, tasks, most_steps_under_lock);
            });
            return result;
        }
        result = push(admitted.guard, tasks, SIZE_MAX);
        admitted.place == Place::taken ? admission.leave_place()
                                       : admission.on_overfill(admitted.guard.count());
        return result;
    }

    // Returns false only if out of memory.
    template <typename Tasks>
    THREADPOOL_DETAIL_ALWAYS_INLINE bool commit(const Admitted& admitted,
                                                Tasks& tasks) const noexcept {
        return after_push(admitted.guard, push(admitted, tasks));
    }

    // The tasks may be running by now, and the pool destroyed. Only the guard keeps it alive.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool after_push(PushGuard guard,
                                                    PushResult result) const noexcept {
        if (unlikely(result == PushResult::out_of_memory)) {
            reject(guard.count());
            withdraw(pool_, guard);
            return false;
        }
        if (result == PushResult::queued && pool_.waker().on_queued(guard.count())) {
            guard.notice_lull();
        }
        pool_.reporter().count_lock_wait();
        unlikely(pool_.life().is_finished()) ? accept_and_clear(pool_, guard)
                                             : accept(pool_, guard);
        return true;
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE static void accept(Scheduler& pool, PushGuard guard) noexcept {
        const auto trace = pool.reporter().hooks().trace;
        guard.accept();
        if (unlikely(trace)) Reporter::fire(trace, Event::submitted, guard.count());
    }

    // The pool has finished meanwhile, and whoever dropped its tasks may have come too early.
    THREADPOOL_DETAIL_NOINLINE static void accept_and_clear(Scheduler& pool,
                                                            PushGuard guard) noexcept {
        const auto share = pool.weak_from_this().lock();
        accept(pool, guard);
        if (share) share->shutdown().clear();
    }

    Scheduler& pool_;
    const Priority priority_;
    Limiter* const limiter_;
    Terms* const terms_;
    HeldPass* held_ = nullptr;
};

}  // namespace threadpool::detail
