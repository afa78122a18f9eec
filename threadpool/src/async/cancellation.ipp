#include <cstdint>
#include <memory>
#include <utility>

#include "../../detail/async/promise_state.hh"
#include "../../detail/async/traceable.hh"
#include "../stop/stop_state.hh"
#include "../waiting/shared_word.hh"
#include "cancellation.hh"
#include "state_flags.hh"

namespace threadpool::detail {

// A state that its producer has claimed is as good as ready.
Cancellation::Cancellation(FutureState& root) noexcept {
    FutureState* unvisited = nullptr;
    const auto mark = [&unvisited](FutureState& state) {
        if (state.is_ready()) return;
        const std::uintptr_t before =
            state.references_->fetch_or(state_flags::cancelled, std::memory_order_seq_cst);
        if ((before & (state_flags::cancelled | state_flags::claimed)) != 0) return;
        state.retain();
        state.next_cancelled_ = std::exchange(unvisited, &state);
    };
    for (mark(root); unvisited;) {
        FutureState& state = *std::exchange(unvisited, unvisited->next_cancelled_);
        state.next_cancelled_ = std::exchange(marked_, &state);
        state.begin_cancel(mark);
    }
}

void Cancellation::finish() const noexcept {
    for (FutureState* next = marked_; next;) {
        FutureState& state = *std::exchange(next, next->next_cancelled_);
        state.end_cancel();
        state.release();
    }
}

void FutureState::cancel() noexcept {
    Cancellation(*this).finish();
}

void FutureState::shield() noexcept {
    references_->store(state_flags::one_reference | state_flags::cancelled,
                       std::memory_order_relaxed);
}

bool FutureState::is_cancelled() const noexcept {
    return (references_->load(std::memory_order_seq_cst) & state_flags::cancelled) != 0;
}

void FutureState::begin_cancel(FunctionRef<void(FutureState&)> visit) noexcept {
    if (Traceable* const node = traceable()) node->request(Traceable::cancelled, visit);
}

void FutureState::end_cancel() noexcept {
    if (Traceable* const node = traceable()) return node->on_cancelled();
    error = cancelled_error();
    run_continuations(publish());
}

PromiseStop::~PromiseStop() {
    delete as_pointer<StopSource>(source_->load(std::memory_order_relaxed));
}

// This stores the source and then reads the state. A cancel marks the state and then reads this.
StopToken PromiseStop::token(const FutureState& state) {
    std::uintptr_t found = source_->load(std::memory_order_seq_cst);
    if (found == 0) {
        auto made = std::make_unique<StopSource>();
        if (source_->compare_exchange_strong(found, as_word(made.get()), std::memory_order_seq_cst,
                                             std::memory_order_seq_cst)) {
            found = as_word(made.release());
        }
    }
    const StopSource source = *as_pointer<StopSource>(found);
    if (state.is_cancelled()) source.request_stop();
    return source.token();
}

void PromiseStop::begin_stop() noexcept {
    const auto* const source = as_pointer<StopSource>(source_->load(std::memory_order_seq_cst));
    owes_end_ = source && state_of(source->token())->begin_stop();
}

void PromiseStop::end_stop() const noexcept {
    if (!owes_end_) return;
    StopState::end_stop(
        state_of(as_pointer<StopSource>(source_->load(std::memory_order_relaxed))->token()));
}

}  // namespace threadpool::detail
