// A future's state: the race between its result and whoever wants that.
//
// One word holds the continuation, whether the consumer sleeps, and whether the result is there.
// Each side adds its part with one atomic step, so exactly one of them sees both.

#include <cassert>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "../../detail/async/future_state.hh"
#include "../../detail/errors.hh"
#include "../../detail/submit.hh"
#include "../sync/parking_lot.hh"
#include "shared_word.hh"

namespace threadpool::detail {
namespace {

constexpr std::uintptr_t ready_flag = 1;
constexpr std::uintptr_t failed_flag = 2;
constexpr std::uintptr_t sleeper_flag = 4;
constexpr std::uintptr_t all_flags = alignof(Continuation) - 1;

constexpr std::uintptr_t claimed_flag = 1;
constexpr std::uintptr_t one_reference = 2;

// User code inside a continuation can set a promise, whose continuation does the same. Past this
// depth the inner ones are deferred, until that code returns or waits for a future.
constexpr unsigned deepest_continuation = 64;

struct ContinuationStack {
    unsigned depth = 0;
    Continuation* deferred = nullptr;
    void* coroutine = nullptr;  // The one that the innermost continuation is resuming.
    Continuation* after_coroutine = nullptr;
};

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

SharedWord::SharedWord(std::uintptr_t value) noexcept {
    ::new (storage_) Atomic<std::uintptr_t>(value);
}

SharedWord::~SharedWord() {
    std::destroy_at(operator->());
}

void run_continuations(Continuation* first) noexcept {
    if (!first) return;
    ContinuationStack& stack = per_thread<ContinuationStack>();
    if (stack.depth < deepest_continuation) return run_chain_and_deferred(first);
    first->on_delayed();
    first->next_deferred = std::exchange(stack.deferred, first);
}

Continuation* resume_coroutine(void* address, FunctionRef<void()> resume) noexcept {
    ContinuationStack& stack = per_thread<ContinuationStack>();
    void* const outer = std::exchange(stack.coroutine, address);
    Continuation* const after_outer = std::exchange(stack.after_coroutine, nullptr);
    resume();
    stack.coroutine = outer;
    return std::exchange(stack.after_coroutine, after_outer);
}

void end_coroutine(void* address, Continuation* next) noexcept {
    ContinuationStack& stack = per_thread<ContinuationStack>();
    if (stack.coroutine != address) return run_continuations(next);
    stack.coroutine = nullptr;
    stack.after_coroutine = next;
}

FutureState::FutureState() noexcept : references_(one_reference) {}
FutureState::~FutureState() = default;

void FutureState::retain() noexcept {
    references_->fetch_add(one_reference, std::memory_order_relaxed);
}

void FutureState::release() noexcept {
    const std::uintptr_t before = references_->fetch_sub(one_reference, std::memory_order_acq_rel);
    if (before / one_reference == 1) delete this;
}

bool FutureState::claim() noexcept {
    return (references_->fetch_or(claimed_flag, std::memory_order_acquire) & claimed_flag) == 0;
}

void FutureState::unclaim() noexcept {
    references_->fetch_sub(claimed_flag, std::memory_order_release);
}

Continuation* FutureState::publish() noexcept {
    const bool failed = error != nullptr;
    const std::uintptr_t before =
        word_->fetch_add(ready_flag | (failed ? failed_flag : 0), std::memory_order_acq_rel);
    assert((before & ready_flag) == 0);
    if ((before & sleeper_flag) != 0) ParkingLot::instance().unpark(ParkingLot::key_of(this));
    auto* const continuation = as_pointer<Continuation>(before & ~all_flags);
    if (continuation) continuation->source_failed = failed;
    return continuation;
}

Continuation* FutureState::publish_and_release() noexcept {
    Continuation* const continuation = publish();
    release();
    return continuation;
}

bool FutureState::is_ready() const noexcept {
    return (word_->load(std::memory_order_acquire) & ready_flag) != 0;
}

bool FutureState::attach(Continuation& continuation) noexcept {
    const std::uintptr_t before =
        word_->fetch_add(as_word(&continuation), std::memory_order_acq_rel);
    assert((before & ~all_flags) == 0);
    if ((before & ready_flag) == 0) return true;
    continuation.source_failed = (before & failed_flag) != 0;
    return false;
}

bool FutureState::is_ready_after_deferred() noexcept {
    if (!is_ready()) run_chain_and_deferred(nullptr);
    return is_ready();
}

bool FutureState::is_ready_for_sleeper() noexcept {
    return (word_->fetch_or(sleeper_flag, std::memory_order_acq_rel) & ready_flag) != 0;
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
