// How an alarm gives a task to its pool, and how it ends.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../base/utility.hh"
#include "../future/completion.hh"
#include "../os/intrinsics.hh"
#include "../pool/limiter.hh"
#include "../pool/scheduler.hh"
#include "../sync/offloader.hh"
#include "../sync/parking_lot.hh"
#include "alarm.hh"
#include "timer_queue.hh"

namespace threadpool::detail {

// Another thread may end the alarm before it is in its queue, so this looks again afterwards. One
// with no pool at all is refused when it is due.
void PoolAlarm::start(const Executor& executor, Lifetime lifetime, Ticks time) {
    const SchedulerHandle& where = scheduler_of(executor);
    origin_ = origin_for_later(where);
    priority_ = executor.priority();
    was_accepted_ = where.accepting();
    bind(where, where.keeps_alive() ? Lifetime::until_over : lifetime);
    const ScopeExit when_started([this] { end_use(); });
    const std::optional<Cause> cause = where.live() ? stop_cause() : std::nullopt;
    if (cause) {
        on_stopped(*cause);
        return;
    }
    ScopeExit if_failed([this] { on_closed(); });
    set(time);
    if_failed.cancel();
    if (is_unbound()) unset();
}

bool PoolAlarm::end() noexcept {
    bool was_set = false;
    unbind([this, &was_set] { was_set = unset(); });
    return was_set;
}

void PoolAlarm::discard(Cause cause, FunctionRef<void()> destroy) noexcept {
    Scheduler* const pool = handle().live();
    if (!pool || !was_accepted_) {
        handle().reject(1);
        destroy();
        return;
    }
    const bool is_cancelled = cause == Cause::token || handle().is_stopped();
    count_as_discarded(*pool, priority_, origin_.get(), destroy,
                       is_cancelled ? cancelled_error : nullptr);
}

bool PoolAlarm::offer(QueuedTask& task) const noexcept {
    return handle().offer(priority_, task, IfFull::overfill, origin_.get());
}

void PoolAlarm::count_as_run() const noexcept {
    count_as_completed(*handle().live(), priority_, origin_.get());
}

// While it is in its queue it has a use, since end() takes it out first.
bool PoolAlarm::try_pin() noexcept {
    begin_use();
    return true;
}

void PoolAlarm::fire() noexcept {
    if (!handle().live()) {
        offload([this] {
            on_stopped(Cause::pool);
            end_use();
        });
        return;
    }
    Scheduler& pool = *handle().live();
    const KeepAlive keeper(pool, KeepAlive::Kind::busy);
    if (const std::optional<Cause> cause = stop_cause()) {
        offload([this, keeper, cause] {
            const InsidePool inside(*handle().live(), InsidePool::Kind::dropping);
            on_stopped(*cause);
            end_use();
        });
        return;
    }
    const InsidePool invited(pool, InsidePool::Kind::invited);
    on_due(keeper);
    end_use();
}

void PoolAlarm::on_close() noexcept {
    on_closed();
    end_use();
}

namespace timer_stage {

// A timer's life.
//
// It is pending, then submitted, then running, and then it has ended or is pending again. Each step
// is one atomic change, so of a cancel and a start exactly one wins. Whoever ends a timer destroys
// its function, but for one that is running, which is left to its worker.

constexpr std::uintptr_t pending = 0;
constexpr std::uintptr_t submitted = 1;
constexpr std::uintptr_t running = 2;

// These are added to the last of those.
constexpr std::uintptr_t ended = 4;
constexpr std::uintptr_t destroyed = 8;  // The function has gone.
constexpr std::uintptr_t awaited = 16;

}  // namespace timer_stage

// One run of a timer in its pool.
class TimerState::Task {
public:
    explicit Task(TimerState& timer) noexcept : timer_(&timer) { timer.retain(); }
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() {
        if (timer_->is_in_forked_child()) return;
        timer_->end_run(has_run_, may_repeat);
        timer_->release();
    }

    void operator()() {
        has_run_ = timer_->begin_run();
        if (has_run_) timer_->call();
    }

