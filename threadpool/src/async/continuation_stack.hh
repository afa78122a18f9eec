#pragma once

#include "../../detail/async/continuation.hh"

namespace threadpool::detail {

// Each thread has one.
struct ContinuationStack {
    unsigned depth = 0;
    Continuation* deferred = nullptr;
};

}  // namespace threadpool::detail
