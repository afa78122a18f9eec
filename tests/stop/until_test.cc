// StopCallback, until(), stop_token() and or_else().
#include <list>
#include "support/blocked_thread.hh"
#include "support/futures.hh"
#include "threadpool/inspector.hh"
#include "threadpool/label.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

using threadpool::Cancelled;
using threadpool::Executor;
using threadpool::StopCallback;
using threadpool::StopSource;

TEST_CASE("a callback runs once, on the thread that stops, or at once if that is over") {
    const StopSource parent;
    const StopSource child(parent.token());
    int calls = 0;
    const auto count = [&calls] { ++calls; };
    { const StopCallback gone(child.token(), count); }
    const StopCallback never(threadpool::StopToken(), count);
    const StopCallback kept(child.token(), count);
    CHECK(calls == 0);
    parent.request_stop();
    child.request_stop();
    CHECK(calls == 1);
    const StopCallback late(child.token(), count);
    CHECK(calls == 2);
    using Function = std::function<void()>;
    CHECK_THROWS_AS(std::make_unique<StopCallback<Function>>(child.token(), Function()),
                    std::invalid_argument);
}

TEST_CASE("a callback's destructor waits for its call, unless that is what destroys it") {
    const StopSource source;
    std::optional<StopCallback<std::function<void()>>> own;
    own.emplace(source.token(), [&own] { own.reset(); });
    Latch entered;
    std::atomic<bool> is_destroying{false};
    bool has_returned = false;
    std::optional<StopCallback<std::function<void()>>> slow;
    slow.emplace(source.token(), [&] {
        entered.count_down();
        until([&] { return is_destroying.load(); });
        has_returned = true;
    });
    std::thread stopper([&source] { source.request_stop(); });
    entered.wait();
    is_destroying = true;
    slow.reset();
    CHECK((has_returned && !own));
    stopper.join();
}

TEST_CASE("a stop discards all that its handle has queued, at once, and nothing else") {
    for (const int way : {0, 1, 2}) {
        ThreadPool<> pool("U{}", 1);
        std::optional<threadpool::Inspector> inspector;
        if (way == 2) inspector.emplace(pool);
        threadpool::Timers timers;
        const StopSource source;
        const Executor plain = way == 1 ? threadpool::strand(pool) : pool.executor();
        const Executor where = plain.until(source.token());
        const auto capture = std::make_shared<int>();
        threadpool::Promise<void> event;
        Gate gate(pool);
        CHECK(where.enqueue(task_holding(capture)));
        CHECK(where.try_enqueue(task_holding(capture)));
        std::future<void> called = where.async(task_holding(capture));
        auto spawned = threadpool::spawn(where, task_holding(capture));
        auto continued = event.future().then(where, task_holding(capture));
        auto slept = timers.sleep(where, 1h);
        timers.every(where, 1h, task_holding(capture));
        threadpool::TaskGroup group(where);
        group.run(task_holding(capture));
        auto other = threadpool::spawn(plain, [] { return 7; });

        source.request_stop();
        CHECK((capture.use_count() == 1 && pool.stats().discarded == 7 && pool.size() == 1));
        REQUIRE(is_ready(called));
        CHECK_THROWS_AS(called.get(), Cancelled);
        for (auto* future : {&spawned, &continued, &slept})
            CHECK(has_failed_with<Cancelled>(*future));
        CHECK(group.wait_status() == threadpool::GroupStatus::cancelled);
        CHECK(!event.stop_token().stop_requested());
        gate.open();
        CHECK(other.get() == 7);
        pool.wait();
        CHECK(is_balanced(pool.stats()));
    }
}

TEST_CASE("what comes after the stop is discarded, and does not wait for room") {
    ThreadPool<> pool("U{}", elastic(1, 1));
    threadpool::Timers timers;
    const StopSource source;
    source.request_stop();
    const Executor where = pool.until(source.token());
    const auto capture = std::make_shared<int>();
    Gate gate(pool);
    pool.enqueue(nothing);
    CHECK(where.enqueue(task_holding(capture)));
    CHECK_THROWS_AS(where.async(task_holding(capture)).get(), Cancelled);
    auto spawned = threadpool::spawn(where, task_holding(capture));
    auto slept = timers.sleep(where, 1h);
    CHECK((has_failed_with<Cancelled>(spawned) && has_failed_with<Cancelled>(slept)));
    CHECK(!timers.after(where, 1h, task_holding(capture)).cancel());
    CHECK((capture.use_count() == 1 && pool.stats().discarded == 5));
}

