// The rule of waiting: a program that would finish with a thread for every task finishes on the
// pool. A case that breaks it hangs, and the watchdog fails it.
#include "support/blocked_thread.hh"
#include "support/sleeps.hh"
#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_future.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace {

using threadpool::Blocking;
using threadpool::Executor;
using threadpool::Future;
using threadpool::limit;
using threadpool::parallel_for;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::strand;
using threadpool::TaskGroup;

// Runs `body(pool)` on a fixed pool, and on one that is made with Options.
template <typename Body>
void on_both_kinds(std::size_t threads, Body body) {
    SUBCASE("fixed") {
        ThreadPool<> pool("W{}", threads);
        body(pool);
        CHECK(pool.stats().threads_started == threads);
    }
    SUBCASE("made with Options") {
        ThreadPool<> pool("W{}", elastic(threads));
        body(pool);
    }
}

// Runs `count` tasks of `where`, which call `body` once all have started.
template <typename Body>
void on_all_at_once(const Executor& where, std::size_t count, Body body) {
    Latch started(count);
    std::vector<std::future<void>> tasks(count);
    for (auto& task : tasks) task = where.async([&] { started.arrive_and_wait(), body(); });
    for (auto& task : tasks) task.get();
}

// Forks `body` on the pool, and waits for it once another thread has started it.
template <typename Body>
void have_stolen(ThreadPool<>& pool, Body body) {
    Latch stolen;
    TaskGroup group(pool);
    group.run([&] { stolen.count_down(), body(); });
    stolen.wait();
    group.wait();
}

template <typename... Futures>
auto first_of(Future<void> first, Futures... rest) {
    std::vector<Future<void>> race;
    race.push_back(std::move(first));
    (race.push_back(std::move(rest)), ...);
    return when_any(std::move(race));
}

int seven() {
    return 7;
}

}  // namespace

TEST_CASE("a loop's caller that waits for a blocked helper leaves room for a spare") {
    ThreadPool<> pool("W{}", elastic(2));
    std::atomic<int> bodies{0};
    const auto body = [&](int /*index*/) {
        const Blocking blocking;
        std::this_thread::yield();
        bodies += pool.async([] { return 1; }).get();
    };
    for (int round = 0; round < 100; ++round) {
        for (int i = 0; i < 4; ++i) pool.enqueue([&] { parallel_for(pool, 0, 4, body); });
        pool.wait();
    }
    CHECK(bodies == 1600);
}

TEST_CASE("loops on borrowing pools wait for a third that borrows too") {
    threadpool::SharedThreads shared(2);
    threadpool::Options options = elastic(2);
    options.threads_from = &shared;
    ThreadPool<> io("io{}", options);
    std::array<ThreadPool<>, 2> queries{ThreadPool<>("A{}", options), ThreadPool<>("B{}", options)};
    std::atomic<int> sum{0};
    for (int round = 0; round < 100; ++round) {
        for (ThreadPool<>& pool : queries) {
            pool.enqueue(
                [&] { parallel_for(pool, 0, 4, [&](int) { sum += spawn(io, seven).get(); }); });
        }
        for (ThreadPool<>& pool : queries) pool.wait();
    }
    CHECK(sum == 100 * 8 * 7);
}

TEST_CASE("a task that an outside waiter runs may wait for a future of the pool") {
    on_both_kinds(1, [](ThreadPool<>& pool) {
        Latch on_worker;
        int result = 0;
        TaskGroup outer(pool);
        outer.run([&] {
            on_worker.count_down();
            have_stolen(pool, [&] { result = spawn(pool, seven).get(); });
        });
        on_worker.wait();
        outer.wait();
        CHECK(result == 7);
    });
}

