#include "hop.hh"

#include "support/eager.hh"

namespace {

void do_nothing() {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine outlives its caller's arguments.
Eager<> go(threadpool::Executor from, threadpool::Executor to, std::function<void()> function) {
    try {
        co_await schedule(from);
        co_await spawn(from, &do_nothing);
        co_await schedule(to);
    } catch (const std::exception&) {
        co_return;  // The pool was cleared or stopped.
    }
    function();
}

}  // namespace

threadpool::Future<void> soak::hop(const threadpool::Executor& from, const threadpool::Executor& to,
                                   std::function<void()> function) {
    return go(from, to, std::move(function));
}