TEST_CASE("until keeps its handle's priority, limit and label, and passes to a limit") {
    ThreadPool<> pool("U{}", 1);
    const threadpool::Inspector inspector(pool);
    const StopSource outer;
    const StopSource inner;
    const Executor urgent = pool.executor().with(threadpool::Priority{-1}).until(outer.token());
    const Executor both = threadpool::limit(urgent, 1).until(inner.token());
    CHECK((urgent != pool.executor().with(threadpool::Priority{-1}) && both.max_threads() == 1));
    std::string order;
    pool.pause();
    pool.enqueue([&order] { order += 'c'; });
    urgent.enqueue([&order] { order += 'a'; });
    {
        const threadpool::Label label("guarded");
        both.enqueue([&order] { order += 'b'; });
    }
    CHECK(contains(inspector.report(), "guarded"));
    pool.resume();
    pool.wait();
    CHECK(order == "abc");
    outer.request_stop();
    CHECK_THROWS_AS(both.async(nothing).get(), Cancelled);
    CHECK((both.stop_token().stop_requested() && !inner.stop_requested()));
}

TEST_CASE("a stop cancels a handle's loops, and they say so") {
    ThreadPool<> pool("U{}", 2);
    for (const Executor& plain : {pool.executor(), threadpool::limit(pool, 2)}) {
        const StopSource source;
        const Executor where = plain.until(source.token());
        std::atomic<int> calls{0};
        const auto body = [&](int /*index*/) { ++calls, source.request_stop(); };
        CHECK_THROWS_AS(threadpool::parallel_for(where, 0, 1000, body, threadpool::LoopOptions{1}),
                        Cancelled);
        CHECK(calls <= 3);
        std::vector<int> numbers{2, 1};
        CHECK_THROWS_AS(threadpool::parallel_for(where, 0, 9, body), Cancelled);
        CHECK_THROWS_AS(threadpool::parallel_invoke(where, nothing, nothing), Cancelled);
        CHECK_THROWS_AS(threadpool::parallel_sort(where, numbers.begin(), numbers.end()),
                        Cancelled);
    }
}

TEST_CASE("a group follows both its handle's token and its own") {
    ThreadPool<> pool("U{}", 0);
    for (const std::size_t which : {0U, 1U}) {
        const std::array<StopSource, 2> sources;
        threadpool::TaskGroup group(pool.until(sources[0].token()), sources[1].token());
        const threadpool::StopToken token = group.stop_token();
        group.run(nothing);
        sources[which].request_stop();
        CHECK((pool.size() == 0 && token.stop_requested()));
        CHECK(group.wait_status() == threadpool::GroupStatus::cancelled);
        CHECK((group.cancelled() && group.stop_token().stop_requested()));
    }
}

TEST_CASE("each of many tasks runs or is discarded once, whenever the stop comes") {
    ThreadPool<> pool("U{}", 2);
    for (int round = 0; round < 20; ++round) {
        const StopSource source;
        const Executor where =
            (round % 2 == 0 ? pool.executor() : threadpool::limit(pool, 2)).until(source.token());
        std::atomic<int> ended{0};
        const auto count = [&ended] { ++ended; };
        on_threads(2, [&](std::size_t thread) {
            for (int i = 0; i < 600; ++i) {
                where.enqueue(threadpool::or_else(count, count));
                if (thread == 0 && i == 30 * round) source.request_stop();
            }
        });
        pool.wait();
        REQUIRE((ended == 1200 && is_balanced(pool.stats())));
    }
}

TEST_CASE("a pool's token stops at finish and at shutdown's deadline, and not at end") {
    ThreadPool<> pool("U{}", 1);
    const threadpool::StopToken token = pool.stop_token();
    Latch started;
    pool.enqueue([&] {
        Latch stopped;
        const StopCallback wake(pool.stop_token(), [&stopped] { stopped.count_down(); });
        started.count_down();
        stopped.wait();
    });
    started.wait();
    pool.end();
    CHECK(!token.stop_requested());
    CHECK(pool.shutdown(1ms) == 0);
    CHECK((token.stop_requested() && pool.stop_token().stop_requested()));
    CHECK(Executor().stop_token().stop_requested());
}