TEST_CASE("every other sleep in the library leaves room for a spare too") {
    ThreadPool<> pool("W{}", elastic(1));
    ThreadPool<> other("other", elastic(1, 1));
    const auto needs_pool = [&pool] { pool.async(nothing).get(); };
    std::function<void()> sleep;
    SUBCASE("another pool's wait") {
        sleep = [&] { other.enqueue(needs_pool), other.wait(); };
    }
    SUBCASE("another pool's join") {
        sleep = [&] { other.enqueue(needs_pool), other.shutdown(1h); };
    }
    SUBCASE("a wait for room") {
        sleep = [&] { other.enqueue(needs_pool), other.enqueue(nothing), other.enqueue(nothing); };
    }
    SUBCASE("a group's destructor") {
        sleep = [&] {
            Latch started;
            TaskGroup group(other);
            group.run([&] { started.count_down(), needs_pool(); });
            started.wait();
        };
    }
    SUBCASE("a queue's wait") {
        sleep = [&pool] {
            BlockingConcurrentQueue<int> queue;
            pool.enqueue([&queue] { queue.enqueue(1); });
            int item = 0;
            queue.wait_dequeue(item);
        };
    }
    SUBCASE("a Thread's join") {
        sleep = [&needs_pool] {
            struct Body : Thread<Body> {
                static const char* name() { return "body"; }
                void operator()() const { call(); }
                std::function<void()> call;
            } thread;
            thread.call = needs_pool;
            thread.run();
            thread.join(std::chrono::milliseconds::max());
        };
    }
    pool.async(sleep).get();
    other.wait();
    CHECK(pool.stats().threads_started == 2);
}

TEST_CASE("a timed wait for a group leaves room for a spare") {
    ThreadPool<> pool("W{}", elastic(2));
    std::atomic<int> in_time{0};
    for (int i = 0; i < 20; ++i) {
        pool.enqueue([&] {
            TaskGroup group(pool);
            group.run(nothing);
            if (group.wait_for(1h)) ++in_time;
        });
    }
    pool.wait();
    CHECK(in_time == 20);
}

TEST_CASE("on a fixed pool a timed wait still runs no task, and one with no end does") {
    ThreadPool<> pool("W", 1);
    pool.async([&pool] {
            TaskGroup group(pool);
            group.run(nothing);
            const Future<void> future = spawn(pool, nothing);
            CHECK((!group.wait_for(1ms) && !future.wait_for(1ms)));
            CHECK(group.wait_for(std::chrono::hours::max()));
            CHECK(future.wait_for(std::chrono::hours::max()));
        })
        .get();
}

TEST_CASE("all the workers may wait for sleeps, continuations and races") {
    threadpool::Timers timers;
    on_both_kinds(2, [&timers](ThreadPool<>& pool) {
        for (const Executor& where : {pool.executor(), strand(limit(pool, 2))}) {
            on_all_at_once(pool, 2, [&] {
                timers.sleep(where, 1ms).get();
                CHECK(timers.sleep(where, 0s).then(where, seven).get() == 7);
                CHECK(first_of(timers.sleep(where, 1h), spawn(where, nothing)).get().index == 1);
            });
        }
    });
}

TEST_CASE("a waiter runs a later input of when_all while an earlier one is not ready") {
    ThreadPool<> pool("W", 1);
    Promise<void> promise;
    const auto both = [&] {
        when_all(promise.future(), spawn(pool, [&promise] { promise.set_value(); })).get();
    };
    CHECK_NOTHROW(pool.async(both).get());
}

TEST_CASE("a waiter for the first of several leaves them to a worker that is only busy") {
    ThreadPool<> pool("W{}", 2);
    Gate gate(pool);
    Promise<void> promise;
    Latch is_racing;
    auto winner = pool.async([&] {
        auto race = first_of(spawn(pool, nothing), promise.future());
        is_racing.count_down();
        return race.get().index;
    });
    is_racing.wait();
    promise.set_value();
    CHECK(winner.get() == 1);
}

TEST_CASE("a limit's own tasks may all wait for its futures") {
    on_both_kinds(2, [](ThreadPool<>& pool) {
        const Executor two = limit(pool, 2);
        on_all_at_once(two, 2, [&two] {
            CHECK(spawn(two, seven).get() == 7);
            CHECK(spawn(strand(two), seven).then(two, [](int n) { return n + 1; }).get() == 8);
            CHECK(first_of(spawn(two, nothing)).get().index == 0);
        });
    });
}

TEST_CASE("a strand's task may poll for its strand's work") {
    ThreadPool<> pool("W{}", elastic(1));
    const Executor serial = strand(pool);
    serial
        .async([&serial] {
            const Future<void> future = spawn(serial, nothing);
            CHECK((!future.wait_for(0s) && future.wait_for(1h)));
            TaskGroup group(serial);
            group.run(nothing);
            CHECK((!group.wait_for(0s) && group.wait_for(1h)));
        })
        .get();
}

