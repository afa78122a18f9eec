#include "threadpool/coroutine.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

#include "support/eager.hh"
#include "support/support.hh"

namespace {

struct Detached {
    struct promise_type {
        Detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };
};

// `log` is held by the frame, so its use count shows a leak.
using Log = std::shared_ptr<std::string>;

Detached hop(ThreadPool<>& pool, Log log, std::int64_t priority = 0, int times = 1) {
    for (int i = 0; i < times; ++i) {
        try {
            co_await threadpool::schedule(pool, threadpool::Priority{priority});
            *log = get_thread_name() + ":" + std::to_string(priority);
        } catch (const std::runtime_error&) {
            *log = "error";
        }
    }
}

using threadpool::Future;
using threadpool::Promise;

Eager<int> plus_one(Future<int> number) {
    co_return 1 + co_await number;
}

Eager<int> sum_of_ready(int count) {
    int sum = 0;
    for (int i = 0; i < count; ++i) {
        Promise<int> one;
        one.set_value(1);
        sum += co_await one.future();
    }
    co_return sum;
}

Eager<> relay(Future<int> from, Promise<int> to) {
    try {
        to.set_value(1 + co_await from);
    } catch (const std::future_error&) {
        // `to` is broken in its turn.
    }
}

Eager<int*> store(threadpool::Executor where, threadpool::Timers& timers, Log /*log*/, int& into) {
    co_await timers.sleep(where, 1ms);
    into = *co_await threadpool::spawn(where, [] { return std::make_unique<int>(7); });
    co_return &into;
}

}  // namespace

TEST_CASE("a coroutine awaits and returns futures, and its frame is gone when its own is ready") {
    ThreadPool<> pool("C{}", 1);
    threadpool::Timers timers;
    const Log log = std::make_shared<std::string>();
    int target = 0;
    CHECK((store(pool, timers, log, target).get() == &target && target == 7));
    CHECK(log.use_count() == 1);
    pool.finish();
    CHECK_THROWS_AS(store(pool, timers, log, target).get(), std::future_error);
    CHECK(log.use_count() == 1);
    CHECK(future_error_of([] { plus_one({}).get(); }) == std::future_errc::no_state);
}

TEST_CASE("long loops and chains of coroutines need no stack") {
    on_small_stack([](ThreadPool<>& /*pool*/) {
        CHECK(sum_of_ready(long_chain).get() == long_chain);
        for (const bool is_relayed : {false, true}) {
            for (const bool completes : {true, false}) {
                Promise<int> start;
                Future<int> last = start.future();
                for (int i = 0; i < long_chain; ++i) {
                    if (!is_relayed) {
                        last = plus_one(std::exchange(last, {}));
                        continue;
                    }
                    Promise<int> next;
                    Future<int> source = std::exchange(last, next.future());
                    relay(std::move(source), std::move(next));
                }
                completes ? start.set_value(0) : void(start = {});
                REQUIRE(last.ready());
                if (completes) CHECK(last.get() == long_chain);
                if (!completes) CHECK_THROWS_AS(last.get(), std::future_error);
            }
        }
    });
}

TEST_CASE("a coroutine resumes on a worker, by its priority") {
    ThreadPool<> pool("C{}", 1);
    const Log log = std::make_shared<std::string>();
    Gate gate(pool);
    hop(pool, log, 5);
    hop(pool, log, -5, 1000);
    gate.open();
    pool.wait();
    CHECK(*log == "C0:5");
    CHECK(pool.stats().completed == 1002);
    CHECK(log.use_count() == 1);
}

