// A step's life: its source gets ready, it is submitted, and it runs or is dropped.

#include <exception>
#include <new>
#include <optional>
#include <utility>

#include "../../detail/async/future_step.hh"
#include "../../detail/errors.hh"
#include "../sched/features.hh"
#include "../sched/producer.hh"
#include "../sched/scheduler.hh"
#include "../waiting/limiter.hh"
#include "../waiting/visit.hh"

namespace threadpool::detail {

// The step's call, as a task. It has a reference to the step's state, until it runs.
class Step::Task {
public:
    explicit Task(Step& step) noexcept : step_(&step) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() {
        if (step_) run_continuations(step_->fail(dropped_error()));
    }

    void operator()() { run_continuations(std::exchange(step_, nullptr)->execute()); }

private:
    Step* step_;
};

template <>
inline constexpr bool is_relocatable<Step::Task> = true;

// Nobody can be waiting for it yet, so it may count as submitted before it is.
void Step::submit(const Executor& where) noexcept {
    aim_at(where);
    advance(submitted);
    QueuedTask proxy = make_proxy();
    const Unwrapper unwrap = wrap_if_watched(scheduler_of(where), nullptr);
    if (!scheduler_of(where).offer(priority_, proxy, IfFull::wait)) {
        run_continuations(refuse(unwrap));
    }
}

void Step::follow(const Executor& where, FutureState& source, Trigger trigger) noexcept {
    aim_at(where);
    std::shared_ptr<const Origin> origin = pool_ ? pool_->watch_point().capture_origin() : nullptr;
    if (!origin && trigger == Trigger::alarm && features.capture_label) {
        origin = features.capture_label();
    }
    if (origin || subqueue_ || !is_completed_inside(source)) {
        ::new (room_to_keep()) Kept{scheduler_of(where), std::move(origin)};
        has_kept_ = true;
    }
    source_ = &source;
    trigger_ = trigger;
    if (!source.attach(*this)) run_continuations(this);
}

// Whether `source` is sure to be completed by a thread that has a share of this step's pool. Then
// the step takes no share of its own, since all threads would meet at that count.
bool Step::is_completed_inside(FutureState& source) const noexcept {
    Traceable* const node = source.traceable();
    const Stage stage = node ? node->stage() : waiting;
    if (!pool_ || (stage != submitted && stage != claimed)) return false;
    const Step& step = *static_cast<Step*>(node);
    return step.pool_ == pool_ && !step.may_unwrap();
}

void Step::on_delayed() noexcept {
    if (has_kept_ || stage() != waiting) return;
    ::new (room_to_keep()) Kept{SchedulerHandle(pool_->shared_from_this()), nullptr};
    has_kept_ = true;
}

void Step::aim_at(const Executor& where) noexcept {
    state().retain();
    priority_ = where.priority();
    pool_ = scheduler_of(where).live();
    subqueue_ = scheduler_of(where).subqueue();
}

Continuation* Step::resume() noexcept {
    if (stage() == unwrapping) return pass_through();
    Kept kept{SchedulerHandle(std::shared_ptr<Scheduler>(std::shared_ptr<void>(), pool_)), nullptr};
    if (std::exchange(has_kept_, false)) {
        Kept& own = *std::launder(static_cast<Kept*>(room_to_keep()));
        kept.where.swap(own.where);
        kept.origin.swap(own.origin);
        own.~Kept();
    }
    if (source_failed != (trigger_ == Trigger::error)) return pass_through();
    const Unwrapper unwrap = wrap_if_watched(kept.where, kept.origin.get());
    if (offer_late(kept.where)) return nullptr;

    // The next step may have counted on this one's share of the pool, which ends here.
    Continuation* const next = refuse(unwrap);
    if (next) next->on_delayed();
    return next;
}

// A waiter may take the task only once the pool has counted it, and its limit has it in line. Where
// that is not until after the push, a worker may have run it, so the state is retained meanwhile.
bool Step::offer_late(const SchedulerHandle& where) noexcept {
    QueuedTask proxy = make_proxy();
    if (where.live() && !subqueue_) {
        const auto take_back = [this] { return advance(claimed) || (state().release(), false); };
        const std::optional<bool> is_accepted =
            Producer(*pool_, priority_)
                .try_submit_proxy(
                    proxy, [this] { advance(submitted); }, take_back);
        if (is_accepted) return *is_accepted;
    }
    state().retain();
    const bool is_accepted = where.offer(priority_, proxy, IfFull::overfill);
    if (is_accepted) advance(submitted);
    state().release();
    return is_accepted;
}

QueuedTask Step::make_proxy() noexcept {
    QueuedTask proxy{{}, QueuedTask::proxy};
    proxy.task.emplace<AwaitedProxy>(Cells{}, *this);
    return proxy;
}

// The queue gets only a proxy, so an inspector's wrapper is kept here.
Unwrapper Step::wrap_if_watched(const SchedulerHandle& where, const Origin* origin) noexcept {
    if (!where.live() || !pool_->watch_point().is_watched()) return {};
    void* const cell = pool_->allocate(sizeof(ErasedTask), alignof(ErasedTask));
    if (!cell) return {};
    watched_ = ::new (cell) ErasedTask(take_task());
    return pool_->watch_point().wrap(priority_, *watched_, origin);
}

Continuation* Step::refuse(const Unwrapper& unwrap) noexcept {
    if (watched_) {
        unwrap(*watched_);
        release_cell(watched_);
    }
    advance(claimed);
    return fail(trigger_ == Trigger::alarm ? dropped_error() : refused_error());
}

ErasedTask Step::take_task() noexcept {
    ErasedTask task;
    if (!watched_) return task.emplace<Task>(Cells{}, *this), task;
    task = *watched_;
    release_cell(std::exchange(watched_, nullptr));
    return task;
}

void Step::run(Runner& runner, ErasedTask& /*proxy*/) {
    if (!advance(claimed)) return state().release();
    if (pool_->life().is_finished()) return discard();
    ErasedTask task = take_task();
    pool_->run_nested(runner.counts, task);
}

void Step::drop(ErasedTask& /*proxy*/) noexcept {
    advance(claimed) ? discard() : state().release();
}

void Step::discard() noexcept {
    pool_->shutdown().discard([this] { take_task().destroy(); });
}

// The proxy stays in the queue, where it keeps the state and is in none of the counts.
void Step::run_for_waiter(Runner* runner) {
    Scheduler& pool = *pool_;
    ErasedTask none;
    state().retain();
    if (!runner) return drop(none);
    run(*runner, none);
    after_helping(pool, *runner);
}

Continuation* Step::execute() {
    UnwindGuard if_unwound([this] { run_continuations(fail(dropped_error())); });
    {
        const Frame frame(pool_, this);
        const DestroyOnExit frame_on_exit(frame);
        FutureState* inner = nullptr;
        THREADPOOL_DETAIL_TRY {
            inner = call(source_);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            state().error = caught_exception();
        }
        if (source_) source_->release();
        source_ = inner;
        destroy_call();
    }
    if_unwound.cancel();
    if (!source_) return conclude();
    advance(unwrapping);
    return source_->attach(*this) ? nullptr : this;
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
    advance(concluded);
    if (source_) std::exchange(source_, nullptr)->release();
    destroy_call();
    return state().publish_and_release();
}

void Step::visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) {
    if (stage == waiting || stage == unwrapping) visit(*source_);
}

}  // namespace threadpool::detail
