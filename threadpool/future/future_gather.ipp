// Waiting for all of some futures, or for the first.
//
// Each input is counted down once: when it is ready, or when it is detached. The gather keeps them
// all until then, and so lets go of a loser as soon as there is a winner.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>

#include "../base/errors.hh"
#include "../stop/stop_listener.hh"
#include "future_gather.hh"
#include "tracer.hh"

namespace threadpool::detail {

// A winner cannot detach the inputs that have yet to be attached, so this looks for one afterwards.
void Gather::start() noexcept {
    state().retain();
    for (Input& input : inputs_) {
        input.owner = this;
        if (!input.source->attach(input)) on_ready(input);
    }
    if (first_.load(std::memory_order_seq_cst) != 0) detach_inputs();
    if (count_down()) run_continuations(resume());
}

void Gather::visit_inputs(Stage /*stage*/, FunctionRef<void(FutureState&)> visit) {
    for (const Input& input : inputs_) visit(*input.source);
}

Continuation* Gather::Input::resume() noexcept {
    return owner->on_ready(*this);
}

Continuation* Gather::on_ready(const Input& input) noexcept {
    std::uintptr_t none = 0;
    const auto index = static_cast<std::uintptr_t>(&input - inputs_.data());
    if (mode_ == Mode::any &&
        first_.compare_exchange_strong(none, index + 1, std::memory_order_seq_cst,
                                       std::memory_order_relaxed)) {
        detach_inputs();
    }
    return count_down();
}

// The caller has a count, so none of these is the last.
void Gather::detach_inputs() noexcept {
    for (Input& input : inputs_) {
        if (input.source->detach(input)) count_down();
    }
}

void Gather::on_cancelled() noexcept {
    give_up();
}

void Gather::on_abandoned() noexcept {
    request(abandoned, no_visit);
    give_up();
}

void Gather::give_up() noexcept {
    std::uintptr_t count = pending_.load(std::memory_order_relaxed);
    do {
        if (count == 0) return;
    } while (!pending_.compare_exchange_strong(count, count + 1, std::memory_order_relaxed,
                                               std::memory_order_relaxed));
    detach_inputs();
    run_continuations(count_down());
}

Continuation* Gather::count_down() noexcept {
    return pending_.fetch_sub(1, std::memory_order_acq_rel) == 1 ? this : nullptr;
}

// The input whose exception collect() will throw, or null.
FutureState* Gather::first_failed(std::size_t first) const noexcept {
    if (mode_ == Mode::any) return inputs_[first].source->error ? inputs_[first].source : nullptr;
    const auto found = std::find_if(inputs_.begin(), inputs_.end(),
                                    [](const Input& input) { return input.source_failed; });
    return found != inputs_.end() ? found->source : nullptr;
}

Continuation* Gather::resume() noexcept {
    const Progress before = advance(concluded);
    const std::size_t first = first_.load(std::memory_order_relaxed) - 1;
    FutureState* failed = nullptr;
    THREADPOOL_DETAIL_TRY {
        if (before.has(cancelled)) {
            state().error = cancelled_error();
        } else if (!before.has(abandoned)) {
            failed = first_failed(first);
            collect(first);
        }
    }
    THREADPOOL_DETAIL_CATCH(...) {
        if (failed && !failed->error) {
            state().error = std::current_exception();
            state().take_report(*failed);
        } else {
            state().fail_with(std::current_exception(), InsidePool::current_pool(), nullptr);
        }
    }
    for (const Input& input : inputs_) input.source->abandon();
    destroy_collect();
    return state().publish_and_release();
}

}  // namespace threadpool::detail
