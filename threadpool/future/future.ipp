// Futures.
//
// A future's state, its function and its link to the source are one allocation (future_step.hh).
// The queue gets a proxy, and whoever claims the step makes the call: the worker that gets the
// proxy, or a waiter (future_wait.ipp). A completion returns the next continuation and does not
// call it, so a chain is a loop.
//
// A state has one consumer, which may also detach from it or abandon it. That is how a when_any
// lets go of its losers, and how a timeout beats its source. A shared future is one consumer with a
// future for each reader (shared_result.hh). A cancel first marks all that the future depends on,
// which runs no user code, and then fails each state (completion.hh).

#include <cassert>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "../base/errors.hh"
#include "../pool/submit.hh"
#include "../stop/stop_state.hh"
#include "../sync/parking_lot.hh"
#include "../sync/primitives.hh"
#include "../waiting/unread_error.hh"
#include "completion.hh"
#include "future_state.hh"
#include "promise_state.hh"
#include "traceable.hh"

#include "future_gather.ipp"
#include "future_step.ipp"
#include "future_wait.ipp"
#include "shared_result.ipp"
#include "traceable.ipp"
#include "tracer.ipp"

namespace threadpool::detail::state_flags {

// The bits of a FutureState's two words.

// These lie beside the continuation's address.
inline constexpr std::uintptr_t ready = 1;
inline constexpr std::uintptr_t failed = 2;
inline constexpr std::uintptr_t has_sleeper = 4;
inline constexpr std::uintptr_t all = alignof(Continuation) - 1;

// This stands in place of that address once the consumer has gone.
inline constexpr std::uintptr_t abandoned = alignof(Continuation);

// These lie beside the count of references.
inline constexpr std::uintptr_t claimed = 1;
inline constexpr std::uintptr_t cancelled = 2;
inline constexpr std::uintptr_t one_reference = 4;

}  // namespace threadpool::detail::state_flags

