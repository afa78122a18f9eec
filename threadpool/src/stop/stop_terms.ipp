#include <memory>
#include <new>
#include <utility>

#include "../../detail/errors.hh"
#include "../../executor.hh"
#include "../../stop.hh"
#include "guarded_task.hh"
#include "pending_set.hh"
#include "stop_terms.hh"

namespace threadpool {
namespace detail {
namespace {

Executor on_terms(const Executor& where, std::shared_ptr<StopState> token, Hold hold) {
    auto* const terms = new StopTerms(std::move(token), std::move(hold));
    return Executor(SchedulerHandle(scheduler_of(where), *terms)).with(where.priority());
}

// It may be null.
std::shared_ptr<StopState> token_of(const Executor& where) noexcept {
    const StopTerms* const terms = StopTerms::of(scheduler_of(where));
    return terms ? terms->state : nullptr;
}

}  // namespace

const std::shared_ptr<StopState>& StopTerms::local_state() noexcept {
    if (PerCpu<Child>* const children = children_.load(std::memory_order_acquire)) {
        return children->local().state;
    }
    tasks_.add(1);
    if (tasks_.get() % many_tasks == 0) add_children();
    return state;
}

void StopTerms::listen_during(FunctionRef<void()> wait, FunctionRef<void()> wake) const noexcept {
    const StopCallback listener(StopState::token_of(state), wake);
    wait();
}

// The state's own lock is in demand by now, so the children join it through one parent.
void StopTerms::add_children() noexcept {
    THREADPOOL_DETAIL_TRY {
        auto children = std::make_unique<PerCpu<Child>>();
        const std::shared_ptr<StopState> parent = StopState::make(state);
        for (Child& child : *children) child.state = StopState::make(parent);
        PerCpu<Child>* none = nullptr;
        if (children_.compare_exchange_strong(none, children.get(), std::memory_order_release,
                                              std::memory_order_relaxed)) {
            static_cast<void>(children.release());
        }
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        // The one state will do.
    }
}

bool StopTerms::pass(Scheduler& pool, Subqueue* subqueue, QueuedTask& task,
                     FunctionRef<bool(QueuedTask&)> submit) noexcept {
    if (!state) return submit(task);
    return GuardedTask::submit(pool, Limiter::of(subqueue), local_state(), task.task, submit);
}

}  // namespace detail

Executor Executor::until(const StopToken& token) const {
    if (!state_of(token)) return *this;
    const detail::StopTerms* const terms = detail::StopTerms::of(scheduler_);
    if (!scheduler_.live()) return *this;
    return detail::on_terms(*this,
                            detail::StopState::either(state_of(token), detail::token_of(*this)),
                            terms ? terms->hold : detail::Hold());
}

StopToken Executor::stop_token() const {
    using detail::StopState;
    if (detail::Scheduler* const pool = scheduler_.live()) {
        return StopState::token_of(
            StopState::either(detail::token_of(*this), detail::PendingSet::of(*pool).token()));
    }
    const StopSource stopped;
    stopped.request_stop();
    return stopped.token();
}

Executor keep_alive(const Executor& where) {
    const detail::SchedulerHandle& handle = scheduler_of(where);
    if (handle.terms() && handle.terms()->keeps_alive()) return where;
    detail::Hold hold =
        detail::Hold::try_take(handle.live(), detail::Hold::Kind::alive, where.accepting());
    return hold ? detail::on_terms(where, detail::token_of(where), std::move(hold)) : where;
}

}  // namespace threadpool
