// Running continuations in bounded stack.

#include <utility>

#include "../sync/primitives.hh"
#include "continuation_stack.hh"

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
    per_thread<ContinuationStack>().depth < deepest_continuation ? run_chain_and_deferred(first)
                                                                 : defer_continuation(*first);
}

void defer_continuation(Continuation& continuation) noexcept {
    continuation.on_delayed();
    continuation.next_deferred =
        std::exchange(per_thread<ContinuationStack>().deferred, &continuation);
}

void run_deferred_continuations() noexcept {
    run_chain_and_deferred(nullptr);
}

}  // namespace threadpool::detail