TEST_CASE("what a strand's task waits for runs in its turn, whichever thread has it") {
    ThreadPool<> other("other", 1);
    on_both_kinds(3, [&other](ThreadPool<>& pool) {
        const Executor serial = strand(pool);
        std::string order;
        const auto loop = [&] { parallel_for(serial, 0, 2, [&](int) { order += 'a'; }); };
        const auto get = [&] { spawn(serial, [&order] { order += 'a'; }).get(); };
        serial.enqueue([&] {
            serial.enqueue([&order] { order += 'b'; });
            have_stolen(pool, loop);
            have_stolen(pool, [&] { have_stolen(pool, get); });
            spawn(other, loop).get();
            spawn(other, [&] { return spawn(other, get); }).get();
            const auto group = std::make_unique<TaskGroup>(other);
            group->run(get);
            CHECK(group->wait_for(1h));
        });
        pool.wait();
        CHECK(order == "aaaaaaab");
    });
}

TEST_CASE("a turn is lent to one task at a time, and only while its owner waits") {
    ThreadPool<> pool("W{}", 4);
    const Executor serial = strand(pool);
    int total = 0;
    const auto add = [&total] {
        const int before = total;
        std::this_thread::yield();
        total = before + 1;
    };
    for (int i = 0; i < 50; ++i) {
        serial.enqueue([&] {
            TaskGroup group(pool);
            for (int child = 0; child < 4; ++child) group.run([&] { spawn(serial, add).get(); });
            add();
            group.wait();
            add();
        });
    }
    pool.wait();
    CHECK(total == 50 * 6);
}

TEST_CASE("a task whose wait ends early goes on only when it has its turn back") {
    ThreadPool<> pool("W{}", elastic(3));
    const Executor serial = strand(pool);
    Promise<void> early;
    std::string order;
    serial.enqueue([&] {
        const auto borrower = [&] {
            early.set_value();
            for (int i = 0; i < 100; ++i) std::this_thread::yield();
            order += 'a';
        };
        first_of(early.future(), spawn(pool, [&, borrower] { spawn(serial, borrower).get(); }))
            .get();
        order += 'b';
    });
    pool.wait();
    CHECK(order == "ab");
}

TEST_CASE("a group on another pool may loop on the waiter's limit, behind a plain task") {
    ThreadPool<> other("other", elastic(1));
    on_both_kinds(1, [&other](ThreadPool<>& pool) {
        const Executor four = limit(pool, 4);
        std::atomic<int> runs{0};
        pool.enqueue([&] {
            four.enqueue([&runs] { ++runs; });
            have_stolen(other, [&] { parallel_for(four, 0, 8, [&runs](int) { ++runs; }); });
        });
        pool.wait();
        CHECK(runs == 9);
    });
}

TEST_CASE("a waiter from outside a limit keeps a future's task in its place in line") {
    on_both_kinds(1, [](ThreadPool<>& pool) {
        const Executor serial = strand(pool);
        std::string order;
        pool.enqueue([&] {
            for (const char name : {'a', 'b'}) serial.enqueue([&order, name] { order += name; });
            Future<void> future = spawn(serial, [&order] { order += 'c'; });
            serial.enqueue([&order] { order += 'd'; });
            future.get();
        });
        pool.wait();
        CHECK(order == "abcd");
    });
}

#ifdef __linux__
TEST_CASE("a strand's task runs its own step in its turn, sooner than a task that is ahead of it") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const threadpool::Executor tenant = limit(pool, 3);
    const threadpool::Executor serial = strand(tenant);
    for (const bool is_race : {false, true}) {
        bool is_waiting = false;
        serial.enqueue([&] {
            tenant.enqueue([&] { spawn(serial, [&is_waiting] { CHECK(!is_waiting); }).get(); });
            is_waiting = true;
            std::vector<threadpool::Future<void>> sleeps;
            sleeps.push_back(timers.sleep(tenant, 5ms));
            is_race ? when_any(std::move(sleeps)).wait() : sleeps.front().wait();
            is_waiting = false;
        });
        pool.wait();
    }
    CHECK(pool.stats().completed == 8);
}

