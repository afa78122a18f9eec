// How a step is submitted, and then runs, is dropped or is cancelled.

#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "../base/errors.hh"
#include "../pool/scheduler.hh"
#include "../pool/submission.hh"
#include "../stop/stop_conditions.hh"
#include "../stop/stop_state.hh"
#include "../sync/offloader.hh"
#include "../waiting/awaited_proxy.hh"
#include "../waiting/frame.hh"
#include "../waiting/permits.hh"
#include "future_step.hh"
#include "tracer.hh"

namespace threadpool::detail {

// Hears of the stop of a step's token. That stops the step alone, since its source was given to
// some other handle. It lasts as long as the step's state.
class Step::TokenListener final : public StopListener {
public:
    TokenListener(Step& step, std::shared_ptr<StopState> state) noexcept
        : has_real_deadline(state->has_real_deadline()), token(std::move(state)), step_(step) {}

    bool pin() noexcept override {
        step_.state().retain();
        return true;
    }

    void on_stop() noexcept override {
        step_.request(expired, no_visit);
        step_.on_cancelled();
        step_.state().release();
    }

    const bool has_real_deadline;
    std::shared_ptr<StopState> token;  // It is null once the step has concluded.
    bool is_listening = true;

private:
    Step& step_;
};

// A step's life: its source gets ready, it is submitted, and it runs or is dropped.

// The step's call, as a task. It has a reference to the step's state, until it runs.
class Step::Task {
public:
    explicit Task(Step& step) noexcept : step_(&step) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() {
        if (step_) run_continuations(step_->fail(drop_reason()));
    }

    void operator()() {
        const Limiter* const limiter = step_->limiter_;
        Continuation* const next = std::exchange(step_, nullptr)->execute();
        if (next && limiter) next->on_end_of_task(*limiter);
        run_continuations(next);
    }

private:
    Step* step_;
};

template <>
inline constexpr bool is_relocatable<Step::Task> = true;

Step::Step() noexcept : Traceable(Needs::all) {}

Step::~Step() {
    if (!listener_) return;
    listener_->~TokenListener();
    release_cell(listener_);
}

FutureState* Step::source() const noexcept {
    return source_.load(std::memory_order_acquire);
}

void Step::set_source(FutureState* source) noexcept {
    source_.store(source, std::memory_order_release);
}

// With no token, no other thread knows of it yet, so it may count as submitted before it is.
void Step::submit(const Executor& where) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    state().retain();
    aim_at(handle, where.priority());
    if (unlikely(handle.conditions())) {
        const bool is_listening = listen(handle);
        if (is_listening && offer(handle, IfFull::wait, nullptr)) return;
        if (!is_listening) handle.reject(1);
        run_continuations(refuse());
        return;
    }
    advance(submitted);
    QueuedTask proxy = make_proxy();
    const Unwrapper unwrapper = wrap_if_watched(handle, nullptr);
    if (handle.offer(priority_, proxy, IfFull::wait)) return;
    unwatch(unwrapper);
    run_continuations(refuse());
}

// A stop that comes before the step is attached can only leave its request.
void Step::follow(const Executor& where, FutureState& source, Trigger trigger) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    state().retain();
    aim_at(handle, where.priority());
    std::shared_ptr<const Origin> origin = pool_ ? pool_->watch_point().capture_origin() : nullptr;
    if (origin || limiter_ || handle.conditions() || !is_completed_inside(source)) {
        ::new (room_to_keep()) Kept{handle, std::move(origin)};
        has_kept_ = true;
    }
    set_source(&source);
    trigger_ = trigger;
    if (unlikely(handle.conditions()) && !listen(handle)) {
        handle.reject(1);
        take_kept();
        run_continuations(refuse());
        return;
    }
    if (!source.attach(*this)) {
        run_continuations(this);
        return;
    }
    if (listener_ && progress().is_stopped()) on_cancelled();
}

// Whether `source` is sure to be completed by a thread that has a reference to this step's pool.
// Then the step takes no reference of its own, since all threads would meet at that count.
bool Step::is_completed_inside(FutureState& source) const noexcept {
    Traceable* const node = source.traceable();
    const Stage stage = node ? node->stage() : waiting;
    if (!pool_ || (stage != submitted && stage != claimed)) return false;
    const Step& step = *static_cast<Step*>(node);
    return step.pool_ == pool_ && !step.may_unwrap();
}

