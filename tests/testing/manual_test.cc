// A ManualPool with one worker: its clock, its waits, and the features on it.
#ifdef __linux__
#include <sched.h>
#endif

#include "support/futures.hh"
#include "threadpool/graph.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/workload.hh"

using threadpool::Deadlock;
using threadpool::Future;
using threadpool::ManualPool;
using threadpool::Promise;
using threadpool::Timers;

TEST_CASE("a manual pool runs nothing until asked, and then on the caller, by priority") {
    const std::uint64_t threads = threadpool::global_stats().threads_started;
    ManualPool pool;
    std::string order;
    const auto add = [&, caller = std::this_thread::get_id()](char name) {
        return [&, caller, name] {
            CHECK((std::this_thread::get_id() == caller && pool.worker_index() == 0));
            order += name;
        };
    };
    pool.enqueue([&] { add('b')(), pool.enqueue(add('d')); });
    pool.enqueue(add('c'));
    pool.enqueue(threadpool::Priority{-1}, add('a'));
    CHECK((order.empty() && pool.size() == 3));
    CHECK(pool.run_until_idle() == 4);
    CHECK((order == "abcd" && pool.run_until_idle() == 0 && !pool.worker_index()));
    CHECK(threadpool::global_stats().threads_started == threads);
}

TEST_CASE("advance runs each timer at its own time, and a day of them takes no real day") {
    ManualPool pool;
    Timers timers(pool);
    const auto start = pool.now();
    std::vector<std::chrono::nanoseconds> times;
    const auto note = [&] { times.push_back(timers.now() - start); };
    timers.after(pool, 3s, note);
    timers.at(pool, start + 1s, [&] { note(), timers.after(pool, 500ms, note); });
    timers.after(pool, 0s, note);
    CHECK((pool.run_until_idle() == 1 && pool.now() == start));
    CHECK((pool.advance(3s - 1ns) == 2 && pool.advance(1ns) == 1));
    CHECK(times == std::vector<std::chrono::nanoseconds>{0s, 1s, 1500ms, 3s});

    int beats = 0;
    timers.every(pool, 1s, [&beats] { ++beats; });
    pool.advance(24h);
    CHECK((beats == 86'400 && pool.now() == start + 24h + 3s));
}

TEST_CASE("a manual Timers takes the system's time as a delay, and follows a user's clock") {
    ManualPool pool;
    Timers timers(pool);
    pool.advance(100h);
    timers.at(pool, std::chrono::system_clock::now() + 1h, nothing);
    timers.at(pool, ManualClock::now() + 1h, nothing);
    CHECK((pool.advance(50min) == 0 && pool.advance(10min) == 1 && pool.advance(9h) == 0));
    ManualClock::ticks += std::chrono::milliseconds(1h).count();
    CHECK(pool.run_until_idle() == 1);
}

TEST_CASE("a wait runs tasks and jumps to the next timer, and a timed one ends at its time") {
    ManualPool pool;
    Timers timers(pool);
    const auto start = pool.now();
    CHECK(timers.sleep(pool, 1h).then(pool, [] { return 7; }).get() == 7);
    CHECK(pool.now() == start + 1h);

    Promise<void> never;
    Future<void> late = never.future();
    CHECK((!late.wait_for(100ms) && pool.now() == start + 1h + 100ms));
    CHECK((!late.wait_until(start + 2h) && pool.now() == start + 2h));
    CHECK(timers.sleep(pool, 1s).wait_for(1s));
    CHECK_THROWS_AS(timers.timeout(std::move(late), 59s).get(), threadpool::TimedOut);
    CHECK(pool.now() == start + 2h + 1min);

    BlockingConcurrentQueue<int> queue;
    int item = 0;
    timers.after(pool, 1min, [&queue] { queue.enqueue(3); });
    CHECK(!queue.wait_dequeue_timed(item, 1000));
    queue.wait_dequeue(item);
    CHECK((item == 3 && pool.now() == start + 2h + 2min));

    threadpool::TaskGroup group(pool);
    pool.pause();
    group.run(nothing);
    CHECK((!group.wait_for(1min) && !pool.wait_until(start + 3h) && pool.now() == start + 3h));
    pool.resume();
    CHECK(group.wait_for(1min));
}

TEST_CASE("each wait that nothing could end throws Deadlock, and the pool goes on") {
    ManualPool pool;
    Promise<void> promise;
    Future<void> future = promise.future();
    BlockingConcurrentQueue<int> queue;
    int item = 0;
    CHECK_THROWS_AS(future.wait(), Deadlock);
    CHECK_THROWS_AS(queue.wait_dequeue(item), Deadlock);
    CHECK_THROWS_AS(spawn(pool, [&future] { future.wait(); }).get(), Deadlock);
    pool.enqueue([&future] { future.wait(); });
    CHECK_THROWS_AS(pool.run_until_idle(), Deadlock);

    pool.pause();
    pool.enqueue([&promise] { promise.set_value(); });
    CHECK_THROWS_AS(pool.wait(), Deadlock);
    pool.resume();
    future.get();
    CHECK(pool.stats().failed == 1);
}

TEST_CASE("two strands that wait for each other throw Deadlock") {
    ManualPool pool;
    Timers timers(pool);
    const std::array strands{strand(pool), strand(pool)};
    auto one =
        spawn(strands[0], [&] { timers.sleep(pool, 1s).get(), spawn(strands[1], nothing).get(); });
    auto other = spawn(strands[1], [&] {
        threadpool::TaskGroup group(strands[0]);
        group.run(nothing);
        group.wait();
    });
    CHECK_THROWS_AS(other.get(), Deadlock);
    one.get();
}

TEST_CASE("a task that runs inside another's wait has none of its permits or labels") {
    ManualPool pool;
    Timers timers(pool);
    const threadpool::Inspector inspector(pool);
    const threadpool::Executor line = strand(pool);
    std::string order;
    line.enqueue([&] {
        const threadpool::Label label("outer");
        timers.sleep(pool, 1s).get();
        order += 'b';
    });
    pool.enqueue([&] {
        order += 'a';
        line.enqueue([&] { order += 'c', order += threadpool::current_task()->label; });
    });
    pool.wait();
    CHECK(order == "abc");
}

TEST_CASE("retries with back-off and a timeout take their exact time") {
    ManualPool pool;
    Timers timers(pool);
    const auto start = pool.now();
    int tries = 0;
    const auto retry = [&]() -> threadpool::Task<> {
        for (auto pause = 100ms;; pause *= 2) ++tries, co_await timers.sleep(pool, pause);
    };
    CHECK_THROWS_AS(timers.timeout(spawn(pool, retry()), 1s).get(), threadpool::TimedOut);
    CHECK((tries == 4 && pool.now() == start + 1s && pool.shutdown(1h) == 0));
}

TEST_CASE("loops, graphs, stops and bounds work on a manual pool") {
    ManualPool pool(3);
    Timers timers(pool);
    CHECK(parallel_reduce(
              pool, 0, 1000, 0, [](int i) { return i; }, std::plus<>()) == 499'500);
    threadpool::Graph graph;
    std::string order;
    graph.add([&order] { order += 'b'; }, {graph.add([&order] { order += 'a'; })});
    graph.run(limit(pool, 2));
    CHECK(order == "ab");

    const threadpool::StopToken token = timers.stop_after(1s).token();
    CHECK_THROWS_AS(timers.sleep(pool.until(token), 1h).get(), threadpool::Cancelled);

    int runs = 0;
    pool.set_max_queued(1);
    for (int i = 0; i < 10; ++i) CHECK(pool.enqueue([&runs] { ++runs; }));
    pool.wait();
    CHECK(runs == 10);
    pool.pause();
    CHECK((pool.enqueue(nothing) && !pool.enqueue(nothing)));
}

TEST_CASE("workloads get their shares of a manual pool, and shed by its clock") {
    ManualPool pool;
    const std::array tenants{threadpool::Workload(pool, {3}), threadpool::Workload(pool, {1})};
    std::string order;
    for (int i = 0; i < 100; ++i) {
        tenants[0].enqueue([&order] { order += 'a'; });
        tenants[1].enqueue([&order] { order += 'b'; });
    }
    pool.run_until_idle();
    CHECK(std::abs(std::count(order.begin(), order.begin() + 100, 'a') - 75) <= 3);
    order.clear();
    tenants[1].set_weight(9);
    for (int i = 0; i < 100; ++i) {
        tenants[0].enqueue([&order] { order += 'a'; });
        tenants[1].enqueue([&order] { order += 'b'; });
    }
    pool.run_until_idle();
    CHECK(std::abs(std::count(order.begin(), order.begin() + 100, 'a') - 25) <= 3);

    const threadpool::Workload server(pool, {1, SIZE_MAX, 0, 10ms});
    for (int i = 0; i < 100; ++i) server.enqueue([&pool] { pool.advance(10ms); });
    pool.run_until_idle();
    CHECK((server.stats().completed == 21 && server.stats().shed == 79));
}

TEST_CASE("a manual pool ends as a real one does, with no thread to drop its timers") {
    std::optional<ManualPool> pool(std::in_place);
    Timers timers(*pool);
    const auto capture = std::make_shared<int>();
    Future<void> sleep = timers.sleep(*pool, 1h);
    timers.after(keep_alive(*pool), 1min, [capture] { ++*capture; });
    const auto start = pool->now();
    pool->end();
    CHECK(future_error_of([&sleep] { sleep.get(); }) == std::future_errc::broken_promise);
    CHECK((pool->join(1h) && *capture == 1 && pool->now() == start + 1min));

    pool.emplace();
    const threadpool::Executor outliving = *pool;
    pool->enqueue([&pool] { pool.reset(); });
    pool->enqueue([capture] { ++*capture; });
    CHECK(
        contains(message_of<std::runtime_error>([&pool] { pool->run_until_idle(); }), "dropped 1"));
    CHECK((!pool && *capture == 1 && capture.use_count() == 1 && !outliving.enqueue(nothing)));
}

TEST_CASE("manual pools are stepped apart, and a wait runs them all") {
    ManualPool one;
    ManualPool other;
    Timers timers(one);
    other.enqueue(nothing);
    CHECK((one.advance(1s) == 0 && one.now() - other.now() == 1s));
    timers.sleep(one, 1s).then(other, nothing).then(one, nothing).get();
    CHECK(other.stats().completed == 2);
}

TEST_CASE("a wait is no deadlock while a real worker is passing a result to a manual pool") {
    ManualPool manual;
    ThreadPool<> real("R{}", 1);
    for (int round = 0; round < 100; ++round) {
        Future<int> sum = threadpool::spawn(real, [] { return 0; });
        for (int i = 1; i <= 40; ++i) {
            const threadpool::Executor where = i % 10 == 0 ? manual.executor() : real.executor();
            sum = sum.then(where, [](int n) { return n + 1; });
        }
        REQUIRE(sum.get() == 40);
    }
}

TEST_CASE("real pools and timers work beside a manual pool, in real time") {
    ManualPool manual;
    manual.advance(1000h);
    const auto start = manual.now();
    ThreadPool<> real("R{}", 1);
    Timers timers;
    for (int i = 0; i < 200; ++i)
        threadpool::spawn(real, nothing).then(manual, nothing).then(real, nothing).get();
    timers.sleep(real, 1ms).get();
    {
        const Gate gate(real);
        CHECK((!real.wait_for(1ms) && !threadpool::spawn(real, nothing).wait_for(1ms)));
    }
    real.wait();
    CHECK(manual.now() == start);

    real.async([&manual] { manual.enqueue(nothing); }).get();
    CHECK(manual.run_until_idle() == 1);
    CHECK_THROWS_AS(real.async([&manual] { manual.run_until_idle(); }).get(), std::logic_error);
}

TEST_CASE("a manual pool refuses what cannot be") {
    CHECK(contains(message_of<std::invalid_argument>([] { ManualPool(0); }), "workers"));
    ManualPool pool;
    CHECK_THROWS_AS(pool.advance(-1s), std::invalid_argument);
    CHECK_THROWS_AS(pool.advance(std::chrono::hours::max()), std::invalid_argument);
    Timers timers(pool);
    CHECK_THROWS_AS(timers.sleep(pool, std::chrono::hours::max()).get(), Deadlock);
}

TEST_CASE("timers for one time of the system's clock run in the order set") {
    ManualPool pool;
    Timers timers(pool);
    const auto time = std::chrono::system_clock::now() + 1h;
    std::vector<int> order;
    for (int i = 0; i < 5; ++i) timers.at(pool, time, [&order, i] { order.push_back(i); });
    pool.advance(1h);
    CHECK(order == numbers_below(5));
}

TEST_CASE("a manual wait for a time on another clock takes virtual time") {
    ManualPool pool;
    Promise<void> promise;
    const auto start = pool.now();
    CHECK(!promise.future().wait_until(std::chrono::system_clock::now() + 2h));
    CHECK(pool.now() - start > 1h);
}

TEST_CASE("a deadline for real work is on the real clock, however far a manual one has gone") {
    ManualPool manual;
    manual.advance(24h);
    ThreadPool<> real("W", elastic(1, 1));
    Timers timers;
    const auto soon = [] { return std::chrono::steady_clock::now() + 1h; };
    const auto keep_busy = [&] { real.enqueue([&] { timers.sleep(real, 2ms).get(); }); };
    CHECK(timers.sleep(real, 2ms).then(real, nothing).wait_until(soon()));
    keep_busy();
    CHECK(real.wait_until(soon()));
    real.pause();
    keep_busy();
    std::thread other([&real] { real.resume(); });
    CHECK(real.executor().try_enqueue_until(soon(), nothing));
    other.join();
    real.wait();
}

TEST_CASE("a manual step that follows a real stop_after is cancelled") {
    ManualPool pool;
    Timers real;
    Promise<void> promise;
    const threadpool::StopSource deadline = real.stop_after(5ms);
    const threadpool::StopSource child(deadline.token());
    auto future = promise.future().then(pool.until(child.token()), nothing);
    CHECK_THROWS_AS(future.get(), threadpool::Cancelled);

    // One that is not needed does not hold the manual clock back.
    Timers timers(pool);
    const threadpool::StopSource distant = real.stop_after(24h);
    timers.sleep(pool, 1s).then(pool.until(distant.token()), nothing).get();
}

TEST_CASE("any number of tasks may each wait for a strand") {
    ManualPool pool;
    const threadpool::Executor serial = threadpool::strand(pool);
    constexpr std::size_t count = large(10'000U);
    for (std::size_t i = 0; i < count; ++i) pool.enqueue([&] { spawn(serial, nothing).get(); });
    CHECK(pool.run_until_idle() == 2 * count);
}

TEST_CASE("waits nest 256 deeper than the workers, and a Deadlock says so") {
    for (const int waiters : {256, 257}) {
        ManualPool pool;
        Promise<void> promise;
        const auto shared = promise.future().share();
        std::string error;
        for (int i = 0; i < waiters; ++i) {
            pool.enqueue([&] { error += message_of<Deadlock>([&shared] { shared.get(); }); });
        }
        pool.enqueue([&promise] { promise.set_value(); });
        pool.run_until_idle();
        CHECK(contains(error, "256") == (waiters == 257));
    }
}

TEST_CASE("a wait on a manual pool takes no task beyond the one that ends it") {
    std::string order;
    ManualPool pool;
    Promise<void> promise;
    Future<void> future = promise.future();
    pool.enqueue([&promise] { promise.set_value(); });
    pool.enqueue([&order] { order += "plain"; });
    future.get();
    pool.enqueue(threadpool::Priority{-1}, [&order] { order += "urgent, "; });
    pool.run_until_idle();
    CHECK(order == "urgent, plain");
}

#ifdef __linux__
TEST_CASE("a manual pool drops its timers in one order, whichever CPUs set them") {
    cpu_set_t allowed;
    REQUIRE(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    std::vector<int> dropped;
    int count = 0;
    ManualPool pool;
    Timers timers(pool);
    for (std::size_t cpu = CPU_SETSIZE; cpu-- != 0;) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
        const int number = count++;
        const auto note = [&dropped, number] { dropped.push_back(number); };
        timers.after(pool, 1h, [held = on_destruction(note)] {});
    }
    REQUIRE(sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
    pool.finish();
    pool.run_until_idle();
    CHECK(dropped == numbers_below(count));
}
#endif

TEST_CASE("a Task that is cancelled while it awaits a shared future leaves the other readers") {
    ManualPool pool;
    Promise<int> promise;
    const threadpool::SharedFuture<int> shared = promise.future().share();
    bool was_cancelled = false;
    const auto read = [&]() -> threadpool::Task<> {
        try {
            co_await shared;
        } catch (const threadpool::Cancelled&) {
            was_cancelled = true;
        }
    };
    Future<void> task = spawn(pool, read);
    pool.run_until_idle();
    task.cancel();
    pool.run_until_idle();
    CHECK(was_cancelled);
    promise.set_value(7);
    CHECK(shared.get() == 7);
}
