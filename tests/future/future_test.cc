#include "threadpool/future.hh"

#include "support/support.hh"
#include "threadpool/limit.hh"

namespace {

using threadpool::Executor;
using threadpool::Future;
using threadpool::Priority;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::when_all;
using threadpool::when_any;

template <typename T>
bool is_dropped(Future<T>& future) {
    return future.ready() &&
           future_error_of([&future] { future.get(); }) == std::future_errc::broken_promise;
}

template <typename T>
int boom_code(Future<T> future) {
    try {
        future.get();
    } catch (const Boom& boom) {
        return boom.code;
    }
    return -1;
}

int plus_one(int number) {
    return number + 1;
}

}  // namespace

TEST_CASE("spawn takes arguments as std::async does") {
    ThreadPool<> pool("F{}", 2);
    int number = 1;
    spawn(
        pool, [](int& target) { target = 2; }, std::ref(number))
        .get();
    CHECK(number == 2);
    CHECK(spawn(pool, &std::string::size, std::string("abc")).get() == 3);
    CHECK(*spawn(
               pool, [](std::unique_ptr<int> p) { return p; }, std::make_unique<int>(4))
               .get() == 4);
    CHECK(boom_code(spawn(pool, [] { throw Boom{5}; })) == 5);
    CHECK_THROWS_AS(spawn(pool, std::function<void()>()).get(), std::bad_function_call);
}

TEST_CASE("results may be void, move-only or references, all the way along a chain") {
    ThreadPool<> pool("F{}", 2);
    int target = 0;
    int& found = spawn(pool, nothing)
                     .then(pool, [] { return std::make_unique<int>(7); })
                     .then(pool, [&](std::unique_ptr<int> p) -> int& { return target = *p; })
                     .recover(pool, [&](auto /*error*/) -> int& { return target; })
                     .then(pool, [](int& same) -> int& { return same; })
                     .get();
    CHECK((&found == &target && target == 7));
}

TEST_CASE("then skips an exception, recover skips a value, and both unwrap a future") {
    ThreadPool<> pool("F{}", 1);
    const auto never = [](auto /*argument*/) -> int { throw std::logic_error("called"); };
    CHECK(spawn(pool, plus_one, 1).recover(pool, never).then(pool, plus_one).get() == 3);
    CHECK(boom_code(spawn(pool, []() -> int { throw Boom{1}; }).then(pool, never)) == 1);
    CHECK(spawn(pool, []() -> int {
              throw Boom();
          }).recover(pool, [&](auto /*error*/) {
                return spawn(pool, plus_one, 8);
            }).get() == 9);

    Promise<int> inner;
    Future<int> outer = spawn(pool, [&inner] { return inner.future(); });
    pool.wait();
    CHECK(!outer.ready());
    inner.set_value(4);
    CHECK(outer.get() == 4);
    Future<int> invalid = spawn(pool, [] { return Future<int>(); });
    CHECK(future_error_of([&] { invalid.get(); }) == std::future_errc::no_state);
}

TEST_CASE("using a future or a promise twice is an error") {
    Promise<std::string> promise;
    Future<std::string> future = promise.future();
    CHECK(future_error_of([&] { static_cast<void>(promise.future()); }) ==
          std::future_errc::future_already_retrieved);
    CHECK((!future.wait_for(1ms) && !future.wait_until(std::chrono::system_clock::now() + 1ms)));
    CHECK_THROWS_AS(promise.set_exception(nullptr), std::invalid_argument);
    promise.set_value("one");
    CHECK(future_error_of([&] { promise.set_value({}); }) ==
          std::future_errc::promise_already_satisfied);
    future.wait();
    CHECK((future.valid() && future.ready() && future.wait_for(0s) && future.get() == "one"));
    CHECK(!future.valid());
    CHECK(future_error_of([&] { future.get(); }) == std::future_errc::no_state);
    CHECK(future_error_of([&] { static_cast<void>(when_all(std::move(future))); }) ==
          std::future_errc::no_state);
}

TEST_CASE("a promise that is dropped or replaced is broken, and a failed set leaves it unset") {
    struct Picky {
        Picky(int code) {
            if (code != 0) throw Boom{code};
        }
    };
    Promise<Picky> promise;
    Future<Picky> first = promise.future();
    CHECK_THROWS_AS(promise.set_value(1), Boom);
    CHECK(!first.ready());
    promise = {};
    CHECK(is_dropped(first));
    promise.set_value(0);
    CHECK_NOTHROW(promise.future().get());
}

