// A Task that cleans up after it has been cancelled.
#include "support/futures.hh"
#include "threadpool/shared_future.hh"
#include "threadpool/task.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"

namespace {

using threadpool::Cancelled;
using threadpool::Future;
using threadpool::shield;
using threadpool::Task;
using Steps = std::vector<std::string>;

Task<int> flush(threadpool::Timers& timers, Steps& steps) {
    const threadpool::Executor own = co_await threadpool::current_executor();
    co_await timers.sleep(own, 1s);
    co_await threadpool::spawn(own, nothing);
    steps.emplace_back("flushed");
    co_return 7;
}

Task<> flush_then_go_on(threadpool::Timers& timers, Steps& steps) {
    CHECK(co_await shield(flush(timers, steps)) == 7);
    steps.emplace_back("after the shield");
    co_await timers.sleep(co_await threadpool::current_executor(), 1s);
    steps.emplace_back("went on");
}

Task<> clean_up_when_cancelled(threadpool::Timers& timers, Steps& steps) {
    try {
        co_await timers.sleep(co_await threadpool::current_executor(), 1h);
    } catch (const Cancelled&) {
        steps.emplace_back("cancelled");
    }
    co_await shield(flush(timers, steps));
}

template <typename AnyFuture>
Task<> read_shielded(AnyFuture future, int& value) {
    value = co_await shield(future);
}

}  // namespace

TEST_CASE("a shield lasts through a cancel or a stopped token, and the next co_await throws") {
    for (const bool by_token : {false, true}) {
        threadpool::ManualPool pool;
        threadpool::Timers timers(pool);
        const threadpool::StopSource source;
        Steps steps;
        Future<void> done =
            spawn(pool.executor().until(source.token()), flush_then_go_on(timers, steps));
        pool.run_until_idle();
        if (by_token) {
            source.request_stop();
        } else {
            done.cancel();
        }
        CHECK_THROWS_AS(done.get(), Cancelled);
        pool.advance(1h);
        CHECK(steps == Steps{"flushed", "after the shield"});
    }
}

TEST_CASE("a Task that has been cancelled may still begin a shield") {
    threadpool::ManualPool pool;
    threadpool::Timers timers(pool);
    Steps steps;
    Future<void> done = spawn(pool, clean_up_when_cancelled(timers, steps));
    pool.run_until_idle();
    done.cancel();
    pool.advance(2s);
    CHECK(steps == Steps{"cancelled", "flushed"});
}

TEST_CASE("a cancel does not reach a shielded future, shared or not") {
    for (const bool is_shared : {false, true}) {
        threadpool::ManualPool pool;
        threadpool::Promise<int> promise;
        int value = 0;
        Future<void> done = is_shared ? spawn(pool, read_shielded(promise.future().share(), value))
                                      : spawn(pool, read_shielded(promise.future(), value));
        pool.run_until_idle();
        done.cancel();
        pool.run_until_idle();
        promise.set_value(7);
        pool.run_until_idle();
        CHECK(value == 7);
    }
}

TEST_CASE("a pool that finishes ends a shielded wait") {
    ThreadPool<> pool("S{}", 1);
    threadpool::Promise<int> never;
    int value = 0;
    Future<void> done = spawn(pool, read_shielded(never.future(), value));
    pool.async(nothing).get();
    pool.finish();
    CHECK_THROWS(done.get());
    CHECK(value == 0);
}