TEST_CASE("a coroutine that is dropped or refused resumes with an exception") {
    auto pool = std::make_unique<ThreadPool<>>("C{}", 0);
    const Log log = std::make_shared<std::string>();
    hop(*pool, log);
    SUBCASE("clear") {
        pool->clear();
    }
    SUBCASE("destruction") {
        pool.reset();
    }
    SUBCASE("finish, and many refusals without recursion") {
        pool->finish();
        pool->join();
        hop(*pool, std::make_shared<std::string>(), 0, 100'000);
    }
    CHECK(*log == "error");
    CHECK(log.use_count() == 1);
}

TEST_CASE("no frame leaks when finish races with hopping coroutines") {
    for (int i = 0; i < 200; ++i) {
        ThreadPool<> pool("C{}", elastic(2, 1));
        const std::array logs{std::make_shared<std::string>(), std::make_shared<std::string>()};
        on_threads(3, [&](std::size_t thread) {
            if (thread < 2) hop(pool, logs[thread], 0, 20);
            if (thread == 2) pool.finish();
        });
        pool.join();
        REQUIRE(logs[0].use_count() + logs[1].use_count() == 2);
    }
}

#ifdef __cpp_lib_jthread
TEST_CASE("a std::stop_token stops a group and a loop") {
    ThreadPool<> pool("W", 0);
    std::stop_source source;
    threadpool::TaskGroup group(pool, source.get_token());
    group.run(nothing);
    CHECK(pool.size() == 1);
    source.request_stop();
    CHECK(pool.size() == 0);
    CHECK(group.wait_status() == threadpool::GroupStatus::cancelled);
    CHECK(!threadpool::parallel_for(pool, 0, 9, [](int) {}, {.stop = source.get_token()}));
    CHECK(!threadpool::StopToken(std::stop_token()).stop_requested());
}
#endif

TEST_CASE("a coroutine that something else resumes still continues whoever awaits it") {
    struct Handed : std::suspend_always {
        void await_suspend(std::coroutine_handle<> handle) const { *to = handle; }
        std::coroutine_handle<>* to;
    };
    const auto body = [](std::coroutine_handle<>& handle) -> Eager<int> {
        co_await Handed{{}, &handle};
        co_return 1;
    };
    std::coroutine_handle<> handle;
    Future<int> result = plus_one(body(handle));
    handle.resume();
    REQUIRE(result.ready());
    CHECK(result.get() == 2);
}

TEST_CASE("continuations may wait for those that they set off, at any depth") {
    const auto link = [](Future<void> start, Promise<void> next, Future<int> rest) -> Eager<int> {
        co_await std::move(start);
        next.set_value();
        co_return 1 + rest.get();
    };
    Promise<int> zero;
    zero.set_value(0);
    Future<int> count = zero.future();
    Promise<void> first;
    for (int i = 0; i < 100; ++i) {
        Promise<void> next = std::exchange(first, {});
        count = link(first.future(), std::move(next), std::move(count));
    }
    first.set_value();
    CHECK(count.get() == 100);
}

TEST_CASE("schedule takes its handle's priority, unless it is given one") {
    ThreadPool<> pool("T{}", 1);
    std::string order;
    const auto record = [](threadpool::Schedule hop, std::string& log, char name) -> Eager<> {
        co_await hop;
        log += name;
    };
    const threadpool::Executor urgent = pool.executor().with(threadpool::Priority{-1});
    pool.pause();
    record(threadpool::schedule(urgent, threadpool::Priority{1}), order, 'c');
    record(threadpool::schedule(pool), order, 'b');
    record(threadpool::schedule(urgent), order, 'a');
    pool.resume();
    pool.wait();
    CHECK(order == "abc");
}

TEST_CASE("a coroutine hears of its timeout while the work is still being dropped") {
    Latch has_heard;
    ThreadPool<> pool("W", 0);
    threadpool::Timers timers;
    const auto slow_to_drop = [&has_heard] { has_heard.wait(); };
    auto work = threadpool::spawn(pool, [held = on_destruction(slow_to_drop)] {});
    const auto listen = [&has_heard](threadpool::Future<void> timed) -> Eager<> {
        try {
            co_await std::move(timed);
        } catch (const threadpool::TimedOut&) {
            has_heard.count_down();
            throw;
        }
    };
    Eager<> listener = listen(timers.timeout(std::move(work), 10ms));
    has_heard.wait();
    CHECK_THROWS_AS(listener.get(), threadpool::TimedOut);
}