TEST_CASE("finish destroys no task on its caller, even one that follows the pool's own token") {
    ThreadPool<> pool("U{}", 1);
    threadpool::Timers timers;
    const Executor where = pool.until(pool.stop_token());
    std::atomic<bool> is_in_finish{false};
    const auto task = [&, caller = std::this_thread::get_id()] {
        return [last = on_destruction([&, caller] {
                    CHECK(!(std::this_thread::get_id() == caller && is_in_finish));
                })] {};
    };
    Gate gate(pool);
    threadpool::TaskGroup group(where);
    group.run(task());
    where.enqueue(task());
    auto spawned = threadpool::spawn(where, task());
    timers.after(where, 1h, task());
    is_in_finish = true;
    pool.finish();
    is_in_finish = false;
    gate.open();
    REQUIRE(pool.join());
    CHECK((has_failed_with<Cancelled>(spawned) && pool.stats().discarded == 4));
}

TEST_CASE("or_else calls one function or the other, once") {
    ThreadPool<> pool("U{}", 1);
    threadpool::Timers timers;
    std::string log;
    const auto task = [&log] {
        return threadpool::or_else([&log] { log += 'r'; }, [&log] { log += 'd'; });
    };
    pool.enqueue(task());
    pool.wait();
    const auto twice = threadpool::or_else([](int n) { return 2 * n; }, [] { throw Boom(); });
    CHECK(threadpool::spawn(pool, threadpool::or_else([](int n) { return 2 * n; }, nothing), 4)
              .get() == 8);
    pool.pause();
    pool.enqueue(task());
    pool.clear();
    threadpool::spawn(pool, task()).cancel();
    timers.after(pool, 1h, task()).cancel();
    pool.finish();
    CHECK(!pool.enqueue(task()));
    CHECK(log == "rdddd");
    CHECK_THROWS_AS(static_cast<void>(threadpool::or_else(std::function<void()>(), nothing)),
                    std::invalid_argument);
}

TEST_CASE("a task that is refused counts as rejected once, with a token too") {
    ThreadPool<> pool("W", 1);
    const StopSource source;
    const Executor where = pool.until(source.token());
    pool.end();
    CHECK(!where.enqueue(nothing));
    CHECK(pool.stats().rejected == 1);
}

TEST_CASE("a group's wait throws Cancelled only if a token has cost it a task") {
    ThreadPool<> pool("W", 1);
    const threadpool::StopSource source;
    std::optional<threadpool::TaskGroup> group;
    SUBCASE("its executor's token") {
        group.emplace(pool.until(source.token()));
    }
    SUBCASE("its own token") {
        group.emplace(pool, source.token());
    }
    const Gate gate(pool);
    group->run(nothing);
    source.request_stop();
    CHECK_THROWS_AS(group->wait(), threadpool::Cancelled);
    CHECK_NOTHROW(group->wait());

    group->run(nothing);
    CHECK_THROWS_AS(static_cast<void>(group->wait_for(1h)), threadpool::Cancelled);
    group->run(nothing);
    CHECK(group->wait_status() == threadpool::GroupStatus::cancelled);
    group->run(nothing);
    group->cancel();
    CHECK_NOTHROW(group->wait());
}

TEST_CASE("a group whose tasks all ran before its token stopped has lost nothing") {
    ThreadPool<> pool("W", 1);
    const threadpool::StopSource source;
    threadpool::TaskGroup group(pool.until(source.token()));
    group.run([&source] { source.request_stop(); });
    CHECK_NOTHROW(group.wait());
}

TEST_CASE("a Cancelled from an inner group is the outer one's cancel, and not its failure") {
    ThreadPool<> pool("W", 0);
    const threadpool::StopSource request;
    threadpool::TaskGroup outer(pool, request.token());
    const auto run_inner = [&](const std::function<void()>& stop) {
        outer.run([&pool, &outer, stop] {
            threadpool::TaskGroup inner(pool, outer.stop_token());
            inner.run(nothing);
            stop();
            inner.wait();
        });
    };
    run_inner([&outer] { outer.cancel(); });
    CHECK_NOTHROW(outer.wait());
    run_inner([&request] { request.request_stop(); });
    SUBCASE("wait") {
        CHECK_THROWS_AS(outer.wait(), threadpool::Cancelled);
    }
    SUBCASE("wait_status") {
        CHECK(outer.wait_status() == threadpool::GroupStatus::cancelled);
    }
    CHECK(pool.stats().failed == 0);
}