    bool may_repeat = true;

private:
    bool has_run_ = false;
    TimerState* timer_;
};

template <>
inline constexpr bool is_relocatable<TimerState::Task> = true;

TimerState::TimerState(std::shared_ptr<TimerQueue> queue, ReadClock clock, Ticks period)
    : PoolAlarm(std::move(queue), period != 0 ? Kind::repeating : Kind::once, clock),
      period_(period) {}

TimerState::~TimerState() = default;

void TimerState::retain() noexcept {
    references_.fetch_add(1, std::memory_order_relaxed);
}

void TimerState::release() noexcept {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
}

void TimerState::start(const Executor& where, Ticks time) {
    PoolAlarm::start(where, Lifetime::until_end, time);
}

// Among many timers, this one is seldom in the cache. Its function may own the caller's handle.
bool TimerState::cancel(bool waits) noexcept {
    os::prefetch(*this);
    if (is_in_forked_child()) return false;
    retain();
    const bool is_cancelled = try_end();
    if (waits) await_destruction();
    release();
    return is_cancelled;
}

bool TimerState::reset(Ticks delay) noexcept {
    const bool has_ended = (stage_.load(std::memory_order_acquire) & timer_stage::ended) != 0;
    return !has_ended && Alarm::reset(delay);
}

bool TimerState::try_end() noexcept {
    const std::uintptr_t before = stage_.fetch_or(timer_stage::ended, std::memory_order_acq_rel);
    if ((before & timer_stage::ended) != 0) return false;
    const bool was_set = end();
    if (before == timer_stage::running) return was_set;
    destroy_function();
    return true;
}

void TimerState::await_destruction() noexcept {
    if (caller_.load(std::memory_order_relaxed) == this_thread_id()) return;
    const auto is_destroyed = [this] {
        return (stage_.fetch_or(timer_stage::awaited, std::memory_order_seq_cst) &
                timer_stage::destroyed) != 0;
    };
    if (!is_destroyed())
        ParkingLot::instance().wait_until(ParkingLot::key_of(this), 0, no_deadline, is_destroyed);
}

// A pool that refuses the task and still accepts tasks was short of memory or threads.
void TimerState::on_due(const KeepAlive& /*keeper*/) noexcept {
    if (!change(timer_stage::pending, timer_stage::submitted)) return;
    if (period_ == 0) end();
    QueuedTask queued;
    Task& task = *queued.task.emplace<Task>(Cells{}, *this);
    if (offer(queued)) return;
    task.may_repeat = handle().accepting();
    queued.task.destroy();
}

// A run that is in the pool already shares the fate of the pool's other tasks, and is the last.
void TimerState::on_stopped(Cause cause) noexcept {
    unset();
    if (!change(timer_stage::pending, timer_stage::ended)) return;
    discard(cause, [this] {
        end();
        destroy_function();
    });
}

void TimerState::on_closed() noexcept {
    if (!change(timer_stage::pending, timer_stage::ended)) return;
    end();
    destroy_function();
}

bool TimerState::change(std::uintptr_t from, std::uintptr_t to) noexcept {
    return stage_.compare_exchange_strong(from, to, std::memory_order_acq_rel,
                                          std::memory_order_acquire);
}

// Returns false if the timer has been cancelled.
bool TimerState::begin_run() noexcept {
    if (!change(timer_stage::submitted, timer_stage::running)) return false;
    caller_.store(this_thread_id(), std::memory_order_relaxed);
    return true;
}

// After the task has run, or has been refused or dropped.
void TimerState::end_run(bool has_run, bool may_repeat) noexcept {
    const std::uintptr_t last = has_run ? timer_stage::running : timer_stage::submitted;
    if (period_ != 0 && may_repeat) {
        if (has_run) {
            leave_context();
            caller_.store(nullptr, std::memory_order_relaxed);
        }
        if (change(last, timer_stage::pending)) {
            if (!repeat(period_)) on_closed();
            return;
        }
    } else if (change(last, timer_stage::ended)) {
        end();
        destroy_function();
        return;
    }
    if (has_run) destroy_function();  // It has been cancelled meanwhile.
}

void TimerState::destroy_function() noexcept {
    if (Offloader::current()) {
        retain();
        offload([this] {
            destroy_function_here();
            release();
        });
        return;
    }
    destroy_function_here();
}

void TimerState::destroy_function_here() noexcept {
    caller_.store(this_thread_id(), std::memory_order_relaxed);
    destroy_call();
    const std::uintptr_t before =
        stage_.fetch_or(timer_stage::destroyed, std::memory_order_seq_cst);
    if ((before & timer_stage::awaited) != 0)
        ParkingLot::instance().unpark(ParkingLot::key_of(this));
}

}  // namespace threadpool::detail
