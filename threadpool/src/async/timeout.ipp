#include <exception>

#include "../../detail/async/timeout.hh"
#include "../../detail/scope_exit.hh"
#include "../../timers.hh"
#include "../sync/offloader.hh"
#include "cancellation.hh"
#include "dependency.hh"
#include "request_locks.hh"
#include "timer_queue.hh"
#include "tracer.hh"

namespace threadpool::detail {

// An alarm that rings before the source is attached can only leave its request.
void Timeout::start(FutureState& source, Ticks time) {
    source_ = &source;
    if (time == already_passed) {
        request(expired, no_visit);
    } else {
        set(time);
    }
    state().retain();
    if (!source.attach(*this)) return run_continuations(this);
    if (progress().has(expired)) expire();
}

void Timeout::visit_inputs(Stage /*stage*/, FunctionRef<void(FutureState&)> visit) {
    visit(*source_);
}

void Timeout::add_details(Stage /*stage*/, Dependency& into) const {
    into.kind = Dependency::Kind::timeout;
    into.needs_threads = !queue().own_clock().is_manual();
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
    return state().retain(), true;
}

void Timeout::ring() noexcept {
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
    if (next && !next->try_submit()) offload([next] { run_continuations(next); });
    offload([cancellation, &source] {
        cancellation.finish();
        source.abandon();
    });
}

}  // namespace threadpool::detail
