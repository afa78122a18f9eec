// The steps of a submission. submission.hh numbers them.

#include <cassert>
#include <new>
#include <utility>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../os/background.hh"
#include "submission.hh"

namespace threadpool::detail {
namespace {

// A long block is not pushed task by task under Admission's lock. See RunQueue::push.
constexpr std::size_t most_steps_under_lock = tuned(64);

// The pool has finished meanwhile, and whoever dropped its tasks may have come too early.
THREADPOOL_DETAIL_NOINLINE void accept_and_clear(Scheduler& pool, PushGuard guard) noexcept {
    const auto alive = pool.weak_from_this().lock();
    const auto trace = pool.reporter().hooks().trace;
    guard.accept();
    if (trace) Reporter::fire(trace, Event::submitted, guard.count());
    if (alive) alive->shutdown().clear();
}

// Step 5.
THREADPOOL_DETAIL_ALWAYS_INLINE void wake_and_accept(Scheduler& pool, PushGuard guard,
                                                     PushResult result) noexcept {
    if (result == PushResult::queued) {
        const bool has_woken = pool.waker().on_queued(guard.count());
        if (has_woken) guard.notice_lull();
    }
    pool.reporter().count_lock_wait();
    if (unlikely(pool.life().is_finished())) {
        accept_and_clear(pool, guard);
        return;
    }
    const auto trace = pool.reporter().hooks().trace;
    guard.accept();
    if (unlikely(trace)) Reporter::fire(trace, Event::submitted, guard.count());
}

}  // namespace

// It costs two locked instructions: the ticket, and the slot's state.
THREADPOOL_DETAIL_ALWAYS_INLINE bool Submission::try_submit_to_fifo(Scheduler& pool,
                                                                    QueuedTask& task) noexcept {
    const auto is_open_with_worker = [&pool] {
        return likely(pool.life().is_open()) && likely(pool.workers().has_worker());
    };
    if (unlikely(pool.ageing().is_on() || pool.admission().max_queued() != 0)) return false;
    if (unlikely(!pool.queue().fifo_is_open() || !is_open_with_worker())) return false;

    if (unlikely(ThreadContext::current().is_background)) return false;

    WorkerCounts* const worker = Producer(pool).running_worker();
    const PushGuard guard = worker ? worker->enter(1) : pool.tasks().enter_before_ticket();
    if (unlikely(!guard)) return false;
    guard.stamp(&task);

    // The ticket is the fence after the count, so only this second look is sure to see a stop.
    const PushResult result = pool.queue().try_push_to_fifo(task, is_open_with_worker);
    if (unlikely(result == PushResult::not_pushed || result == PushResult::out_of_memory)) {
        Producer::withdraw(pool, guard);
        return false;
    }
    wake_and_accept(pool, guard, result);
    return true;
}

Submission::Submission(const SchedulerHandle& where, Priority priority, IfFull if_full) noexcept
    : pool_(*where.live()),
      limiter_(where.limiter()),
      conditions_(where.conditions()),
      producer_(pool_, where.keeps_alive()),
      priority_(priority),
      if_full_(if_full) {}

bool Submission::submit(QueuedTask& task) noexcept {
    task_ = &task;
    return submit_tasks();
}

bool Submission::submit(TaskBlock& block) noexcept {
    assert(!limiter_);
    block_ = &block;
    count_ = block.size();
    return submit_tasks();
}

inline bool Submission::needs_deputy() const noexcept {
    return unlikely(ThreadContext::current().is_background) && !pool_.config().is_background;
}

// The deputy acts as the worker, so that it is invited where that is, and a wait for room allows
// the worker's pool a spare.
template <typename Steps>
bool Submission::in_foreground(const Steps& steps) noexcept {
    if (!needs_deputy()) return steps();
    ThreadContext context = ThreadContext::current();
    context.is_background = false;
    BlockingListener* const listener = BlockingListener::current();
    return os::in_foreground([&] {
        const ThreadContext own_context = std::exchange(ThreadContext::current(), context);
        BlockingListener* const own_listener = std::exchange(BlockingListener::current(), listener);
        const bool result = steps();
        BlockingListener::current() = own_listener;
        ThreadContext::current() = own_context;
        return result;
    });
}

bool Submission::submit_tasks() noexcept {
    return in_foreground([this] { return admit() && conclude(push()); });
}

bool Submission::try_submit(Deadline deadline, FunctionRef<Packed(ErasedTask&)> pack) {
    is_try_ = true;
    deadline_ = deadline;
    if (!in_foreground([this] { return admit(); })) return false;

    QueuedTask queued;
    const Packed packed = pack_task(pack, queued);
    if (packed == Packed::out_of_memory) reject();
    if (packed != Packed::task) return packed == Packed::null;

    const Unwrapper unwrap = pool_.watch_point().wrap(priority_, queued.task);
    const auto push_and_conclude = [this](QueuedTask& task) {
        task_ = &task;
        return in_foreground([this] { return conclude(push()); });
    };
    const bool is_accepted = conditions_
                                 ? conditions_->pass(pool_, limiter_, queued, push_and_conclude)
                                 : push_and_conclude(queued);
    if (is_accepted) return true;
    if (!task_) conclude(PushResult::out_of_memory);
    unwrap(queued.task);
    queued.task.destroy();
    throw_error(std::bad_alloc());  // False would say that the caller still has its task.
}

void Submission::reject() const noexcept {
    if (limiter_) limiter_->count_rejection();
    pool_.reporter().count(Event::rejected, count_);
}

// Steps 1 and 2.

inline bool Submission::admit() noexcept {
    const bool needs_pass = limiter_ && limiter_->admits_tasks();
    const bool has_pass = !needs_pass || ask_for_room(&Submission::ask_limiter);
    if (has_pass && (try_enter() || enter_under_lock())) return true;
    return_pass();
    reject();
    return false;
}

// A thread that the queue is waiting for must not wait for room, or neither would move. That is one
// inside the pool, or one whose work was let in earlier. A task whose token has stopped need not
// wait either, since it is only going to be discarded. So if that stop ends a wait, it asks again.
bool Submission::ask_for_room(bool (Submission::*ask)(Patience) noexcept) noexcept {
    const bool never_waits = is_inside(&pool_) || is_under_way() || is_stopped();
    if ((this->*ask)({never_waits, never_waits && !is_try_})) return true;
    if (never_waits || is_try_ || !is_stopped()) return false;
    return (this->*ask)({true, true});
}

bool Submission::is_under_way() const noexcept {
    return if_full_ == IfFull::overfill || InsidePool::find(&pool_, InsidePool::Kind::reserved);
}

bool Submission::ask_limiter(Patience patience) noexcept {
    const auto is_welcome = [this] { return producer_.is_welcome(); };
    pass_ = limiter_->admit({patience.never_waits ? no_waiting : deadline_, patience.overfills,
                             is_under_way() || is_stopped(), is_welcome, conditions_});
    return pass_.has_value();
}

bool Submission::try_enter(QueuedTask& task) noexcept {
    assert(!limiter_);
    task_ = &task;
    return !needs_deputy() && try_enter();
}

// A task that waits behind a saturated limiter takes no place in the pool's queue.
inline bool Submission::try_enter() noexcept {
    WorkerCounts* const worker = producer_.running_worker();
    if (worker && pool_.life().is_finished()) return false;

    Admission& admission = pool_.admission();
    if (admission.max_queued() != 0) {
        const bool is_exempt = (worker && !is_try_) || (limiter_ && limiter_->is_saturated());
        if (!is_exempt && (count_ != 1 || !admission.try_take_place())) return false;
        if (!is_exempt) place_ = Place::taken;
    }
    guard_ = worker ? worker->enter(count_) : producer_.enter_from_outside(count_);
    if (likely(guard_ && is_sure_of_worker())) return true;
    withdraw();
    return false;
}

// A worker can run before the thread that made it has confirmed it, but is its own proof.
inline bool Submission::is_sure_of_worker() const noexcept {
    if (likely(pool_.workers().has_worker()) || pool_.threads().is_assured()) return true;
    return pool_.on_own_worker() && ThreadContext::current().worker;
}

THREADPOOL_DETAIL_NOINLINE bool Submission::enter_under_lock() noexcept {
    pool_reference_ = pool_.shared_from_this();
    const bool is_granted = ask_for_room(&Submission::ask_admission);
    pool_.reporter().count_lock_wait();
    if (!is_granted) return false;
    if (pushed_ || is_sure_of_worker() || pool_.waker().ensure_first_worker()) return true;
    withdraw();
    return false;
}

bool Submission::ask_admission(Patience patience) noexcept {
    const bool needs_no_room = patience.overfills || (limiter_ && limiter_->is_saturated());
    const auto when_granted = [this] { return on_granted(); };
    const Admission::Request request{count_,        priority_.value, producer_.last_phase(),
                                     needs_no_room, when_granted,    conditions_};

    // The queue may be full only because a thread could not be made.
    const auto when_full = [this] { pool_.waker().retry(); };
    const Deadline deadline = patience.never_waits ? no_waiting : deadline_;
    return pool_.admission().admit(request, deadline, when_full, &pool_);
}

// See Admission::OnGranted. With no worker the tasks may yet be refused, and so cannot be pushed.
bool Submission::on_granted() noexcept {
    guard_ = pool_.tasks().enter(count_);
    if (is_try_ || !pool_.workers().has_worker()) {
        place_ = Place::reserved;
        return false;
    }
    pushed_ = push_tasks(most_steps_under_lock);
    return true;
}

// Step 3. Unless it has made a task, all that the submission had is given back.
Packed Submission::pack_task(FunctionRef<Packed(ErasedTask&)> pack, QueuedTask& queued) {
    UnwindGuard unless_packed([this] {
        if (pool_.is_forked_child()) return;
        withdraw();
        return_pass();
    });
    if (place_ == Place::taken) pool_.admission().begin_packing();
    const UnwindGuard after_packing([this] {
        if (place_ == Place::taken) pool_.admission().end_packing();
    });

    // The task's constructor may submit. If that waited for room, it could wait for this place.
    const InsidePool inside(pool_, InsidePool::Kind::reserved);
    const Packed packed = pack(queued.task);
    if (packed == Packed::task) unless_packed.cancel();
    return packed;
}

// Step 4.

PushResult Submission::push() noexcept {
    if (pushed_) return *pushed_;
    Admission& admission = pool_.admission();
    const Place place = place_;
    place_ = Place::none;
    if (place == Place::reserved) {
        admission.end_reservation(count_, [this] { pushed_ = push_tasks(most_steps_under_lock); });
        return *pushed_;
    }
    const PushResult result = push_tasks(SIZE_MAX);
    if (place == Place::taken) {
        admission.leave_place();
    } else {
        admission.on_overfill(count_);
    }
    return result;
}

inline PushResult Submission::push_tasks(std::size_t most_steps) noexcept {
    if (block_) {
        guard_.stamp(block_->begin());
        return pool_.queue().push(pool_.ageing().urgency(priority_), *block_, most_steps);
    }
    guard_.stamp(task_);
    if (limiter_) return limiter_->push(priority_, *task_, pass_.value_or(Limiter::Pass()));
    return pool_.queue().push(pool_.ageing().urgency(priority_), *task_);
}

bool Submission::conclude(PushResult result) noexcept {
    if (unlikely(result == PushResult::out_of_memory)) {
        reject();
        return_pass();
        withdraw();
        return false;
    }
    wake_and_accept(pool_, guard_, result);
    return true;
}

// Undoes as much of step 2 as has been done.
void Submission::withdraw() noexcept {
    if (place_ == Place::taken) pool_.admission().leave_place();
    if (place_ == Place::reserved) pool_.admission().end_reservation(count_, [] {});
    place_ = Place::none;
    if (guard_) Producer::withdraw(pool_, guard_);
    guard_ = {};
}

// Undoes step 1.
void Submission::return_pass() noexcept {
    if (pass_) limiter_->withdraw(*pass_);
}

}  // namespace threadpool::detail