TEST_CASE("a loop with options throws for its executor's token, and is false only for its own") {
    ThreadPool<> pool("W", 0);
    const threadpool::StopSource source;
    const auto stop = [&source](auto... /*positions*/) { source.request_stop(); };
    const threadpool::Executor request = pool.until(source.token());
    const threadpool::LoopOptions plain{1};
    SUBCASE("parallel_for") {
        CHECK_THROWS_AS(parallel_for(request, 0, 9, stop, plain), threadpool::Cancelled);
    }
    SUBCASE("parallel_for_chunks") {
        CHECK_THROWS_AS(parallel_for_chunks(request, 0, 9, stop, plain), threadpool::Cancelled);
    }
    SUBCASE("its own token") {
        CHECK(!threadpool::parallel_for(pool, 0, 9, stop, {1, source.token()}));
    }
}

#ifdef __linux__
TEST_CASE("a producer that waits for room stops waiting when its token stops") {
    ThreadPool<> pool("W", elastic(1, 1));
    threadpool::Executor where = pool;
    SUBCASE("in a pool") {}
    SUBCASE("in a strand") {
        where = threadpool::strand(pool);
    }
    SUBCASE("in a workload") {
        where = threadpool::Workload(pool, {1, 1, 1});
    }
    const Gate gate(where);
    REQUIRE(where.enqueue(nothing));
    const threadpool::StopSource source;
    const threadpool::Executor request = where.until(source.token());
    const auto never_runs = [] { FAIL("its token has stopped"); };
    std::array producers{
        blocked_thread([&] { CHECK(request.enqueue(never_runs)); }), blocked_thread([&] {
            CHECK_THROWS_AS(spawn(request, never_runs).get(), threadpool::Cancelled);
        }),
        blocked_thread([&] {
            const auto for_ever = std::chrono::steady_clock::time_point::max();
            CHECK(!request.try_enqueue_until(for_ever, never_runs));
        })};
    source.request_stop();
    for (std::thread& producer : producers) producer.join();
    CHECK(pool.stats().discarded == 2);
    CHECK(pool.stats().rejected == 1);
}
#endif

TEST_CASE("a chain of until handles stops, and is destroyed, in constant stack") {
    on_small_stack([](ThreadPool<>& pool) {
        for (const bool is_own_token : {false, true}) {
            const StopSource first;
            Executor chain = pool.until(first.token());
            for (int i = 0; i < long_chain; ++i) {
                const threadpool::StopToken next = StopSource().token();
                chain =
                    is_own_token ? pool.until(next).until(chain.stop_token()) : chain.until(next);
            }
            auto future = threadpool::spawn(chain, nothing);
            first.request_stop();
            CHECK(has_failed_with<Cancelled>(future));
        }
    });
}

TEST_CASE("cancelled tasks leave their room, behind a live one too, and let a producer in") {
    for (const std::size_t live : {0U, 1U}) {
        ThreadPool<> pool("W", elastic(1, 4));
        const Gate gate(pool);
        if (live != 0) pool.enqueue(nothing);
        std::vector<threadpool::Future<void>> futures(4 - live);
        for (auto& future : futures) future = threadpool::spawn(pool, nothing);
        std::thread producer([&pool] { pool.enqueue(nothing); });
        for (const auto& future : futures) future.cancel();
        producer.join();
        std::size_t room = 0;
        while (pool.try_enqueue(nothing)) ++room;
        CHECK(room == 3 - live);
    }
}

TEST_CASE("a step with a token that its pool refuses is counted once") {
    ThreadPool<> pool("W", 1);
    const StopSource source;
    pool.end();
    threadpool::Future<void> future = threadpool::spawn(pool.until(source.token()), nothing);
    CHECK_THROWS(future.get());
    CHECK(pool.stats().rejected == 1);
}

TEST_CASE("a stop reaches all the children of a source, whichever of their parents it is") {
    const StopSource stopped;
    const StopSource other;
    ThreadPool<> pool("W", 0);
    std::vector<threadpool::StopToken> children;
    for (int i = 0; i < 3; ++i) {
        children.push_back(StopSource(stopped.token()).token());
        children.push_back(pool.until(other.token()).until(stopped.token()).stop_token());
        children.push_back(pool.until(stopped.token()).until(other.token()).stop_token());
    }
    int calls = 0;
    std::list<StopCallback<std::function<void()>>> callbacks;
    for (const threadpool::StopToken& child : children) {
        callbacks.emplace_back(child, [&calls] { ++calls; });
    }
    stopped.request_stop();
    CHECK(calls == 9);
}
