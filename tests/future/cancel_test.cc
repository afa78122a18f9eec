// Cancelling futures, and what is freed when nobody can read one.
#include "support/futures.hh"
#include "threadpool/limit.hh"
#include "threadpool/timers.hh"

using threadpool::Cancelled;
using threadpool::Executor;
using threadpool::Future;
using threadpool::Promise;

TEST_CASE("a cancelled step never starts, is destroyed at once, and is counted") {
    ThreadPool<> pool("C{}", 1);
    for (const Executor& where : {pool.executor(), threadpool::strand(pool)}) {
        const auto capture = std::make_shared<int>();
        const std::uint64_t before = pool.stats().discarded;
        Gate gate(pool);
        Future<void> future = threadpool::spawn(where, task_holding(capture));
        future.cancel();
        future.cancel();
        CHECK((capture.use_count() == 1 && has_failed_with<Cancelled>(future)));
        CHECK((pool.stats().discarded == before + 1 && pool.size() == 0));
        CHECK(future_error_of([&future] { future.cancel(); }) == std::future_errc::no_state);
        gate.open();
        pool.wait();
    }
}

TEST_CASE("a cancel leaves a result that is ready, and waits for a function that is running") {
    ThreadPool<> pool("C{}", 1);
    Future<int> ready = threadpool::spawn(pool, [] { return 7; });
    ready.wait();
    ready.cancel();
    CHECK(ready.get() == 7);

    Latch started;
    Latch go_on;
    Future<int> running =
        threadpool::spawn(pool, [&] { return started.count_down(), go_on.wait(), 7; });
    started.wait();
    running.cancel();
    CHECK(!running.ready());
    go_on.count_down();
    CHECK_THROWS_AS(running.get(), Cancelled);
}

TEST_CASE("a cancel goes up through then, recover, when_all, when_any and timeout") {
    ThreadPool<> pool("C{}", 1);
    threadpool::Timers timers;
    std::array<Promise<void>, 3> promises;
    const threadpool::StopToken early = promises[0].stop_token();
    const auto capture = std::make_shared<int>();
    Future<void> inner = threadpool::spawn(pool, [&] { return promises[2].future(); });
    pool.wait();
    Latch started;
    Latch go_on;
    Future<void> running = threadpool::spawn(pool, [&] { started.count_down(), go_on.wait(); });
    started.wait();
    auto any = when_any(
        futures_of(promises[0].future(), timers.sleep(pool, 1h).then(pool, task_holding(capture))));
    auto last = when_all(std::move(any), timers.timeout(promises[1].future(), 1h), std::move(inner),
                         std::move(running))
                    .then(pool, [capture](const auto& /*all*/) {})
                    .recover(pool, [capture](const std::exception_ptr& /*error*/) {});
    last.cancel();
    CHECK((has_failed_with<Cancelled>(last) && capture.use_count() == 1 && early.stop_requested()));
    for (Promise<void>& promise : promises) CHECK(promise.stop_token().stop_requested());
    go_on.count_down();
    pool.wait();
}

TEST_CASE("a cancel reaches the future that a running function goes on to return") {
    ThreadPool<> pool("C{}", 1);
    Promise<int> inner;
    Latch started;
    Latch go_on;
    Future<int> outer =
        threadpool::spawn(pool, [&] { return started.count_down(), go_on.wait(), inner.future(); });
    started.wait();
    outer.cancel();
    go_on.count_down();
    CHECK_THROWS_AS(outer.get(), Cancelled);
    CHECK(inner.stop_token().stop_requested());
}

TEST_CASE("a cancelled promise ignores its first result, which its callback may set") {
    Promise<std::shared_ptr<int>> promise;
    auto future = promise.future();
    const auto value = std::make_shared<int>();
    const threadpool::StopCallback answer(promise.stop_token(), [&] { promise.set_value(value); });
    future.cancel();
    CHECK((has_failed_with<Cancelled>(future) && value.use_count() == 1));
    CHECK(future_error_of([&] { promise.set_value(value); }) ==
          std::future_errc::promise_already_satisfied);

    Promise<int> unread;
    static_cast<void>(unread.future());
    CHECK(!unread.stop_token().stop_requested());
}

TEST_CASE("one thread may cancel while another waits") {
    Promise<void> promise;
    Future<void> future = promise.future();
    on_threads(2, [&future](std::size_t thread) { thread == 0 ? future.wait() : future.cancel(); });
    CHECK(has_failed_with<Cancelled>(future));
}

