// An exception reaches a reader, or it is reported once.
#include "support/errors.hh"
#include "support/futures.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace unhandled {

using threadpool::Cancelled;
using threadpool::Future;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::TaskGroup;
using List = Reports::List;

std::string line_for(const std::string& thread, const std::string& what) {
    return "threadpool: unhandled exception on thread \"" + thread + "\": " + what + "\n";
}

struct Thrower : Thread<Thrower> {
    static const char* name() { return "thrower"; }
    void operator()() const {
        if (release) {
            thread_local const auto last =
                on_destruction([signal = ended] { signal->count_down(); });
            release->wait();
        }
        throw std::runtime_error("late");
    }

    Latch* release = nullptr;
    Latch* ended = nullptr;
};

TEST_CASE("with no hook, one line names the thread and the exception") {
    ThreadPool<> pool("W{}", 1);
    const auto printed_for = [&pool](auto task) {
        return printed_by([&] {
            pool.enqueue(task);
            pool.wait();
        });
    };
    CHECK(printed_for(throwing("disk full")) == line_for("W0", "\"disk full\""));
    CHECK(printed_for(throwing("two\nlines %s")) == line_for("W0", "\"two\\nlines %s\""));
    CHECK(printed_for([] { throw Boom{}; }) == line_for("W0", "it is not a std::exception"));
    CHECK(printed_for(nothing).empty());
    CHECK(pool.stats().failed == 3);
}

TEST_CASE("the line names the thread that threw, and not the one that dropped the future") {
    ThreadPool<> pool("W{}", 1);
    Future<int> future = spawn(pool, throwing("step"));
    future.wait();
    CHECK(printed_by([&] { future = {}; }) == line_for("W0", "\"step\""));
}

TEST_CASE("on_exception takes the place of the line, unless it throws too") {
    Reports reports;
    ThreadPool<> quiet("W{}", reports.options());
    threadpool::Options options = elastic(1);
    options.on_exception = throwing("handler");
    ThreadPool<> loud("L{}", options);
    const std::string printed = printed_by([&] {
        quiet.enqueue(throwing("task"));
        loud.enqueue(throwing("task"));
        quiet.wait();
        loud.wait();
    });
    CHECK(printed == line_for("L0", "\"handler\""));
    CHECK(reports.take() == List{"task"});
}

TEST_CASE("a step's exception is reported once, however far it has been passed on") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    threadpool::Timers timers;
    const auto failing = [&] { return spawn(pool, [] { return 1; }).then(pool, throwing("step")); };
    Future<int> future;
    SUBCASE("dropped first") {
        const Gate gate(pool);
        failing();
    }
    SUBCASE("dropped afterwards") {
        future = failing();
    }
    SUBCASE("passed through steps") {
        future = failing().then(pool, [](int n) { return n; }).then(pool, [](int n) { return n; });
    }
    SUBCASE("returned by a step") {
        future = spawn(pool, failing);
    }
    SUBCASE("gathered") {
        future = when_all(failing(), spawn(pool, nothing)).then(pool, [](auto&&) { return 0; });
    }
    SUBCASE("timed") {
        future = timers.timeout(failing(), 1h);
    }
    SUBCASE("shared") {
        const auto shared = failing().share();
        shared.then(pool, [](int) {});
        future = shared.future();
        shared.wait();
    }
    pool.wait();
    CHECK(reports.take() == (future.valid() ? List{} : List{"step"}));
    if (future.valid()) {
        future = {};
        CHECK(reports.take() == List{"step"});
    }
    CHECK(pool.stats().failed == 1);
}

TEST_CASE("an exception that somebody reads is not reported") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const auto failing = [&] { return spawn(pool, throwing("read")); };
    CHECK_THROWS_AS(failing().get(), std::runtime_error);
    CHECK_THROWS_AS(when_all(failing()).get(), std::runtime_error);
    CHECK(failing().recover(pool, [](const std::exception_ptr&) { return 7; }).get() == 7);
    {
        const auto by_get = failing().share();
        by_get.then(pool, [](int) {});
        CHECK_THROWS_AS(by_get.get(), std::runtime_error);
        const auto by_one_reader = failing().share();
        by_one_reader.then(pool, [](int) {});
        CHECK_THROWS_AS(by_one_reader.future().get(), std::runtime_error);
    }
    pool.wait();
    CHECK(reports.take().empty());
    CHECK(pool.stats().failed == 0);
}