TEST_CASE("a function and its argument are destroyed before its future is ready") {
    ThreadPool<> pool("F{}", 1);
    auto capture = std::make_shared<int>();
    spawn(pool, [capture] { return capture; }).then(pool, [capture](const auto& /*same*/) {}).get();
    CHECK(capture.use_count() == 1);
}

TEST_CASE("a pool that refuses or drops a task fails its future") {
    auto pool = std::make_unique<ThreadPool<>>("F{}", 0);
    const Executor executor = *pool;
    Promise<int> later;
    Future<int> waiting = later.future().then(executor, plus_one);
    Future<int> queued = spawn(executor, plus_one, 1).then(executor, plus_one);
    SUBCASE("clear") {
        pool->clear();
        pool->end();
    }
    SUBCASE("destruction") {
        pool.reset();
    }
    CHECK(is_dropped(queued));
    later.set_value(1);
    CHECK(contains(message_of<std::runtime_error>([&] { waiting.get(); }), "refused"));
    CHECK_THROWS_AS(spawn(executor, nothing).get(), std::runtime_error);
}

TEST_CASE("a continuation goes over a full queue's bound, and keeps its priority") {
    ThreadPool<> pool("F{}", elastic(1, 1));
    std::string order;
    Gate gate(pool);
    pool.enqueue([&order] { order += 'b'; });
    Promise<char> promise;
    promise.future().then(pool.executor().with(Priority{-1}), [&order](char c) { order += c; });
    promise.set_value('a');
    gate.open();
    pool.wait();
    CHECK(order == "ab");
}

TEST_CASE("get on the only worker runs what it is waiting for") {
    ThreadPool<> pool("F{}", 1);
    const std::function<int(int)> count = [&](int depth) {
        if (depth == 0) return 1;
        auto left = spawn(pool, count, depth - 1).then(pool, [&](int n) {
            return spawn(pool, plus_one, n - 1);
        });
        const auto [one, other] = when_all(std::move(left), spawn(pool, count, depth - 1)).get();
        return one + other;
    };
    CHECK(spawn(pool, count, 6).get() == 64);
}

TEST_CASE("get runs no task past a limit or of another pool, and waits as Blocking") {
    ThreadPool<> pool("F{}", elastic(1));
    ThreadPool<> other("other", 1);
    const auto check = [&] {
        const auto self = std::this_thread::get_id();
        CHECK(spawn(pool, std::this_thread::get_id).get() == self);
        CHECK(spawn(other, std::this_thread::get_id).get() != self);
        CHECK(spawn(threadpool::strand(pool), std::this_thread::get_id).get() != self);
    };
    pool.async(check).get();
}

TEST_CASE("get on a worker starts no task after finish") {
    ThreadPool<> pool("F{}", 1);
    auto outer = pool.async([&pool] {
        Future<void> inner = spawn(pool, [] { throw Boom(); });
        pool.finish();
        return future_error_of([&inner] { inner.get(); });
    });
    CHECK(outer.get() == std::future_errc::broken_promise);
}

TEST_CASE("pthread_exit in a step breaks its future" * doctest::skip(!threads_can_exit)) {
    ThreadPool<> pool("F{}", 1);
    Future<void> future = spawn(pool, [] { exit_thread(); });
    future.wait();
    CHECK(is_dropped(future));
}

TEST_CASE("when_all gives every value, or the first exception once all are ready") {
    ThreadPool<> pool("F{}", 2);
    int target = 0;
    auto [number, none, pointer, reference] =
        when_all(spawn(pool, plus_one, 1), spawn(pool, nothing),
                 spawn(pool, [] { return std::make_unique<int>(3); }),
                 spawn(pool, [&target]() -> int& { return target; }))
            .get();
    CHECK((number == 2 && none == std::monostate() && *pointer == 3 && &reference == &target));

    std::vector<Future<int>> futures;
    futures.reserve(100);
    for (int i = 0; i < 100; ++i) futures.push_back(spawn(pool, plus_one, i - 1));
    CHECK(when_all(std::move(futures)).get() == numbers_below(100));

    std::array<Promise<void>, 2> promises;
    auto both = when_all(promises[0].future(), promises[1].future());
    promises[1].set_exception(std::make_exception_ptr(Boom{1}));
    CHECK(!both.ready());
    promises[0].set_exception(std::make_exception_ptr(Boom{0}));
    CHECK(boom_code(std::move(both)) == 0);

    CHECK((when_all().ready() && when_all(std::vector<Future<int>>()).get().empty()));
    CHECK(when_all(std::vector<Future<void>>()).ready());
}