TEST_CASE("a waiter from outside a limit leaves the line to a worker that is only busy") {
    ThreadPool<> pool("W{}", 2);
    const Executor serial = strand(pool);
    Gate gate(pool);
    std::atomic<pid_t> waiter{0};
    pid_t ahead = 0;
    pool.enqueue([&] {
        serial.enqueue([&ahead] { ahead = gettid(); });
        Future<void> future = spawn(serial, nothing);
        waiter = gettid();
        future.get();
    });
    until_sleeping(waiter);
    gate.open();
    pool.wait();
    CHECK(ahead != waiter);
}
#endif

TEST_CASE("on a paused pool, a wait for an inner limit's group leaves the outer one's line clear") {
    ThreadPool<> pool("W{}", elastic(1));
    const Executor tenant = limit(pool, 2);
    pool.pause();
    for (const Executor& where : {strand(tenant), tenant}) {
        TaskGroup group(where);
        group.run(nothing);
        group.wait();
    }
    CHECK(pool.stats().completed == 2);
}

TEST_CASE("after finish, a task's wait for dropped work ends with no join") {
    on_both_kinds(1, [](ThreadPool<>& pool) {
        const Executor serial = strand(pool);
        Latch is_waiting;
        auto errors = pool.async([&] {
            pool.pause();
            Promise<void> promise;
            Future<void> promised = promise.future();
            pool.enqueue([owned = std::move(promise)] {});
            auto race = first_of(spawn(pool, nothing), spawn(serial, nothing));
            is_waiting.count_down();
            return std::array{future_error_of([&race] { race.get(); }),
                              future_error_of([&promised] { promised.get(); })};
        });
        is_waiting.wait();
        pool.finish();
        for (const auto error : errors.get()) CHECK(error == std::future_errc::broken_promise);
    });
}

TEST_CASE("so does a Blocking scope's, and finish destroys nothing on its caller's thread") {
    ThreadPool<> pool("W{}", elastic(1));
    Latch is_blocked;
    std::thread::id destroyer;
    auto outer = pool.async([&] {
        pool.pause();
        auto inner =
            pool.async([last = on_destruction([&] { destroyer = std::this_thread::get_id(); })] {});
        const Blocking blocking;
        is_blocked.count_down();
        inner.wait();
        return is_broken(inner);
    });
    is_blocked.wait();
    pool.finish();
    CHECK((outer.get() && pool.join()));
    CHECK((destroyer != std::this_thread::get_id() && destroyer != std::thread::id()));
}

TEST_CASE("so does an outsider's, while no worker can leave") {
    ThreadPool<> pool("W", 1);
    const Gate gate(pool);
    for (const Executor& where : {pool.executor(), strand(pool)}) {
        SUBCASE(where == pool.executor() ? "on the pool" : "on a limit") {
            auto future = when_all(spawn(where, seven).then(where, [](int) {}));
            const auto wait = [&future] {
                CHECK(future_error_of([&future] { future.get(); }) ==
                      std::future_errc::broken_promise);
            };
            SUBCASE("finished first") {
                pool.finish();
                wait();
            }
#ifdef __linux__
            SUBCASE("asleep first") {
                std::thread waiter = blocked_thread(wait);
                pool.finish();
                waiter.join();
            }
#endif
            CHECK(pool.stats().discarded == 1);
        }
    }
}

TEST_CASE("tasks that get() has run are counted as completed, and never as discarded") {
    ThreadPool<> pool("W", 1);
    Latch all_ran;
    pool.enqueue([&] {
        for (int i = 0; i < 100; ++i) spawn(pool, nothing).get();
        all_ran.count_down();
        until([&pool] { return pool.finished(); });
    });
    all_ran.wait();
    CHECK((pool.size() == 0 && pool.stats().completed == 100));
    CHECK(pool.shutdown(0s) == 0);
    CHECK((pool.stats().submitted == 101 && pool.stats().completed == 101));
}