void Step::on_delayed() noexcept {
    is_successor_ = false;
    if (has_kept_ || stage() != waiting || progress().is_stopped()) return;
    ::new (room_to_keep()) Kept{SchedulerHandle(pool_->shared_from_this()), nullptr};
    has_kept_ = true;
}

// A worker that was asked for would only take the chain away from the cache that has it.
void Step::on_end_of_task(const Limiter& limiter) noexcept {
    is_successor_ = limiter_ == &limiter && !Permits::current()->has_lender();
}

void Step::aim_at(const SchedulerHandle& where, Priority priority) noexcept {
    priority_ = priority;
    pool_ = where.live();
    limiter_ = where.limiter();
    is_on_real_pool_ = pool_ && !pool_->clock().is_manual();
}

// For a step whose source is ready.
bool Step::is_triggered() const noexcept {
    const Progress now = progress();
    return now.stage() == waiting && !now.is_stopped() &&
           source_failed == (trigger_ == Trigger::error);
}

// A step that has been detached from its source comes here too. If it has kept its pool alive, the
// steps that follow it must be let in before it lets go.
Continuation* Step::resume() noexcept {
    if (is_triggered()) return submit_late();
    const Kept kept = take_kept();
    Continuation* const next = skip_call(kept);
    if (!next || !kept.where.keeps_alive() || !kept.where.live()) return next;
    const InsidePool invited(*kept.where.live(), InsidePool::Kind::invited);
    run_continuations(next);
    return nullptr;
}

Continuation* Step::skip_call(const Kept& kept) noexcept {
    if (stage() == unwrapping) return source()->is_ready() ? pass_through() : conclude();
    if (progress().is_stopped()) return fail(cancelled_error());
    source()->report_through(kept.where.live());
    return pass_through();
}

bool Step::try_submit() noexcept {
    if (!is_triggered()) return false;
    run_continuations(submit_late());
    return true;
}

// It is empty if the step has kept nothing.
Step::Kept Step::take_kept() noexcept {
    Kept kept;
    if (std::exchange(has_kept_, false)) {
        Kept& own = *std::launder(static_cast<Kept*>(room_to_keep()));
        kept.where.swap(own.where);
        kept.origin.swap(own.origin);
        own.~Kept();
    }
    return kept;
}

Continuation* Step::submit_late() noexcept {
    // With nothing kept, the caller's reference to the pool will do. This handle owns none.
    const std::shared_ptr<Scheduler> borrowed(std::shared_ptr<void>(), pool_);
    const Kept kept = has_kept_ ? take_kept() : Kept{SchedulerHandle(borrowed), nullptr};
    if (offer(kept.where, IfFull::overfill, kept.origin.get())) return nullptr;

    // The next step may have counted on this one's reference to the pool, which ends here.
    const auto refuse_and_keep_pool = [this] {
        Continuation* const next = refuse();
        if (next) next->on_delayed();
        return next;
    };
    if (!Offloader::current()) return refuse_and_keep_pool();
    offload([refuse_and_keep_pool, kept] { run_continuations(refuse_and_keep_pool()); });
    return nullptr;
}

bool Step::offer(const SchedulerHandle& where, IfFull if_full, const Origin* origin) noexcept {
    const Unwrapper unwrapper = wrap_if_watched(where, origin);
    if (offer_proxy(where, if_full)) return true;
    unwatch(unwrapper);
    return false;
}

// Another thread may take the task only once the pool has counted it, and its limit has queued it.
// Where that is not until after the push, a worker may have run it, so the state is retained
// meanwhile. A stop that came before that has left the task to this thread. A ManualPool's step
// never counts as submitted before the push, since its thread would take an empty queue for a
// deadlock.
bool Step::offer_proxy(const SchedulerHandle& where, IfFull if_full) noexcept {
    QueuedTask proxy = make_proxy();
    const bool is_plain = where.live() && !limiter_ && !where.conditions();
    if (is_plain && if_full == IfFull::overfill && is_on_real_pool_) {
        Submission submission(where, priority_, if_full);
        if (submission.try_enter(proxy)) return push_counted_proxy(submission);
    }
    state().retain();
    const bool is_accepted = where.offer(priority_, proxy, if_full);
    const bool is_stopped = is_accepted && advance(submitted).is_stopped();
    if (is_stopped) {
        cancel_and_release();
    } else {
        state().release();
    }
    return is_accepted;
}

