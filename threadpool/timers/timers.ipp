// Timers, sleeps, timeouts and stop_after.
//
// Each is an alarm in a heap, and knows its place there, so that a cancel takes it out. Timeouts
// have a heap for each CPU, and the rest one for each clock (timer_queue.hh). One thread fires them
// all, and so must never run user code. Wherever it would reach some it calls offload(), and the
// CallbackPool runs that.

#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "../base/utility.hh"
#include "../coroutine/running_task.hh"
#include "../future/completion.hh"
#include "../future/dependency.hh"
#include "../future/tracer.hh"
#include "../stop/stop_state.hh"
#include "../sync/offloader.hh"
#include "../timers.hh"
#include "alarm.hh"
#include "timer_queue.hh"

#include "../stop/stop_conditions.hh"
#include "alarm.ipp"
#include "timer_queue.ipp"

// What is behind Timers::sleep().
namespace threadpool {
namespace detail {
namespace {

// Goes on with a coroutine whose future is ready, or has it throw if the pool will not.
class CoroutineTask {
public:
    explicit CoroutineTask(Continuation& awaiter) noexcept : awaiter_(&awaiter) {}
    CoroutineTask(const CoroutineTask&) = delete;
    CoroutineTask& operator=(const CoroutineTask&) = delete;
    ~CoroutineTask() {
        if (!awaiter_) return;
        offload([awaiter = awaiter_, error = drop_reason()] {
            awaiter->awaited_by_coroutine()->error = error;
            run_continuations(awaiter);
        });
    }

    void operator()() { run_continuations(std::exchange(awaiter_, nullptr)); }

private:
    Continuation* awaiter_;
};

}  // namespace

template <>
inline constexpr bool is_relocatable<CoroutineTask> = true;

namespace {

// The timers' thread makes it ready, so it needs no worker. It still counts as a task of its pool.
// Whoever claims it ends it.
class Sleep final : public State<void>, public PoolAlarm, private Continuation {
public:
    explicit Sleep(std::shared_ptr<TimerQueue> queue) : PoolAlarm(std::move(queue), Kind::once) {}

    // A Task keeps its pool from ending, and would gain nothing if its sleeps ended with end().
    void start(const Executor& where, Ticks time) {
        const StopConditions* const conditions = StopConditions::with_token(scheduler_of(where));
        has_real_deadline_ = conditions && conditions->state->has_real_deadline();
        const bool is_in_task = RunningTask::is_of(scheduler_of(where).live());
        PoolAlarm::start(where, is_in_task ? Lifetime::until_over : Lifetime::until_end, time);
    }

    void retain() noexcept override { FutureState::retain(); }
    void release() noexcept override { FutureState::release(); }

private:
    bool sleeps_in_real_time() const noexcept override { return !queue().own_clock().is_manual(); }

    void describe(Dependency& into) override {
        into.kind = Dependency::Kind::sleep;
        into.needs_threads = sleeps_in_real_time();
        into.has_real_deadline = has_real_deadline_;
    }

    void on_due(const KeepAlive& keeper) noexcept override {
        if (claim() != Claim::won) return;
        end();
        count_as_run();
        value.emplace();
        next_ = publish();
        if (!next_ || next_->try_submit()) return;
        if (next_->awaited_by_coroutine()) {
            submit_coroutine();
            return;
        }
        begin_use();
        offload([this, keeper] {
            const InsidePool inside(*handle().live(), InsidePool::Kind::reserved);
            const InsidePool invited(*handle().live(), InsidePool::Kind::invited);
            run_continuations(this);
        });
    }

    // Runs what follows, as far as a coroutine that is no Task. That goes on in the pool.
    Continuation* resume() noexcept override {
        while (next_ && !next_->awaited_by_coroutine()) next_ = next_->resume();
        if (next_) submit_coroutine();
        end_use();
        return nullptr;
    }

    void submit_coroutine() noexcept {
        QueuedTask queued;
        queued.task.emplace<CoroutineTask>(Cells{}, *next_);
        if (!offer(queued)) queued.task.destroy();
    }

    // If it has kept its pool alive, the steps that follow it must be let in before it lets go.
    void on_stopped(Cause cause) noexcept override {
        if (claim() != Claim::won) return;
        const SchedulerHandle where = handle();
        std::optional<InsidePool> invited;
        if (where.keeps_alive() && where.live()) {
            invited.emplace(*where.live(), InsidePool::Kind::invited);
        }
        discard(cause,
                [this, cause] { fail(cause == Cause::token ? cancelled_error() : drop_reason()); });
    }

    void on_closed() noexcept override {
        if (claim() == Claim::won) fail(dropped_error());
    }

    void on_abandon() noexcept override {
        if (claim() == Claim::won) end();
    }

    void end_cancel() noexcept override { fail(cancelled_error()); }

