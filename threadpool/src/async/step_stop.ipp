// A step that is cancelled, whose token stops, or whose consumer goes.

#include <new>
#include <optional>
#include <utility>

#include "../stop/stop_terms.hh"
#include "step_listener.hh"
#include "tracer.hh"

namespace threadpool::detail {

// Returns false if out of memory.
bool Step::listen(const SchedulerHandle& where) noexcept {
    StopTerms* const terms = pool_ ? StopTerms::with_token(where) : nullptr;
    if (!terms) return true;
    void* const cell = pool_->allocate(sizeof(TokenListener), alignof(TokenListener));
    if (!cell) return false;
    listener_ = ::new (cell) TokenListener(*this, terms->local_state());
    if (!listener_->token->listen(*listener_)) request(expired, no_visit);
    return true;
}

// The token may have stopped, and not yet told the step.
void Step::stop_listening() noexcept {
    if (!std::exchange(listener_->is_listening, false)) return;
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
        const Lock lock(RequestLocks::of(*this));
        const Stage now = stage();
        is_detached = now == waiting && source() && source()->detach(*this);
        if (now == submitted) found.emplace(*this, false);
    }
    if (is_detached) return run_continuations(this);
    if (!found || found->pool.is_forked_child() ||
        InsidePool::find(&found->pool, InsidePool::Kind::finishing)) {
        return;
    }
    if (!found->limiter) return run_for_waiter(nullptr);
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