// Others may take the step before the push, and the proxy's reference with it. If the push fails,
// the step is refused only if they have not.
bool Step::push_counted_proxy(Submission& submission) noexcept {
    const Revocation revocation = revocation_;
    state().retain();
    const bool is_stopped = advance(submitted).is_stopped();
    if (!is_stopped) state().release();
    PushResult result = submission.push();
    if (result == PushResult::out_of_memory) {
        if (!revocation.redeem()) {
            result = PushResult::handed_off;
        } else if (advance(claimed).has(claimed)) {
            state().release();
            result = PushResult::handed_off;
        }
    }
    const bool is_accepted = submission.conclude(result);
    if (is_stopped) cancel_and_release();
    return is_accepted;
}

void Step::cancel_and_release() noexcept {
    offload([this] {
        on_cancelled();
        state().release();
    });
}

QueuedTask Step::make_proxy() noexcept {
    return AwaitedProxy::make(*this, pool_, limiter_, revocation_);
}

// The queue gets only a proxy, so an inspector's wrapper is kept here.
Unwrapper Step::wrap_if_watched(const SchedulerHandle& where, const Origin* origin) noexcept {
    if (!where.live() || !pool_->watch_point().is_watched()) return {};
    void* const cell = pool_->allocate(sizeof(ErasedTask), alignof(ErasedTask));
    if (!cell) return {};
    watched_ = ::new (cell) ErasedTask(take_task());
    const Unwrapper unwrapper = pool_->watch_point().wrap(priority_, *watched_, origin);
    watched_id_ = pool_->watch_point().id_of(*watched_);
    return unwrapper;
}

void Step::unwatch(const Unwrapper& unwrapper) noexcept {
    if (!watched_) return;
    unwrapper(*watched_);
    release_cell(std::exchange(watched_, nullptr));
}

// Its proxy is in no queue, and so gives its word back here.
Continuation* Step::refuse() noexcept {
    revocation_.revoke();
    return fail(advance(claimed).is_stopped() ? cancelled_error() : refused_error());
}

ErasedTask Step::take_task() noexcept {
    ErasedTask task;
    if (watched_) {
        task = *watched_;
        release_cell(std::exchange(watched_, nullptr));
    } else {
        task.emplace<Task>(Cells{}, *this);
    }
    return task;
}

void Step::run(Runner& runner, ErasedTask& /*proxy*/) {
    const Progress before = advance(claimed);
    if (before.has(claimed)) {
        state().release();
        return;
    }
    if (unlikely(listener_)) stop_listening();
    if (before.is_stopped() || pool_->life().is_finished() ||
        (listener_ && progress().is_stopped())) {
        discard(nullptr);
        return;
    }
    ErasedTask task = take_task();
    pool_->run_nested(runner.counts, task);
}

void Step::drop(ErasedTask& proxy) noexcept {
    shed(proxy, nullptr);
}

void Step::shed(ErasedTask& /*proxy*/, InsidePool::Reason reason) noexcept {
    if (advance(claimed).has(claimed)) {
        state().release();
    } else {
        discard(reason);
    }
}

void Step::discard(InsidePool::Reason reason) noexcept {
    if (listener_) stop_listening();
    pool_->shutdown().discard([this] { take_task().destroy(); },
                              progress().is_stopped() ? cancelled_error : reason);
}

// The proxy is dead from here on, and the step takes its reference over.
void Step::run_for_waiter(Runner* runner) {
    Scheduler& pool = *pool_;
    if (revocation_.revoke()) {
        AwaitedProxy::clear_dead(pool, runner);
    } else {
        state().retain();
    }
    ErasedTask none;
    if (runner) {
        run(*runner, none);
        after_helping(pool, *runner);
    } else {
        drop(none);
    }
    if (!pool.is_forked_child()) pool.proxies().on_dead_entry();
}

Continuation* Step::execute() {
    UnwindGuard if_unwound([this] { run_continuations(fail(dropped_error())); });
    {
        const Frame frame(pool_, this);
        const DestroyOnExit frame_on_exit(frame);
        FutureState* inner = nullptr;
        THREADPOOL_DETAIL_TRY {
            inner = call(source());
        }
        THREADPOOL_DETAIL_CATCH(...) {
            state().error = caught_exception();
            if (!excuses(state().error)) state().fail_with(state().error, pool_, limiter_);
        }
        if (source()) source()->abandon();
        set_source(inner);
        destroy_call();
    }
    if_unwound.cancel();
    return source() ? unwrap(*source()) : conclude();
}

