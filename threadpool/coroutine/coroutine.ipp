// Tasks, which are coroutines that run on an Executor.
//
// Each stretch of a Task between two suspensions is a step, so it is queued, counted, limited and
// waited for as a future's is. A co_await only says what it waits for, and the TaskRun attaches to
// that once the frames have returned. Another library's awaiter gets a small coroutine of ours to
// resume, in the Task's place; see task_awaiters.hh.

#include <cstddef>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "../base/errors.hh"
#include "../future/completion.hh"
#include "../future/dependency.hh"
#include "../future/future_step.hh"
#include "../pool/submit.hh"
#include "../stop/pending_set.hh"
#include "../stop/stop_conditions.hh"
#include "../sync/offloader.hh"
#include "../sync/sleep.hh"
#include "running_task.hh"
#include "task_run.hh"

namespace threadpool::detail {

// It has no consumer. The run makes another state its input before this one can be gone.
class TaskRun::Resumption final : public State<void>, public Step {
public:
    explicit Resumption(TaskRun& run) noexcept : run_(&run) {}

    void submit_to(const SchedulerHandle& where, IfFull if_full, const Step* last) noexcept {
        aim_at(where, run_->priority_);
        if (last && last->limiter()) on_end_of_task(*last->limiter());
        const InsidePool resuming(*where.live(), InsidePool::Kind::resuming);
        if (offer(where, if_full, run_->origin_.get())) return;
        was_refused_ = true;
        offload([this] { static_cast<void>(refuse()); });
    }

private:
    FutureState& state() noexcept override { return *this; }
    Traceable* traceable() noexcept override { return this; }
    void adopt(FutureState& /*other*/) override {}
    bool may_unwrap() const noexcept override { return false; }
    void* room_to_keep() noexcept override { return nullptr; }

    FutureState* call(FutureState* /*source*/) override {
        std::exchange(run_, nullptr)->run(this);
        return nullptr;
    }

    void destroy_call() noexcept override {
        if (run_) std::exchange(run_, nullptr)->on_not_run(error, was_refused_);
    }

    TaskRun* run_;
    bool was_refused_ = false;
};

void* allocate_frame(std::size_t size) {
    return RunningTask::allocate(size);
}

void free_frame(void* frame, std::size_t size) noexcept {
    RunningTask::free(frame, size);
}

TaskRun::TaskRun() noexcept : Traceable(Needs::all) {}
TaskRun::~TaskRun() = default;

void TaskRun::retain() noexcept {
    state().retain();
}

void TaskRun::release() noexcept {
    state().release();
}

void TaskRun::start(const Executor& where) {
    origin_ = origin_for_later(scheduler_of(where));
    priority_ = where.priority();
    const bool is_accepted = try_hold(scheduler_of(where));
    retain();
    if (is_accepted) {
        attach_to(scheduler_of(where));
        submit(true);
    } else {
        state().error = refused_error();
        conclude();
    }
}

bool TaskRun::is_interrupted() const noexcept {
    return progress().is_stopped() && !is_shielded();
}

Executor TaskRun::executor() const noexcept {
    return Executor(is_shielded() ? handle().without_conditions() : handle()).with(priority_);
}

void TaskRun::move_to(const Executor& where, Priority priority) {
    const SchedulerHandle& next = scheduler_of(where);
    if (!(next == handle())) {
        if (!try_hold(next)) throw_task_refused();
        detach_from_pool();
        attach_to(next);
    }
    priority_ = priority;
}

// Counts the Task as rejected if it is false. After it, attach_to() needs no memory.
bool TaskRun::try_hold(const SchedulerHandle& where) {
    Scheduler* const pool = where.live();
    const bool is_welcome = pool && where.accepting();
    if (is_welcome && PendingSet::of(*pool).try_take(KeepAlive::Kind::alive, true)) return true;
    where.reject(1);
    return false;
}

void TaskRun::attach_to(const SchedulerHandle& where) {
    bind(where, Lifetime::coroutine);
    const StopConditions* const conditions = StopConditions::with_token(where);
    follows_token_.store(conditions != nullptr, std::memory_order_relaxed);
    has_real_deadline_.store(conditions && conditions->state->has_real_deadline(),
                             std::memory_order_relaxed);
    if (const std::optional<Cause> cause = stop_cause()) on_stopped(*cause);
    end_use();
}

// It does nothing for a Task that was refused.
void TaskRun::detach_from_pool() noexcept {
    if (Scheduler* const pool = handle().live())
        unbind([pool] { PendingSet::of(*pool).release(KeepAlive::Kind::alive); });
}

void TaskRun::on_stopped(Cause cause) noexcept {
    if (cause == Cause::pool) {
        interrupt_through_shields();
    } else {
        interrupt();
    }
}

// The shields are read after the input. In the other order, the Task could enter one between the
// two.
void TaskRun::begin_cancel_of_run(FunctionRef<void(FutureState&)> visit) noexcept {
    request(cancelled, [this, &visit](FutureState& input) {
        if (!is_shielded()) visit(input);
    });
}

void TaskRun::on_cancelled() noexcept {
    seems_interrupted_.store(true, std::memory_order_relaxed);
}

void TaskRun::interrupt() noexcept {
    seems_interrupted_.store(true, std::memory_order_relaxed);
    StatePointer<FutureState> input;
    request(expired, [this, &input](FutureState& found) {
        if (is_shielded()) return;
        found.retain();
        input.reset(&found);
    });
    if (input) input->cancel();
}

void TaskRun::interrupt_through_shields() noexcept {
    ignores_shields_.store(true, std::memory_order_seq_cst);
    interrupt();
}

void TaskRun::visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) {
    auto* const input = input_.load(std::memory_order_acquire);
    if (input && stage != concluded) visit(*input);
}

