// Stop tokens, and work that waits outside its pool.
//
// stop_state.hh is the tree of tokens. A task that follows a token listens to it, and the queue
// gets a proxy, so that a stop can claim the task at once (stop_conditions.ipp).
//
// Timers and suspended Tasks are in no queue, but must end when their pool does. So they are listed
// with the pool, in its PendingSet. That also counts the KeepAlives, which hold back a pool's end.

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <utility>

#include "../base/errors.hh"
#include "../pool/thread_context.hh"
#include "../stop.hh"
#include "../sync/parking_lot.hh"
#include "stop_state.hh"

#include "pending_set.ipp"
#include "pending_work.ipp"
#include "stop_conditions.ipp"

// Tokens, sources and callbacks.
namespace threadpool {
namespace detail {
// The outermost destructor on a thread releases the ancestors, one at a time. Only if there is no
// memory to list a second parent does it recurse.
StopState::~StopState() {
    Ancestors*& outermost = per_thread<Ancestors*>();
    Ancestors own;
    const bool is_outermost = !outermost;
    if (is_outermost) outermost = &own;
    for (Link& link : links_) outermost->add(leave(link));
    if (!is_outermost) return;
    while (own.release_one()) {
    }
    outermost = nullptr;
}

void StopState::Ancestors::add(std::shared_ptr<StopState> state) noexcept {
    if (!first) first.swap(state);
    THREADPOOL_DETAIL_TRY {
        if (state) others.push_back(std::move(state));
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {}
}

bool StopState::Ancestors::release_one() noexcept {
    std::shared_ptr<StopState> next;
    if (others.empty()) {
        next.swap(first);
    } else {
        next.swap(others.back());
        others.pop_back();
    }
    return next != nullptr;
}

std::shared_ptr<StopState> StopState::either(const std::shared_ptr<StopState>& one,
                                             const std::shared_ptr<StopState>& other) {
    if (!one || !other || one == other) return one ? one : other;
    auto state = std::make_shared<StopState>(other->has_real_deadline());
    state->join(state->links_[0], one);
    state->join(state->links_[1], other);
    return state;
}

void CallbackBase::start(const std::shared_ptr<StopState>& state) noexcept {
    state_ = state;
    if (state && !state->listen(*this)) call();
}

void CallbackBase::cancel() noexcept {
    if (!state_) return;
    state_->unlisten(*this);
    const auto has_returned = [this] { return caller_.load(std::memory_order_seq_cst) == nullptr; };
    if (caller_.load(std::memory_order_relaxed) == this_thread_id()) {
        *is_destroyed_ = true;
    } else if (!has_returned()) {
        ParkingLot::instance().wait_until(ParkingLot::key_of(this), 0, no_deadline, has_returned);
    }
}

bool CallbackBase::pin() noexcept {
    caller_.store(this_thread_id(), std::memory_order_relaxed);
    return true;
}

void CallbackBase::on_stop() noexcept {
    const ParkingLot::Key key = ParkingLot::key_of(this);
    bool is_destroyed = false;
    is_destroyed_ = &is_destroyed;
    call();
    if (is_destroyed) return;
    is_destroyed_ = nullptr;
    caller_.store(nullptr, std::memory_order_seq_cst);
    ParkingLot::instance().unpark(key);
}

std::exception_ptr cancelled_error() noexcept {
    return make_error<Cancelled>();
}

bool is_cancellation([[maybe_unused]] const std::exception_ptr& error) noexcept {
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    try {
        std::rethrow_exception(error);
    } catch (const Cancelled&) {
        return true;
    } catch (...) {
        return false;
    }
#else
    return false;
#endif
}

}  // namespace detail

bool StopToken::stop_requested() const noexcept {
    return state_ && state_->is_stopped();
}

StopSource::StopSource(const StopToken& parent)
    : token_(detail::StopState::make(state_of(parent))) {}

bool StopSource::request_stop() const noexcept {
    return detail::StopState::stop(state_of(token_));
}

}  // namespace threadpool

namespace threadpool::detail {

THREADPOOL_DETAIL_AT_START void prepare_stop_for_fork() {
    renew_after_fork<RetiredServices>();
}

}  // namespace threadpool::detail