TEST_CASE("the exceptions that when_all and when_any have no room for are reported") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    CHECK_THROWS_WITH(when_all(spawn(pool, throwing("a")), spawn(pool, throwing("b"))).get(), "a");
    pool.wait();
    CHECK(reports.take() == List{"b"});
    Future<int> winner = spawn(pool, [] { return 1; });
    CHECK(when_any(futures_of(std::move(winner), spawn(pool, throwing("loser")))).get().value == 1);
    pool.wait();
    CHECK(reports.take() == List{"loser"});
}

TEST_CASE("a promise's exception is reported by the first pool that it passes through") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const auto fail = [](Promise<void>& promise) {
        promise.set_exception(std::make_exception_ptr(std::runtime_error("by hand")));
    };
    Promise<void> continued;
    continued.future().then(pool, nothing);
    fail(continued);
    CHECK(reports.take() == List{"by hand"});

    Promise<void> alone;
    static_cast<void>(alone.future());
    CHECK(contains(printed_by([&] { fail(alone); }), "\"by hand\""));
}

TEST_CASE("a cancel that the owner asked for is no error, and nor is a counted drop") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const threadpool::StopSource source;
    const threadpool::Executor request = pool.until(source.token());
    const auto obey = [&source] {
        source.request_stop();
        throw Cancelled();
    };
    SUBCASE("a task") {
        request.enqueue(obey);
    }
    SUBCASE("a step") {
        spawn(request, obey).then(pool, nothing);
    }
    SUBCASE("a group") {
        TaskGroup(request).run(obey);
    }
    SUBCASE("the pool's own token") {
        pool.enqueue([&pool, token = pool.stop_token()] {
            pool.finish();
            threadpool::parallel_for(pool.until(token), 0, 9, [](int) {});
        });
    }
    SUBCASE("a future") {
        const Gate gate(pool);
        spawn(pool, nothing).then(pool, nothing).cancel();
    }
    SUBCASE("clear") {
        const Gate gate(pool);
        TaskGroup group(pool);
        group.run(nothing);
        spawn(pool, nothing).then(pool, nothing);
        pool.clear();
    }
    pool.wait();
    CHECK(reports.take().empty());
    CHECK(pool.stats().failed == 0);
}

TEST_CASE("a Cancelled that the work's owner did not ask for is reported") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const threadpool::StopSource unused;
    const auto give_up = [] { throw Cancelled(); };
    pool.enqueue(give_up);
    pool.until(unused.token()).enqueue(give_up);
    spawn(pool, give_up);
    TaskGroup(pool).run(give_up);
    pool.wait();
    CHECK(reports.take() == List(4, "threadpool: cancelled"));
}

TEST_CASE("a function that fails after its future was cancelled is reported") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    Latch started;
    Latch cancelled;
    Future<void> future = spawn(pool, [&] {
        started.count_down();
        cancelled.wait();
        throw std::runtime_error("too late");
    });
    started.wait();
    future.cancel();
    cancelled.count_down();
    CHECK_THROWS_AS(future.get(), Cancelled);
    CHECK(reports.take() == List{"too late"});
}

