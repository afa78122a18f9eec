#pragma once

#include "../../detail/async/continuation.hh"

namespace threadpool::detail {

// Each thread has one.
struct ContinuationStack {
    unsigned depth = 0;
    Continuation* deferred = nullptr;
    void* coroutine = nullptr;  // The one that the innermost continuation is resuming.
    Continuation* after_coroutine = nullptr;
};

}  // namespace threadpool::detail
