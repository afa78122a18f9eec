// Waiting for all of some futures, or for the first.

#include <exception>

#include "../../detail/async/future_gather.hh"
#include "../../detail/errors.hh"
#include "shared_word.hh"

namespace threadpool::detail {

// The inputs share one reference to the state.
void Gather::start() noexcept {
    state().retain();
    for (Input& input : inputs_) {
        input.owner = this;
        if (!input.source->attach(input)) run_continuations(&input);
    }
    run_continuations(count_down());
}

// No input is released before the gather has concluded and lost its mark.
void Gather::visit_inputs(Stage /*stage*/, FunctionRef<void(FutureState&)> visit) {
    for (const Input& input : inputs_) visit(*input.source);
}

Continuation* Gather::Input::resume() noexcept {
    return owner->on_ready(*this);
}

Continuation* Gather::on_ready(Input& input) noexcept {
    if (mode_ == Mode::all) return count_down();
    const bool is_first = advance(concluded);
    if (is_first) collect_or_fail(static_cast<std::size_t>(&input - inputs_.data()));
    input.source->release();
    Continuation* const next = is_first ? state().publish() : nullptr;
    count_down();
    return next;
}

Continuation* Gather::count_down() noexcept {
    if (pending_->fetch_sub(1, std::memory_order_acq_rel) != 1) return nullptr;
    if (mode_ == Mode::any) {
        state().release();
        return nullptr;
    }
    advance(concluded);
    collect_or_fail(0);
    for (const Input& input : inputs_) input.source->release();
    return state().publish_and_release();
}

void Gather::collect_or_fail(std::size_t first) noexcept {
    THREADPOOL_DETAIL_TRY {
        collect(first);
    }
    THREADPOOL_DETAIL_CATCH(...) {
        state().error = std::current_exception();
    }
}

}  // namespace threadpool::detail