TEST_CASE("a group reports the exceptions that no wait throws") {
    Reports reports;
    ThreadPool<> pool("W", reports.options(2));
    SUBCASE("nobody waits") {
        TaskGroup(pool).run(throwing("unseen"));
        CHECK(reports.take() == List{"unseen"});
        CHECK(pool.stats().failed == 1);
    }
    SUBCASE("two tasks throw") {
        TaskGroup group(pool);
        Latch started(2);
        group.run([&] {
            started.arrive_and_wait();
            throw std::runtime_error("first");
        });
        group.run([&] {
            started.arrive_and_wait();
            until([&group] { return group.cancelled(); });
            throw std::runtime_error("second");
        });
        CHECK_THROWS_WITH(group.wait(), "first");
        CHECK(reports.take() == List{"second"});
        CHECK(pool.stats().failed == 2);
    }
    SUBCASE("a task has destroyed the group") {
        auto group = std::make_unique<TaskGroup>(pool);
        pool.pause();
        group->run([&group] {
            group.reset();
            throw std::runtime_error("orphan");
        });
        pool.resume();
        pool.wait();
        CHECK(reports.take() == List{"orphan"});
    }
    SUBCASE("parallel_invoke") {
        CHECK_THROWS_WITH(threadpool::parallel_invoke(pool, throwing("a"), throwing("b")), "a");
        CHECK(reports.take() == List{"b"});
    }
}

TEST_CASE("a workload counts the unhandled errors of its own steps and groups") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const threadpool::Workload thrower(pool, {});
    const threadpool::Workload dropper(pool, {});
    Future<int> future = spawn(thrower, throwing("step"));
    future.wait();
    dropper.enqueue([&future] { future = {}; });
    TaskGroup(thrower).run(throwing("fork"));
    pool.wait();
    CHECK(thrower.stats().failed == 2);
    CHECK(dropper.stats().failed == 0);
}

TEST_CASE("a hook's exception takes the same path as a task's") {
    Reports reports;
    threadpool::Options options = reports.options();
    options.on_worker_start = throwing("start");
    options.on_worker_stop = throwing("stop");
    ThreadPool<> pool("W", options);
    pool.async(nothing).get();
    pool.pause();
    pool.enqueue(threadpool::or_else(nothing, throwing("dropped")));
    pool.clear();
    pool.shutdown(1h);
    CHECK(reports.take() == List{"start", "dropped", "stop"});
    CHECK(pool.stats().failed == 3);
}

TEST_CASE("a Thread's exception is reported if no join rethrows it") {
    const std::string line = line_for("thrower", "\"late\"");
    CHECK(printed_by([] { Thrower().run(); }) == line);
    CHECK(printed_by([] {
              Thrower joined;
              joined.run();
              CHECK_THROWS_WITH(joined.join(), "late");
          }).empty());

    Latch release;
    Latch ended;
    Thrower detached;
    detached.ended = &ended;
    detached.release = &release;
    const std::string printed = printed_by([&] {
        detached.run();
        detached.detach();
        release.count_down();
        ended.wait();
    });
    CHECK(printed == line);
}

TEST_CASE("a ManualPool rethrows an unhandled exception into the test") {
    threadpool::ManualPool pool;
    printed_by([&pool] {
        pool.enqueue(throwing("task"));
        CHECK_THROWS_WITH(pool.run_until_idle(), "task");
        spawn(pool, throwing("step"));
        CHECK_THROWS_WITH(pool.advance(1s), "step");
        TaskGroup(pool).run(throwing("fork"));
        CHECK_THROWS_WITH(pool.wait(), "fork");
    });
    CHECK(pool.run_until_idle() == 0);
}

TEST_CASE("an error that has passed through when_any or when_all is reported by its own pool") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const auto failed = [&pool] {
        Future<int> future = spawn(pool, throwing("lost"));
        pool.wait();
        return futures_of(std::move(future));
    };
    static_cast<void>(when_any(failed()));
    CHECK(reports.take() == List{"lost"});
    static_cast<void>(when_all(failed()));
    CHECK(reports.take() == List{"lost"});
}

TEST_CASE("a Task's unread error counts as a failure of its workload") {
    Reports reports;
    ThreadPool<> pool("W", reports.options());
    const threadpool::Workload tenant(pool);
    const auto fail = []() -> threadpool::Task<> {
        throwing("lost")();
        co_return;
    };
    static_cast<void>(spawn(tenant, fail()));
    pool.wait();
    CHECK(reports.take() == List{"lost"});
    CHECK(tenant.stats().failed == 1);
}

}  // namespace unhandled