namespace threadpool::detail {

// A future's state: the race between its result and whoever wants that.
//
// One word holds the continuation, whether the consumer sleeps or has gone, and whether the result
// is there. Each side adds its part with one atomic step, so exactly one of them sees both.

FutureState::FutureState() noexcept : references_(state_flags::one_reference) {}
FutureState::~FutureState() = default;

void FutureState::retain() noexcept {
    references_.fetch_add(state_flags::one_reference, std::memory_order_relaxed);
}

void FutureState::release() noexcept {
    const std::uintptr_t before =
        references_.fetch_sub(state_flags::one_reference, std::memory_order_acq_rel);
    if (before / state_flags::one_reference == 1) delete this;
}

FutureState::Claim FutureState::claim() noexcept {
    const std::uintptr_t before =
        references_.fetch_or(state_flags::claimed, std::memory_order_acquire);
    if ((before & state_flags::claimed) != 0) return Claim::taken;
    return (before & state_flags::cancelled) != 0 ? Claim::cancelled : Claim::won;
}

// A cancel that came meanwhile has left the state to this producer.
void FutureState::unclaim() noexcept {
    const std::uintptr_t before =
        references_.fetch_sub(state_flags::claimed, std::memory_order_seq_cst);
    if ((before & state_flags::cancelled) == 0) return;
    retain();
    begin_cancel([](FutureState& /*input*/) {});
    end_cancel();
    release();
}

Continuation* FutureState::publish() noexcept {
    const bool failed = error != nullptr;
    const std::uintptr_t before = word_.fetch_add(
        state_flags::ready | (failed ? state_flags::failed : 0), std::memory_order_acq_rel);
    assert((before & state_flags::ready) == 0);
    if ((before & state_flags::has_sleeper) != 0)
        ParkingLot::instance().unpark(ParkingLot::key_of(this));
    const std::uintptr_t consumer = before & ~state_flags::all;
    if (consumer == state_flags::abandoned) {
        retain();  // The value may own the promise.
        clear_result();
        release();
        return nullptr;
    }
    auto* const continuation = as_pointer<Continuation>(consumer);
    if (continuation) continuation->source_failed = failed;
    return continuation;
}

Continuation* FutureState::publish_and_release() noexcept {
    Continuation* const continuation = publish();
    release();
    return continuation;
}

void FutureState::take_result(FutureState& source, FunctionRef<void()> move_value) noexcept {
    THREADPOOL_DETAIL_TRY {
        if (source.error) {
            std::swap(error, source.error);
            take_report(source);
        } else {
            move_value();
        }
    }
    THREADPOOL_DETAIL_CATCH(...) {
        fail_with(std::current_exception(), InsidePool::current_pool(), nullptr);
    }
}

void FutureState::fail_with(std::exception_ptr thrown, Scheduler* pool, Limiter* limiter) noexcept {
    error = std::move(thrown);
    unread = UnreadError::make(error, pool, limiter, UnreadError::Counted::no);
}

void FutureState::fail_by_hand(std::exception_ptr given) noexcept {
    if (is_cancellation(given)) {
        error = std::move(given);
    } else {
        fail_with(std::move(given), InsidePool::current_pool(), nullptr);
    }
}

// Other futures may share the report, and one of those may yet be read.
void FutureState::report_through(Scheduler* pool) noexcept {
    if (!pool || unread.use_count() != 1 || !unread->is_without_pool()) return;
    unread->mark_read();
    fail_with(error, pool, nullptr);
}

void FutureState::release_unread() noexcept {
    const std::shared_ptr<UnreadError> last = std::move(unread);
    if (!error) last->mark_read();
}

bool FutureState::is_ready() const noexcept {
    return (word_.load(std::memory_order_acquire) & state_flags::ready) != 0;
}

bool FutureState::attach(Continuation& continuation) noexcept {
    const std::uintptr_t before =
        word_.fetch_add(as_word(&continuation), std::memory_order_seq_cst);
    assert((before & ~state_flags::all) == 0);
    if ((before & state_flags::ready) == 0) return true;
    continuation.source_failed = (before & state_flags::failed) != 0;
    return false;
}

bool FutureState::attach_forwarder(Continuation& step) noexcept {
    has_forwarder_ = true;
    return attach(step);
}

Continuation* FutureState::take_forwarder() noexcept {
    const std::uintptr_t consumer = word_.load(std::memory_order_acquire) & ~state_flags::all;
    if (consumer <= state_flags::abandoned || !has_forwarder_) return nullptr;
    auto* const step = as_pointer<Continuation>(consumer);
    return detach(*step) ? step : nullptr;
}

bool FutureState::detach(Continuation& continuation) noexcept {
    const std::uintptr_t attached = as_word(&continuation);
    std::uintptr_t seen = word_.load(std::memory_order_seq_cst);
    while ((seen & ~state_flags::has_sleeper) == attached) {
        if (word_.compare_exchange_strong(seen, seen - attached, std::memory_order_seq_cst,
                                          std::memory_order_seq_cst)) {
            return true;
        }
    }
    return false;
}

// A coroutine that is destroyed while it awaits leaves its continuation here, to be replaced.
void FutureState::abandon() noexcept {
    std::uintptr_t seen = word_.load(std::memory_order_acquire);
    while ((seen & state_flags::ready) == 0 &&
           !word_.compare_exchange_strong(seen, state_flags::abandoned, std::memory_order_acq_rel,
                                          std::memory_order_acquire)) {
    }
    if ((seen & state_flags::ready) != 0) {
        clear_result();
    } else {
        on_abandon();
    }
    release();
}

void FutureState::on_abandon() noexcept {
    if (Traceable* const node = traceable()) node->on_abandoned();
}

bool FutureState::is_ready_after_deferred() noexcept {
    if (!is_ready()) run_deferred_continuations();
    return is_ready();
}

bool FutureState::is_ready_for_sleeper() noexcept {
    return (word_.fetch_or(state_flags::has_sleeper, std::memory_order_acq_rel) &
            state_flags::ready) != 0;
}

std::exception_ptr dropped_error() noexcept {
    THREADPOOL_DETAIL_TRY {
        return broken_promise();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        return std::current_exception();
    }
}

std::exception_ptr refused_error() noexcept {
    THREADPOOL_DETAIL_TRY {
        throw_task_refused();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        return std::current_exception();
    }
}

}  // namespace threadpool::detail