TEST_CASE("limits nest to any depth") {
    on_small_stack([](ThreadPool<>& pool) {
        Executor where = pool;
        for (int i = 0; i < 30'000; ++i) where = limit(where, 2);
        CHECK(spawn(where, [&where] { return spawn(where, seven).get(); }).get() == 7);
        CHECK(threadpool::parallel_reduce(
                  where, 0, 4, 0, [](int n) { return n; }, std::plus<>()) == 6);
    });
}

TEST_CASE("a waiter leaves to others what a token may make needless") {
    ThreadPool<> pool("W{}", elastic(1));
    threadpool::Timers timers;
    Latch afterwards;
    pool.async([&] {
            const threadpool::StopSource deadline = timers.stop_after(5ms);
            auto slow = spawn(pool, [&afterwards] { afterwards.wait(); });
            auto guarded = slow.then(pool.until(deadline.token()), nothing);
            CHECK_THROWS_AS(guarded.get(), threadpool::Cancelled);
            afterwards.count_down();
        })
        .get();
    pool.wait();
}

#if !(defined(_WIN32) && defined(TEST_SHARED_LIBRARY))  // A DLL has its own SleepObserver.
TEST_CASE("handlers that wait for one strand each sleep a few times, however many there are") {
    constexpr std::size_t handlers = 200;
    for (const std::size_t max_running : {SIZE_MAX, handlers + 1}) {
        const SleepCounter counter;
        ThreadPool<> pool("W{}", elastic(2));
        const threadpool::Workload tenant(pool, {1, max_running});
        const Executor serial = strand(tenant);
        Gate gate(serial);
        std::atomic<std::size_t> sleeps{0};
        for (std::size_t i = 0; i < handlers; ++i) {
            tenant.enqueue([&] {
                const std::size_t before = SleepCounter::own;
                for (int request = 0; request < 5; ++request) spawn(serial, nothing).get();
                sleeps += SleepCounter::own - before;
            });
        }
        until([] { return SleepCounter::sleeping == handlers; });
        gate.open();
        pool.wait();
        CHECK(sleeps <= std::size_t{3} * 5 * handlers);
    }
}

TEST_CASE("a task that waits for a chain on a limit sleeps through the steps that it cannot run") {
    const SleepCounter counter;
    ThreadPool<> pool("W{}", elastic(2));
    const Executor serial = strand(pool);
    const auto until_asleep = [] { until([] { return SleepCounter::sleeping == 1; }); };
    Gate gate(serial);
    Future<void> chain = spawn(serial, until_asleep);
    for (int i = 0; i < 100; ++i) chain = chain.then(serial, until_asleep);
    std::future<std::size_t> sleeps = pool.async([&chain] {
        chain.get();
        return SleepCounter::own;
    });
    until_asleep();
    gate.open();
    CHECK(sleeps.get() < 10);
}

TEST_CASE("a pool's only worker is woken for a step on one strand, while it is refused another's") {
    const SleepCounter counter;
    ThreadPool<> pool("W", 1);
    const Executor held = strand(pool);
    Latch is_held;
    Latch has_run;
    Gate gate(pool);
    std::thread guest([&] {
        parallel_for(held, 0, 1, [&](int) {
            is_held.count_down();
            has_run.wait();
        });
    });
    is_held.wait();
    Promise<void> start;
    std::future<void> waiter = pool.async([&] {
        Future<void> late = start.future().then(strand(pool), [&has_run] { has_run.count_down(); });
        when_all(spawn(held, nothing), std::move(late)).get();
    });
    gate.open();
    until([] { return SleepCounter::sleeping == 1; });
    start.set_value();
    guest.join();
    CHECK_NOTHROW(waiter.get());
}

TEST_CASE("a waiter still runs a shared future's step after one of its readers is cancelled") {
    const SleepCounter counter;
    ThreadPool<> pool("W", 1);
    Promise<void> start;
    const auto shared = start.future().then(pool, nothing).share();
    const threadpool::StopSource source;
    Future<void> stopped = shared.then(pool.executor().until(source.token()), nothing);
    Future<void> both = when_all(stopped.recover(pool, [](const std::exception_ptr&) {}),
                                 shared.then(pool, nothing))
                            .then(pool, [](auto) {});
    std::future<void> waiter = pool.async([&both] { both.get(); });
    until([] { return SleepCounter::sleeping == 1; });
    source.request_stop();
    start.set_value();
    CHECK_NOTHROW(waiter.get());
}
#endif

TEST_CASE("several waiters run the steps of one shared future, and lend them a strand") {
    ThreadPool<> pool("W{}", 3);
    const Executor serial = strand(pool);
    Promise<void> start;
    const auto shared = start.future().then(pool, [&] { return spawn(serial, nothing); }).share();
    Latch all(4);
    for (const Executor& where : {serial, pool.executor(), pool.executor()}) {
        where.enqueue([&] {
            all.arrive_and_wait();
            shared.get();
        });
    }
    all.arrive_and_wait();
    start.set_value();
    pool.wait();
    CHECK(pool.stats().completed == 5);
}
