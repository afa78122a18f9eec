// A step's life: its source gets ready, it is submitted, and it runs or is dropped.

#include <exception>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/async/future_step.hh"
#include "../../detail/scope_exit.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

// It has a reference to the step's state, until it runs.
class Step::Task {
public:
    explicit Task(Step& step) noexcept : step_(&step) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() {
        if (step_ && step_->claim_or_release()) run_continuations(step_->fail(dropped_error()));
    }

    void operator()() {
        Step& step = *std::exchange(step_, nullptr);
        if (step.claim_or_release()) run_continuations(step.execute());
    }

private:
    Step* step_;
};

template <>
inline constexpr bool is_relocatable<Step::Task> = true;

void Step::submit(const Executor& where) noexcept {
    aim_at(where);
    run_continuations(offer(scheduler_of(where), IfFull::wait, nullptr));
}

void Step::follow(const Executor& where, FutureState& source, bool recovers) noexcept {
    aim_at(where);
    where_ = scheduler_of(where);
    if (Scheduler* const pool = where_.live(); pool && pool->watch_point().is_watched()) {
        origin_ = pool->watch_point().capture_origin();
    }
    source_ = &source;
    recovers_ = recovers;
    dependency_.set(source);
    if (!source.attach(*this)) run_continuations(this);
}

void Step::aim_at(const Executor& where) noexcept {
    state().retain();
    priority_ = where.priority();
    if (!scheduler_of(where).limit()) pool_ = scheduler_of(where).live();
}

bool Step::run_if_own_pool() {
    const Scheduler* const own = ThreadContext::current().owner;
    if (pool_ != own || !state().claim()) return false;
    state().retain();
    if (source_ && (source_->error != nullptr) != recovers_) {
        run_continuations(pass_through());
    } else {
        run_continuations(own->finished() ? fail(dropped_error()) : execute());
    }
    return true;
}

Continuation* Step::resume() noexcept {
    SchedulerHandle where;
    where.swap(where_);
    const std::shared_ptr<const Origin> origin = std::move(origin_);
    if (source_failed == recovers_) return offer(where, IfFull::overfill, origin.get());
    return claim_or_release() ? pass_through() : nullptr;
}

// A refused task is not destroyed, since that would fail the state from inside this call.
Continuation* Step::offer(const SchedulerHandle& where, IfFull if_full,
                          const Origin* origin) noexcept {
    QueuedTask queued;
    queued.task.emplace<Task>(Cells{}, *this);
    if (where.offer(priority_, queued, if_full, origin)) return nullptr;
    return claim_or_release() ? fail(refused_error()) : nullptr;
}

bool Step::claim_or_release() noexcept {
    if (state().claim()) return true;
    state().release();
    return false;
}

Continuation* Step::execute() {
    UnwindGuard if_unwound([this] { run_continuations(fail(dropped_error())); });
    FutureState* inner = nullptr;
    THREADPOOL_DETAIL_TRY {
        inner = call(source_);
    }
    THREADPOOL_DETAIL_CATCH(...) {
        state().error = caught_exception();
    }
    if_unwound.cancel();
    if (!inner) return conclude();
    dependency_.drop();
    if (FutureState* const outer = std::exchange(source_, inner)) outer->release();
    destroy_call();
    dependency_.set(*inner);
    return inner->attach(unwrapping_) ? nullptr : &unwrapping_;
}

Continuation* Step::Unwrapping::resume() noexcept {
    return step.pass_through();
}

Continuation* Step::pass_through() noexcept {
    THREADPOOL_DETAIL_TRY {
        source_->error ? std::swap(state().error, source_->error) : adopt(*source_);
    }
    THREADPOOL_DETAIL_CATCH(...) {
        state().error = std::current_exception();
    }
    return conclude();
}

Continuation* Step::fail(std::exception_ptr error) noexcept {
    state().error = std::move(error);
    return conclude();
}

// The function and its argument are destroyed before the future is ready.
Continuation* Step::conclude() noexcept {
    dependency_.drop();
    if (source_) std::exchange(source_, nullptr)->release();
    destroy_call();
    return state().publish_and_release();
}

}  // namespace threadpool::detail
