#pragma once

#include "../../detail/async/future_state.hh"

namespace threadpool::detail {

// Cancels a future and all that it depends on, in two halves and with no recursion.
//
// The first half marks each state. It runs no user code, so the timers' thread may do it, and after
// it no marked step will start. The second fails the states, those upstream first. A state is
// marked once, so it is on the list of one Cancellation at most.
class Cancellation {
public:
    // The caller has a reference to `root`.
    explicit Cancellation(FutureState& root) noexcept;

    // Call it on exactly one copy.
    void finish() const noexcept;

private:
    FutureState* marked_ = nullptr;  // Each has been retained.
};

}  // namespace threadpool::detail
