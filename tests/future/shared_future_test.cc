#include "support/futures.hh"
#include "threadpool/limit.hh"
#include "threadpool/timers.hh"

using threadpool::Cancelled;
using threadpool::Future;
using threadpool::Promise;
using threadpool::SharedFuture;

TEST_CASE("any number may get a shared future, or follow it, before or after it is ready") {
    ThreadPool<> pool("S{}", 2);
    Promise<std::unique_ptr<int>> promise;
    Future<std::unique_ptr<int>> future = promise.future();
    const auto shared = future.share();
    CHECK((!future.valid() && shared.valid() && !shared.ready() && !shared.wait_for(0s)));
    const auto twice = [](const std::unique_ptr<int>& number) { return 2 * *number; };
    Future<int> early = shared.then(pool, twice);
    on_threads(4, [&](std::size_t thread) {
        if (thread == 0) promise.set_value(std::make_unique<int>(7));
        CHECK(*shared.get() == 7);
    });
    CHECK((early.get() == 14 && shared.then(pool, twice).get() == 14));
    CHECK(shared.wait_until(std::chrono::steady_clock::now()));
    CHECK(future_error_of([] { SharedFuture<int>().get(); }) == std::future_errc::no_state);
}

TEST_CASE("a shared future may hold void, a reference or an exception") {
    ThreadPool<> pool("S{}", 1);
    int target = 0;
    const auto reference = threadpool::spawn(pool, [&target]() -> int& { return target; }).share();
    CHECK((&reference.get() == &target && &reference.future().get() == &target));
    const auto none = threadpool::spawn(pool, nothing).share();
    none.future().get();
    CHECK(none.then(pool, [&pool] { return threadpool::spawn(pool, [] { return 1; }); }).get() ==
          1);
    const auto failed = threadpool::spawn(pool, []() -> int { throw Boom(); }).share();
    CHECK_THROWS_AS(failed.get(), Boom);
    CHECK_THROWS_AS(failed.then(pool, [](int /*value*/) {}).get(), Boom);
    CHECK(failed.recover(pool, [](const std::exception_ptr& /*error*/) { return 3; }).get() == 3);
}

TEST_CASE("a reader that cancels leaves the others alone, and the last cancels the source") {
    ThreadPool<> pool("S{}", 1);
    threadpool::Timers timers;
    Promise<int> promise;
    SharedFuture<int> shared = promise.future().share();
    SharedFuture<int> copy = shared;
    Future<int> cancelled = shared.then(pool, [](int n) { return n; });
    Future<int> last = shared.then(pool, [](int n) { return n; });
    Future<int> direct = shared.future();
    cancelled.cancel();
    direct.cancel();
    copy.cancel();
    CHECK(has_failed_with<Cancelled>(direct));
    CHECK(has_failed_with<Cancelled>(cancelled));
    CHECK_THROWS_AS(copy.get(), Cancelled);
    CHECK_THROWS_AS(timers.timeout(shared.future(), 0s).get(), threadpool::TimedOut);
    CHECK((!shared.ready() && !promise.stop_token().stop_requested()));
    promise.set_value(7);
    CHECK((last.get() == 7 && shared.get() == 7));

    Promise<int> unwanted;
    last = unwanted.future().share().then(pool, [](int n) { return n; });
    last.cancel();
    CHECK(unwanted.stop_token().stop_requested());
}

TEST_CASE("a worker runs what a shared future needs, while another pool's waits for it too") {
    ThreadPool<> one("S{}", 1);
    ThreadPool<> other("O{}", 1);
    for (const threadpool::Executor& where : {one.executor(), threadpool::strand(one)}) {
        Promise<void> start;
        const auto first = start.future().then(where, [] { return 6; }).share();
        const auto second = first.then(where, [](int n) { return 7 * n; }).share();
        auto outside = other.async([&second] { return second.get(); });
        auto inside = where.async([&second] { return second.get(); });
        until([&] { return one.running_size() + other.running_size() == 2; });
        start.set_value();
        CHECK((inside.get() == 42 && outside.get() == 42));
    }
}

TEST_CASE("a strand's turn is lent through a shared future") {
    ThreadPool<> pool("S{}", 2);
    const threadpool::Executor serial = threadpool::strand(pool);
    const auto result = serial
                            .async([&] {
                                Latch started;
                                const auto shared =
                                    threadpool::spawn(pool, [&] {
                                        started.count_down();
                                        return threadpool::spawn(serial, [] { return 7; }).get();
                                    }).share();
                                started.wait();
                                return shared.get();
                            })
                            .get();
    CHECK(result == 7);
}

TEST_CASE("a reader's own future is cancelled by itself, while the others go on") {
    Promise<int> promise;
    const SharedFuture<int> shared = promise.future().share();
    Future<int> reader = shared.future();
    reader.cancel();
    CHECK(has_failed_with<Cancelled>(reader));
    promise.set_value(7);
    CHECK(shared.get() == 7);
}