TEST_CASE("cancelling or dropping a chain of any length needs no stack") {
    on_small_stack([](ThreadPool<>& pool) {
        threadpool::Timers timers;
        for (const bool cancels : {true, false}) {
            for (int way = 0; way < 4; ++way) {
                Promise<void> start;
                Future<void> last = start.future();
                for (int i = 0; i < long_chain / 4; ++i) {
                    if (way == 0) last = last.then(pool, nothing);
                    if (way == 1) last = when_all(futures_of(std::move(last)));
                    if (way == 2) last = timers.timeout(std::move(last), 1h);
                    if (way == 3) last = last.share().future();
                }
                cancels ? last.cancel() : void(last = {});
                CHECK(start.stop_token().stop_requested() == cancels);
                if (cancels) CHECK(has_failed_with<Cancelled>(last));
            }
        }
    });
}

TEST_CASE("a value that nobody can read is destroyed at once") {
    ThreadPool<> pool("C{}", 1);
    threadpool::Timers timers;
    using Value = std::shared_ptr<int>;
    const auto value = std::make_shared<int>();
    Promise<Value> first;
    Promise<Value> never;
    SUBCASE("its promise lives on") {
        const Future<Value> future = first.future();
        first.set_value(value);
    }
    SUBCASE("it comes after its future has gone") {
        static_cast<void>(first.future());
        first.set_value(value);
    }
    SUBCASE("a when_any's loser never ends") {
        const auto any = when_any(futures_of(first.future(), never.future()));
        first.set_value(value);
    }
    SUBCASE("a when_all never ends") {
        const auto all = when_all(first.future(), never.future());
        first.set_value(value);
    }
    SUBCASE("such a when_all is what a function returned") {
        first.set_value(value);
        const auto all =
            threadpool::spawn(pool, [&] { return when_all(first.future(), never.future()); });
        pool.wait();
    }
    SUBCASE("it has beaten a timeout") {
        const Future<Value> timed = timers.timeout(first.future(), 1h);
        first.set_value(value);
    }
    SUBCASE("it is shared") {
        const auto shared = first.future().share();
        const auto next = shared.then(pool, [](const Value& /*value*/) {});
        first.set_value(value);
        pool.wait();
    }
    SUBCASE("its step's proxy is still queued") {
        pool.async([&] {
                threadpool::spawn(pool, [&value] { return Value(value); }).wait();
                CHECK(value.use_count() == 1);
            })
            .get();
    }
    CHECK(value.use_count() == 1);
}

TEST_CASE("a sleep that nobody can read is freed, and one with a continuation is not") {
    ThreadPool<> pool("C{}", 1);
    threadpool::Timers timers;
    Promise<void> work;
    auto race = when_any(futures_of(work.future(), timers.sleep(pool, 1h)));
    work.set_value();
    CHECK(race.get().index == 0);
    static_cast<void>(timers.sleep(pool, 1h));
    static_cast<void>(when_all(timers.sleep(pool, 1h), timers.sleep(pool, 1h)));
    threadpool::spawn(pool, [&] { return timers.sleep(pool, 1h); });
    static_cast<void>(timers.sleep(pool, 1h).share());
    timers.sleep(pool, 1h).then(pool, nothing);
    pool.wait();
    CHECK(pool.shutdown(1h) == 1);
}

TEST_CASE("a function may return its own next turn, and be cancelled or waited for on the way") {
    struct Loop {
        Future<int> operator()() const {
            if (left == 0) return end->future();
            return threadpool::spawn(*pool, Loop{pool, end, left - 1});
        }

        ThreadPool<>* pool;
        Promise<int>* end;
        int left;
    };
    for (const std::size_t workers : {1U, 3U}) {
        ThreadPool<> pool("C{}", workers);
        Promise<int> ready;
        ready.set_value(7);
        CHECK(pool.async([&] { return Loop{&pool, &ready, 20'000}().get(); }).get() == 7);
        Promise<int> never;
        Future<int> endless = Loop{&pool, &never, INT32_MAX}();
        until([&pool] { return pool.stats().completed > 21'000; });
        endless.cancel();
        CHECK_THROWS_AS(endless.get(), Cancelled);
        pool.wait();
    }
}
