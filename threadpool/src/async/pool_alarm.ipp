#include <optional>

#include "../../detail/async/alarm.hh"
#include "../../detail/scope_exit.hh"
#include "../sched/scheduler.hh"
#include "../sched/terms.hh"
#include "../sync/offloader.hh"
#include "late_task.hh"

namespace threadpool::detail {

// Another thread may end the alarm before it is in its queue, so this looks again afterwards. One
// with no pool at all is refused when it is due.
void PoolAlarm::start(const Executor& executor, Lifetime lifetime, Ticks time) {
    const SchedulerHandle& where = scheduler_of(executor);
    origin_ = origin_for_later(where);
    priority_ = executor.priority();
    was_accepted_ = where.accepting();
    bind(where, where.terms() && where.terms()->keeps_alive() ? Lifetime::until_over : lifetime);
    const ScopeExit when_started([this] { end_use(); });
    if (const std::optional<Cause> cause = where.live() ? lapse() : std::nullopt)
        return on_lapse(*cause);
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
    if (!pool || !was_accepted_) return handle().reject(1), destroy();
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
    return begin_use(), true;
}

void PoolAlarm::ring() noexcept {
    if (!handle().live()) return offload([this] { on_lapse(Cause::pool), end_use(); });
    Scheduler& pool = *handle().live();
    const Hold hold(pool, Hold::Kind::busy);
    if (const std::optional<Cause> cause = lapse()) {
        return offload([this, hold, cause] {
            const InsidePool inside(*handle().live(), InsidePool::Kind::dropping);
            on_lapse(*cause);
            end_use();
        });
    }
    const Invitation invitation(pool);
    on_due(hold);
    end_use();
}

void PoolAlarm::on_close() noexcept {
    on_closed();
    end_use();
}

}  // namespace threadpool::detail