TEST_CASE("when_any gives the first value or exception, and its index") {
    std::vector<Promise<std::unique_ptr<int>>> promises(3);
    std::vector<Future<std::unique_ptr<int>>> futures(3);
    for (std::size_t i = 0; i < 3; ++i) futures[i] = promises[i].future();
    auto any = when_any(std::move(futures));
    CHECK(!any.ready());
    SUBCASE("a value") {
        promises[1].set_value(std::make_unique<int>(5));
        promises.clear();
        const auto [index, value] = any.get();
        CHECK((index == 1 && *value == 5));
    }
    SUBCASE("an exception") {
        promises[2].set_exception(std::make_exception_ptr(Boom{2}));
        CHECK(boom_code(std::move(any)) == 2);
    }
    CHECK_THROWS_AS(static_cast<void>(when_any(std::vector<Future<void>>())),
                    std::invalid_argument);
}

TEST_CASE("a long chain needs no stack when it completes, fails or is dropped") {
    for (const int way : {0, 1, 2, 3}) {
        on_small_stack([way](ThreadPool<>& pool) {
            auto promise = std::make_unique<Promise<int>>();
            Future<int> last = promise->future();
            for (int i = 0; i < long_chain; ++i) last = last.then(pool, plus_one);
            if (way == 0) promise->set_value(0);
            if (way == 1) promise->set_exception(std::make_exception_ptr(Boom{1}));
            if (way == 3) last = {};
            promise.reset();
            if (way == 0) CHECK(last.get() == long_chain);
            if (way == 1) CHECK(boom_code(std::exchange(last, {})) == 1);
            if (way == 2) CHECK(is_dropped(last));
        });
    }
}

TEST_CASE("nor do long chains of refusals, returned futures, gatherings or promises") {
    on_small_stack([](ThreadPool<>& pool) {
        Promise<void> start;
        Future<void> last = start.future();
        SUBCASE("refusals") {
            for (int i = 0; i < long_chain; ++i) last = last.recover({}, [](auto /*error*/) {});
            start.set_exception(std::make_exception_ptr(Boom()));
            CHECK_THROWS_AS(last.get(), std::runtime_error);
        }
        SUBCASE("returned futures") {
            const std::function<Future<int>(int)> count_down = [&](int left) {
                return left == 0 ? spawn(pool, plus_one, 0) : spawn(pool, count_down, left - 1);
            };
            CHECK(count_down(long_chain).get() == 1);
        }
        SUBCASE("gatherings") {
            for (int i = 0; i < long_chain; ++i) {
                std::vector<Future<void>> one(1);
                one[0] = std::exchange(last, {});
                last = when_all(std::move(one));
            }
            start.set_value();
            CHECK(last.ready());
        }
        SUBCASE("promises") {
            for (int i = 0; i < long_chain; ++i) {
                Promise<void> next;
                Future<void> source = std::exchange(last, next.future());
                source.then(pool, [next = std::move(next)]() mutable { next.set_value(); });
            }
            start = {};
            CHECK(is_dropped(last));
        }
    });
}

TEST_CASE("a step that follows a refused one may outlive its pool") {
    for (int round = 0; round < 200; ++round) {
        auto pool = std::make_unique<ThreadPool<>>("W", 1);
        threadpool::Promise<void> start;
        threadpool::Future<void> future = start.future().then(*pool, nothing);
        const threadpool::Executor where = pool->executor();
        std::thread setter([&start] { start.set_value(); });
        std::thread destroyer([&pool] { pool.reset(); });
        for (int i = 0; i < 3; ++i) future = future.then(where, nothing);
        future = future.recover(where, [](const std::exception_ptr& /*error*/) {});
        setter.join(), destroyer.join();
        REQUIRE(future.wait_for(1h));
    }
}
