// What happens to the work of a pool, a group, a Thread or a Timers that leaves scope.
#include "support/errors.hh"
#include "support/futures.hh"
#include "threadpool/blocking.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"

namespace scope {

using threadpool::Cancelled;
using threadpool::Future;
using threadpool::keep_alive;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::Task;
using threadpool::TaskGroup;

Task<> await(Future<void> event) {
    co_await std::move(event);
}

Task<> count_in_steps(threadpool::Executor where, std::function<void()> count) {
    co_await threadpool::schedule(where);
    co_await spawn(where, count);
}

Task<> nap_for_ever(threadpool::Timers& timers) {
    for (;;) co_await timers.sleep(co_await threadpool::current_executor(), 1us);
}

// Its body is in a base that outlives the Thread.
struct Body {
    std::function<void()> body;
};
struct Runner : Body, Thread<Runner> {
    const std::string& name() const { return own_name; }
    void operator()() { std::function<void()>{body}(); }

    std::string own_name = "a name that is too long for a short string";
};

TEST_CASE("an Options pool runs what is queued, and what that submits") {
    std::atomic<int> runs{0};
    const auto count = [&runs] { ++runs; };
    threadpool::SharedThreads shared(1);
    threadpool::Options options = elastic(2);
    SUBCASE("with its own threads") {}
    SUBCASE("with borrowed threads") {
        options.threads_from = &shared;
    }
    {
        ThreadPool<> pool("W{}", options);
        const threadpool::Executor strand = threadpool::strand(pool);
        pool.pause();
        for (int i = 0; i < 200; ++i) {
            pool.enqueue(count);
            pool.enqueue([&pool, count] { pool.enqueue(count); });
            strand.enqueue(count);
            spawn(pool, nothing).then(strand, count);
            spawn(strand, count_in_steps(pool, count));
        }
    }
    CHECK(runs == 1000);
}

TEST_CASE("empty braces make a pool with the default options") {
    ThreadPool<> pool("W{}", {});
    CHECK(pool.max_threads() == threadpool::available_cpus());
    CHECK(pool.async([] { return 7; }).get() == 7);
    CHECK(ThreadPool<>("W{}", 3).threadpool_workers() == 3);
}

TEST_CASE("an Options pool stops its token first, whenever that is asked for") {
    int stops_seen = 0;
    {
        ThreadPool<> pool("W", elastic(1));
        const auto run_until_stopped = [&] {
            const threadpool::StopToken token = pool.stop_token();
            until([&token] { return token.stop_requested(); });
            ++stops_seen;
        };
        SUBCASE("before") {
            static_cast<void>(pool.stop_token());
        }
        SUBCASE("during") {
            pool.pause();
        }
        pool.enqueue(run_until_stopped);
        pool.enqueue(run_until_stopped);
    }
    CHECK(stops_seen == 2);
}

TEST_CASE("an Options pool does not wait for timers, holds or suspended Tasks") {
    threadpool::Timers timers;
    Reports reports;
    Promise<void> never;
    threadpool::Executor hold;
    Future<void> suspended;
    Future<void> sleeping;
    std::vector<Future<void>> nappers;
    {
        ThreadPool<> pool("W{}", reports.options(2));
        hold = keep_alive(pool);
        suspended = spawn(pool, await(never.future()));
        sleeping = timers.sleep(hold, 1h);
        timers.after(pool, 1h, [] { FAIL("it is never due"); });
        for (int i = 0; i < 20; ++i) {
            timers.every(hold, 1us, nothing);
            nappers.push_back(spawn(pool, nap_for_ever(timers)));
        }
    }
    CHECK(has_failed_with<Cancelled>(suspended));
    CHECK(has_failed_with<std::future_error>(sleeping));
    for (Future<void>& napper : nappers) CHECK(has_failed_with<Cancelled>(napper));
    CHECK(!hold.enqueue(nothing));
    CHECK(reports.take().empty());
}

TEST_CASE("a thread with a hold cannot keep a pool's destructor busy") {
    std::optional<ThreadPool<>> pool(std::in_place, "W", elastic(1));
    const threadpool::Executor hold = keep_alive(*pool);
    bool is_accepted = true;
    pool->enqueue([&, token = pool->stop_token()] {
        until([&token] { return token.stop_requested(); });
        std::thread([&] { is_accepted = hold.enqueue(nothing); }).join();
    });
    pool.reset();
    CHECK(!is_accepted);
}

TEST_CASE("the destructor ends a suspended Task or a sleep that a running task waits for") {
    threadpool::Timers timers;
    Promise<void> never;
    int later_runs = 0;
    threadpool::Options options = elastic(1);
    SUBCASE("with spares") {}
    SUBCASE("without") {
        options.max_spare_threads = 0;
    }
    {
        ThreadPool<> pool("W", options);
        const threadpool::Executor strand = threadpool::strand(pool);
        strand.enqueue([&] {
            CHECK_THROWS_AS(spawn(pool, await(never.future())).get(), Cancelled);
            CHECK_THROWS_AS(timers.sleep(keep_alive(pool), 1h).get(), std::future_error);
        });
        strand.enqueue([&later_runs] { ++later_runs; });
    }
    CHECK(later_runs == 1);
}

TEST_CASE("an Options pool drops its queue after finish(), or while an exception unwinds") {
    Reports reports;
    int runs = 0;
    const auto fill = [&runs](ThreadPool<>& pool) {
        pool.pause();
        for (int i = 0; i < 200; ++i) pool.enqueue([&runs] { ++runs; });
    };
    const auto throw_past_a_pool = [&] {
        ThreadPool<> pool("W", reports.options());
        fill(pool);
        throw Boom{};
    };
    CHECK_THROWS_AS(throw_past_a_pool(), Boom);
    {
        ThreadPool<> pool("W", reports.options());
        fill(pool);
        pool.finish();
    }
    CHECK(runs == 0);
    CHECK(reports.take().empty());
}

TEST_CASE("a pool or a group that is made while an exception unwinds still runs its tasks") {
    int runs = 0;
    const auto clean_up = [&runs] {
        ThreadPool<> pool("W", elastic(1));
        pool.pause();
        TaskGroup(pool).run([&runs] { ++runs; });
        pool.enqueue([&runs] { ++runs; });
    };
    const auto fail = [&clean_up] {
        const auto guard = on_destruction(clean_up);
        throw Boom{};
    };
    CHECK_THROWS_AS(fail(), Boom);
    CHECK(runs == 2);
}

TEST_CASE("a task that destroys its Options pool waits for the others, or reports them") {
    Reports reports;
    threadpool::Options options = reports.options();
    SUBCASE("with spares") {}
    SUBCASE("without") {
        options.max_spare_threads = 0;
    }
    auto pool = std::make_unique<ThreadPool<>>("W", options);
    std::atomic<int> runs{0};
    std::promise<int> runs_at_the_end;
    Gate gate(*pool);
    pool->enqueue([&] {
        pool.reset();
        runs_at_the_end.set_value(runs);
    });
    for (int i = 0; i < 200; ++i) pool->enqueue([&runs] { ++runs; });
    gate.open();
    const bool has_spare = options.max_spare_threads != 0;
    CHECK(runs_at_the_end.get_future().get() == (has_spare ? 200 : 0));
    CHECK(reports.take().size() == (has_spare ? 0 : 1));
}

TEST_CASE("a fixed pool says how many tasks it dropped, unless finish() was called") {
    threadpool::Timers timers;
    const auto printed_after = [&timers](int tasks, bool finishes) {
        return printed_by([&] {
            ThreadPool<> pool("W{}", 2);
            pool.pause();
            timers.every(keep_alive(pool), 1h, nothing);
            for (int i = 0; i < tasks; ++i) pool.enqueue([] { FAIL("it was to be dropped"); });
            if (finishes) pool.finish();
        });
    };
    const std::string printed = printed_after(200, false);
    CHECK(contains(printed, "the pool W{} was destroyed, and dropped 200 queued tasks"));
    CHECK(std::count(printed.begin(), printed.end(), '\n') == 1);
    CHECK(printed_after(200, true).empty());
    CHECK(printed_after(0, false).empty());
    CHECK(
        contains(printed_by([] { threadpool::ManualPool().enqueue(nothing); }), "1 queued task;"));
}

TEST_CASE("a group runs its tasks, and those that they add") {
    ThreadPool<> pool("W{}", 1);
    std::atomic<int> runs{0};
    const auto use = [&runs](const threadpool::Executor& where) {
        TaskGroup group(where);
        for (int i = 0; i < 100; ++i) {
            group.run([&] {
                ++runs;
                group.run([&runs] { ++runs; });
            });
        }
    };
    SUBCASE("from outside") {
        const Gate gate(pool);
        use(pool);
    }
    SUBCASE("inside a task") {
        pool.async(use, pool.executor()).get();
    }
    SUBCASE("on a strand") {
        use(threadpool::strand(pool));
    }
    CHECK(runs == 200);
}

TEST_CASE("a group cancels while an exception unwinds") {
    ThreadPool<> pool("W", 1);
    Latch started;
    const auto fail = [&] {
        TaskGroup group(pool);
        group.run([&started, token = group.stop_token()] {
            started.count_down();
            until([&token] { return token.stop_requested(); });
        });
        started.wait();
        for (int i = 0; i < 200; ++i) group.run([] { FAIL("it was to be dropped"); });
        throw Boom{};
    };
    CHECK_THROWS_AS(fail(), Boom);
    CHECK(pool.stats().discarded == 200);
}

TEST_CASE("a Thread waits for its body, and for its thread_local destructors") {
    std::atomic<int> ends{0};
    const auto start = [&ends](Runner& runner) {
        runner.body = [&ends] {
            thread_local const auto last = on_destruction([&ends] { ++ends; });
            CHECK(get_thread_name() == "a name that is too long for a short string");
        };
        runner.run();
    };
    for (int round = 1; round <= 100; ++round) {
        start(*std::make_unique<Runner>());
        REQUIRE(ends == round);
    }
    Runner assigned;
    start(assigned);
    static_cast<Thread<Runner>&>(assigned) = {};
    CHECK(ends == 101);
}

TEST_CASE("a Thread does not wait for a body that destroys it, or that is detached") {
    const auto started = std::make_shared<Latch>();
    const auto release = std::make_shared<Latch>();
    const auto ended = std::make_shared<Latch>();
    auto runner = std::make_unique<Runner>();
    SUBCASE("destroyed by its body") {
        runner->body = [own = runner.get(), ended] {
            delete own;
            ended->count_down();
        };
        runner.release()->run();
    }
    SUBCASE("detached") {
        runner->body = [=] {
            started->count_down();
            release->wait();
            ended->count_down();
        };
        runner->run();
        started->wait();
        runner->detach();
        CHECK(runner->join(0ms));
        runner.reset();
        release->count_down();
    }
    ended->wait();
}

TEST_CASE("the timeouts and stop_afters of a Timers that has gone still come") {
    ThreadPool<> pool("W", 1);
    Promise<void> never;
    Promise<void> in_time;
    Future<void> timed_out;
    Future<void> beaten;
    Future<void> sleep;
    std::optional<threadpool::StopSource> deadline;
    {
        threadpool::Timers timers;
        timed_out = timers.timeout(never.future(), 20ms);
        beaten = timers.timeout(in_time.future(), 1h);
        deadline = timers.stop_after(20ms);
        sleep = timers.sleep(pool, 1h);
    }
    CHECK(has_failed_with<std::future_error>(sleep));
    Latch stopped;
    const threadpool::StopCallback callback(deadline->token(), [&] { stopped.count_down(); });
    CHECK_THROWS_AS(timed_out.get(), threadpool::TimedOut);
    stopped.wait();
    in_time.set_value();
    CHECK_NOTHROW(beaten.get());
}

TEST_CASE("so do those of one that followed a ManualPool") {
    threadpool::ManualPool pool;
    Promise<void> never;
    Future<void> timed_out = threadpool::Timers(pool).timeout(never.future(), 1h);
    const threadpool::StopSource deadline = threadpool::Timers(pool).stop_after(2h);
    pool.advance(1h);
    CHECK(has_failed_with<threadpool::TimedOut>(timed_out));
    CHECK(!deadline.stop_requested());
    pool.advance(1h);
    CHECK(deadline.stop_requested());
}

}  // namespace scope