// A step that only passes its result on to another such step leaves the inner future to that one.
// So a function that returns its own next turn needs no more memory for each.
Continuation* Step::unwrap(FutureState& inner) noexcept {
    Step* last = this;
    while (auto* const outer = static_cast<Step*>(last->state().take_forwarder())) {
        outer->set_source(&inner);
        outer->advance(unwrapping);
        last->set_source(nullptr);
        last->advance(concluded);
        FutureState& skipped = last->state();
        last = outer;
        skipped.release();  // These are the step's reference and its consumer's.
        skipped.release();
    }
    if (last->advance(unwrapping).has(cancelled)) inner.cancel();
    const Lock lock(RequestLocks::of(last));
    return !last->progress().has(abandoned) && inner.attach_forwarder(*last) ? nullptr : last;
}

Continuation* Step::pass_through() noexcept {
    state().take_result(*source(), [this] { adopt(*source()); });
    return conclude();
}

Continuation* Step::fail(std::exception_ptr error) noexcept {
    state().error = std::move(error);
    return conclude();
}

// The function and its argument are destroyed before the future is ready.
Continuation* Step::conclude() noexcept {
    const Progress before = advance(concluded);
    if (unlikely(listener_)) {
        stop_listening();
        listener_->token = nullptr;  // A stop_after's timer lasts as long as its tokens do.
    }
    if (source()) source()->abandon();
    destroy_call();
    if (unlikely(before.has(cancelled))) {
        state().clear_result();
        state().error = cancelled_error();
    }
    return state().publish_and_release();
}

void Step::visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) {
    if (stage == submitted || stage == claimed) return;
    if (FutureState* const input = source()) visit(*input);
}

void Step::visit_waits(FunctionRef<void(Wait&)> visit) noexcept {
    Tracer::visit_waits(*this, visit);
}

// Its token may fail it while its source goes on.
bool Step::may_do_without_inputs(Stage stage) const noexcept {
    return stage == waiting && listener_;
}

// The stage comes first, since a step that is waiting may not have been given its pool yet.
bool Step::needs_threads(Stage stage) const noexcept {
    return stage != waiting && stage != unwrapping && is_on_real_pool_;
}

// A step that is cancelled, whose token stops, or whose consumer goes.

// Returns false if out of memory.
bool Step::listen(const SchedulerHandle& where) noexcept {
    StopConditions* const conditions = pool_ ? StopConditions::with_token(where) : nullptr;
    if (!conditions) return true;
    void* const cell = pool_->allocate(sizeof(TokenListener), alignof(TokenListener));
    if (!cell) return false;
    listener_ = ::new (cell) TokenListener(*this, conditions->local_state());
    if (!listener_->token->listen(*listener_)) request(expired, no_visit);
    return true;
}

// The token may have stopped, and not yet told the step.
void Step::stop_listening() noexcept {
    if (!listener_->is_listening) return;
    listener_->is_listening = false;
    listener_->token->unlisten(*listener_);
    if (listener_->token->is_stopped()) request(expired, no_visit);
}

// Whether the step's function has thrown `error` only because its owner asked it to stop.
bool Step::excuses(const std::exception_ptr& error) const noexcept {
    const bool is_stopped =
        progress().is_stopped() || (listener_ && listener_->token->is_stopped());
    return (is_stopped && is_cancellation(error)) || pool_->excuses(error);
}

// Takes a step that has not started from where it waits. If another thread is moving it on just
// now, that one will see the request.
void Step::on_cancelled() noexcept {
    std::optional<QueuedStep> found;
    bool is_detached = false;
    {
        const Lock lock(RequestLocks::of(this));
        const Stage now = stage();
        is_detached = now == waiting && source() && source()->detach(*this);
        if (now == submitted) found.emplace(*this, false);
    }
    if (is_detached) {
        run_continuations(this);
        return;
    }
    if (!found || found->pool.is_forked_child() ||
        InsidePool::find(&found->pool, InsidePool::Kind::finishing)) {
        return;
    }
    if (!found->limiter) {
        run_for_waiter(nullptr);
        return;
    }
    if (Limiter::Taken* const taken = found->limiter->take_to_drop(*this))
        found->limiter->drop(*taken);
}

// Its function still runs. But nobody needs the result of the future that the function returns.
void Step::on_abandoned() noexcept {
    if (!may_unwrap()) return;
    bool is_detached = false;
    request(abandoned, [this, &is_detached](FutureState& input) {
        is_detached = stage() != waiting && input.detach(*this);
    });
    if (is_detached) run_continuations(this);
}

}  // namespace threadpool::detail