// If the result says that the Task is stopped, the request may have missed this input.
Traceable::Progress TaskRun::set_input(FutureState* input) noexcept {
    input_.store(input, std::memory_order_release);
    return advance(unwrapping);
}

Continuation* TaskRun::resume() noexcept {
    submit(false);
    return nullptr;
}

bool TaskRun::try_submit() noexcept {
    submit(false);
    return true;
}

// Only the first step can be cancelled. The others must run, for the frames to be unwound.
void TaskRun::submit(bool is_first, const Step* last) noexcept {
    end_suspension();
    Scheduler* const pool = handle().live();
    // A pool that is being destroyed does not wait for a Task that other threads keep resuming.
    if (pool && pool->shutdown().is_closing() && !is_inside(pool)) interrupt_through_shields();
    const bool may_run = pool && (is_first || !pool->life().is_finished());
    void* const cell = may_run ? pool->allocate(sizeof(Resumption), alignof(Resumption)) : nullptr;
    if (!cell && is_first) {
        handle().reject(1);
        on_not_run(refused_error(), true);
        return;
    }
    if (!cell) {
        offload([this] { go_on_here(true); });
        return;
    }
    Resumption& step = *::new (cell) Resumption(*this);
    if (!is_first) step.shield();
    if (set_input(&step).is_stopped() && is_first) step.cancel();
    step.submit_to(handle(), is_first ? IfFull::wait : IfFull::overfill, last);
}

// A Task that clear() has dropped still unwinds on its executor.
void TaskRun::on_not_run(const std::exception_ptr& error, bool was_refused) noexcept {
    set_input(nullptr);
    if (!has_started_) {
        state().error = error;
        conclude();
        return;
    }
    interrupt();
    if (was_refused || handle().finished()) {
        go_on_here(false);
    } else {
        submit(false);
    }
}

// The executor will not have the Task, so it is cancelled, and unwinds on the calling thread.
void TaskRun::go_on_here(bool must_count) noexcept {
    set_input(nullptr);
    interrupt_through_shields();
    const SchedulerHandle where = handle();
    const auto unwind = [this] { run(nullptr); };
    const bool was_stranded = is_stranded_;
    is_stranded_ = true;
    if (must_count && !was_stranded && where.live()) {
        count_as_discarded(*where.live(), priority_, origin_.get(), unwind);
    } else {
        unwind();
    }
}

void TaskRun::run(Step* step) {
    const bool is_first = !has_started_;
    has_started_ = true;
    if (is_first && (is_interrupted() || handle().is_stopped())) {
        state().error = cancelled_error();
        conclude();
        return;
    }
    UnwindGuard if_unwound([this] {
        state().error = dropped_error();
        conclude();
    });
    BlockingListener* const listener = BlockingListener::current();
    for (;;) {
        if (progress().is_stopped()) seems_interrupted_.store(true, std::memory_order_relaxed);
        THREADPOOL_DETAIL_TRY {
            const RunningTask running(handle().live());
            if (run_frames()) break;
        }
        THREADPOOL_DETAIL_CATCH(...) {
            fail(caught_exception());
            break;
        }
        if (listener && !BlockingListener::current()) listener->end_scope();
        FutureState* const awaited = std::exchange(awaited_, nullptr);
        if (!awaited) {
            if_unwound.cancel();
            submit(false, step);
            return;
        }
        if (set_input(awaited).is_stopped() && !is_shielded()) awaited->cancel();
        if (suspend(step, *awaited)) {
            if_unwound.cancel();
            return;
        }
        set_input(step ? &step->state() : nullptr);
    }
    if_unwound.cancel();
    conclude();
}

void TaskRun::fail(std::exception_ptr error) noexcept {
    Scheduler* const pool = handle().live();
    const bool is_stopped = is_interrupted() || handle().is_stopped();
    if ((is_stopped && is_cancellation(error)) || (pool && pool->excuses(error))) {
        state().error = std::move(error);
    } else {
        state().fail_with(std::move(error), pool, pool ? handle().limiter() : nullptr);
    }
}

// If it is true, another thread may have resumed the Task already.
bool TaskRun::suspend(const Step* step, FutureState& awaited) noexcept {
    if (step && step->watched_id() != 0 && handle().live()) {
        suspension_ = handle().live()->watch_point().suspend(state(), origin_.get());
        if (suspension_) suspended_id_.store(step->watched_id(), std::memory_order_relaxed);
    }
    if (awaited.attach(*this)) return true;
    end_suspension();
    return false;
}

void TaskRun::end_suspension() noexcept {
    if (!suspension_) return;
    suspended_id_.store(0, std::memory_order_relaxed);
    suspension_.reset();
}

// The frames are destroyed before the future is ready.
void TaskRun::conclude() noexcept {
    destroy_frames();
    if (advance(concluded).has(cancelled)) {
        state().clear_result();
        state().error = cancelled_error();
    }
    origin_.reset();
    detach_from_pool();
    run_continuations(state().publish_and_release());
}

// Its token may end its co_await while what it awaits goes on.
bool TaskRun::may_do_without_inputs(Stage /*stage*/) const noexcept {
    return follows_token_.load(std::memory_order_relaxed);
}

void TaskRun::add_details(Stage /*stage*/, Dependency& into) const {
    into.has_real_deadline = has_real_deadline_.load(std::memory_order_relaxed);
    into.task = suspended_id_.load(std::memory_order_relaxed);
    into.may_be_stopped = into.may_be_stopped || follows_token_.load(std::memory_order_relaxed);
}

}  // namespace threadpool::detail