// Running continuations in bounded stack.
namespace threadpool::detail {
namespace {

// User code inside a continuation can set a promise, whose continuation does the same. Past this
// depth the inner ones are deferred, until that code returns or waits for a future.
constexpr unsigned deepest_continuation = 64;

void run_chain_and_deferred(Continuation* next) noexcept {
    ContinuationStack& stack = per_thread<ContinuationStack>();
    ++stack.depth;
    while (next || stack.deferred) {
        if (!next) next = std::exchange(stack.deferred, stack.deferred->next_deferred);
        next = next->resume();
    }
    --stack.depth;
}

}  // namespace

void run_continuations(Continuation* first) noexcept {
    if (!first) return;
    if (per_thread<ContinuationStack>().depth < deepest_continuation) {
        run_chain_and_deferred(first);
    } else {
        defer_continuation(*first);
    }
}

void defer_continuation(Continuation& continuation) noexcept {
    continuation.on_delayed();
    continuation.next_deferred =
        std::exchange(per_thread<ContinuationStack>().deferred, &continuation);
}

void run_deferred_continuations() noexcept {
    run_chain_and_deferred(nullptr);
}

// A state that its producer has claimed is as good as ready.
Cancellation::Cancellation(FutureState& root) noexcept {
    FutureState* unvisited = nullptr;
    const auto mark = [&unvisited](FutureState& state) {
        if (state.is_ready()) return;
        const std::uintptr_t before =
            state.references_.fetch_or(state_flags::cancelled, std::memory_order_seq_cst);
        if ((before & (state_flags::cancelled | state_flags::claimed)) != 0) return;
        state.retain();
        state.next_cancelled_ = std::exchange(unvisited, &state);
    };
    mark(root);
    while (unvisited) {
        FutureState& state = *unvisited;
        unvisited = state.next_cancelled_;
        state.next_cancelled_ = std::exchange(marked_, &state);
        state.begin_cancel(mark);
    }
}

void Cancellation::finish() const noexcept {
    for (FutureState* next = marked_; next;) {
        FutureState& state = *next;
        next = state.next_cancelled_;
        state.end_cancel();
        state.release();
    }
}

void FutureState::cancel() noexcept {
    Cancellation(*this).finish();
}

void FutureState::shield() noexcept {
    references_.store(state_flags::one_reference | state_flags::cancelled,
                      std::memory_order_relaxed);
}

bool FutureState::is_cancelled() const noexcept {
    return (references_.load(std::memory_order_seq_cst) & state_flags::cancelled) != 0;
}

void FutureState::begin_cancel(FunctionRef<void(FutureState&)> visit) noexcept {
    if (Traceable* const node = traceable()) node->request(Traceable::cancelled, visit);
}

void FutureState::end_cancel() noexcept {
    if (Traceable* const node = traceable()) {
        node->on_cancelled();
        return;
    }
    error = cancelled_error();
    run_continuations(publish());
}

PromiseStop::~PromiseStop() {
    delete source_.load(std::memory_order_relaxed);
}

// This stores the source and then reads the state. A cancel marks the state and then reads this.
StopToken PromiseStop::token(const FutureState& state) {
    StopSource* found = source_.load(std::memory_order_seq_cst);
    if (!found) {
        auto made = std::make_unique<StopSource>();
        if (source_.compare_exchange_strong(found, made.get(), std::memory_order_seq_cst,
                                            std::memory_order_seq_cst)) {
            found = made.release();
        }
    }
    const StopSource source = *found;
    if (state.is_cancelled()) source.request_stop();
    return source.token();
}

void PromiseStop::begin_stop() noexcept {
    const auto* const source = source_.load(std::memory_order_seq_cst);
    owes_end_ = source && state_of(source->token())->begin_stop();
}

void PromiseStop::end_stop() const noexcept {
    if (!owes_end_) return;
    StopState::end_stop(state_of(source_.load(std::memory_order_relaxed)->token()));
}

THREADPOOL_DETAIL_AT_START void prepare_futures_for_fork() {
    renew_after_fork<TracerLocks, RequestLocks>();
}

}  // namespace threadpool::detail
