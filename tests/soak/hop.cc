#include "hop.hh"

#include "threadpool/coroutine.hh"

namespace {

void do_nothing() {}

}  // namespace

threadpool::Future<void> soak::hop(threadpool::Executor from, threadpool::Executor to,
                                   std::function<void()> function) {
    co_await schedule(from);
    co_await spawn(from, &do_nothing);
    co_await schedule(to);
    function();
}