    void fail(std::exception_ptr why) noexcept {
        end();
        error = std::move(why);
        run_continuations(publish());
    }

    Continuation* next_ = nullptr;
    bool has_real_deadline_ = false;
};

}  // namespace
}  // namespace detail

Future<void> Timers::add_sleep(const Executor& where, detail::Ticks time) {
    auto sleep = detail::make_state<detail::Sleep>(detail::Cells{}, checked_queue());
    sleep->start(where, time);
    return detail::FutureAccess::make<Future<void>>(std::move(sleep));
}

}  // namespace threadpool

// What is behind Timers::stop_after().
namespace threadpool {
namespace detail {
namespace {

// It listens to itself, to leave the queue when it is stopped in any other way. The queue does not
// own it, so it also leaves when its last token has gone.
class TimedStop final : public StopState, private Alarm, private StopListener {
public:
    explicit TimedStop(std::shared_ptr<TimerQueue> queue)
        : StopState(!queue->own_clock().is_manual()), Alarm(std::move(queue), Kind::deadline) {}
    TimedStop(const TimedStop&) = delete;
    TimedStop& operator=(const TimedStop&) = delete;
    ~TimedStop() override { unset(); }

    void start(Ticks time) {
        if (time == already_passed) {
            stop(shared_from_this());
            return;
        }
        set(time);
        if (!listen(*this)) unset();
    }

private:
    bool pin() noexcept override { return true; }
    void on_stop() noexcept override { unset(); }

    bool try_pin() noexcept override {
        pinned_ = weak_from_this().lock();
        return pinned_ != nullptr;
    }

    void fire() noexcept override {
        const auto self = std::move(pinned_);
        if (begin_stop()) offload([self] { end_stop(self); });
    }

    std::shared_ptr<StopState> pinned_;
};

}  // namespace
}  // namespace detail

StopSource Timers::add_stop(detail::Ticks time, const StopToken& parent) {
    const auto state =
        detail::StopState::make<detail::TimedStop>(state_of(parent), checked_queue());
    state->start(time);
    return detail::StopState::source_of(state);
}

}  // namespace threadpool

namespace threadpool::detail {

// An alarm that fires before the source is attached can only leave its request.
void Timeout::start(FutureState& source, Ticks time) {
    source_ = &source;
    if (time == already_passed) {
        request(expired, no_visit);
    } else {
        set(time);
    }
    state().retain();
    if (!source.attach(*this)) {
        run_continuations(this);
        return;
    }
    if (progress().has(expired)) expire();
}

void Timeout::visit_inputs(Stage /*stage*/, FunctionRef<void(FutureState&)> visit) {
    visit(*source_);
}

void Timeout::add_details(Stage /*stage*/, Dependency& into) const {
    into.kind = Dependency::Kind::timeout;
}

bool Timeout::needs_threads(Stage /*stage*/) const noexcept {
    return !queue().own_clock().is_manual();
}

Continuation* Timeout::resume() noexcept {
    unset();
    if (advance(concluded).has(cancelled)) {
        state().error = cancelled_error();
    } else {
        state().take_result(*source_, [this] { adopt(*source_); });
    }
    source_->abandon();
    return state().publish_and_release();
}

bool Timeout::try_detach(Request why) noexcept {
    bool is_detached = false;
    request(why, [this, &is_detached](FutureState& source) { is_detached = source.detach(*this); });
    return is_detached;
}

void Timeout::on_cancelled() noexcept {
    if (try_detach(cancelled)) run_continuations(this);
}

bool Timeout::try_pin() noexcept {
    state().retain();
    return true;
}

void Timeout::fire() noexcept {
    expire();
    state().release();
}

// The source is marked first, so whoever hears of the timeout knows that no step of it will start.
void Timeout::expire() noexcept {
    if (!try_detach(expired)) return;
    FutureState& source = *source_;
    const Cancellation cancellation(source);
    state().error = advance(concluded).has(cancelled) ? cancelled_error() : make_error<TimedOut>();
    Continuation* const next = state().publish_and_release();
    const InsidePool invited(InsidePool::any_pool, InsidePool::Kind::invited);
    Continuation* rest = next && !next->try_submit() ? next : nullptr;
    if (rest && rest->awaited_by_coroutine()) {
        offload([rest] { run_continuations(rest); });
        rest = nullptr;
    }

    // The source may be all that keeps an ending pool alive. So the steps that follow are submitted
    // before it is failed. A coroutine's body is no step, and must not delay the cancel.
    offload([cancellation, &source, rest] {
        Continuation* coroutine = rest;
        {
            const InsidePool invited_here(InsidePool::any_pool, InsidePool::Kind::invited);
            while (coroutine && !coroutine->awaited_by_coroutine()) coroutine = coroutine->resume();
            run_deferred_continuations();
        }
        cancellation.finish();
        source.abandon();
        run_continuations(coroutine);
    });
}

}  // namespace threadpool::detail
