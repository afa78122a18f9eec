// What an inspector says of waits, of deadlocks and of each label's time.
#if __has_include(<dlfcn.h>)
#include <dlfcn.h>
#endif

#include "support/futures.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/workload.hh"

namespace {

using threadpool::Executor;
using threadpool::Future;
using threadpool::Inspector;
using threadpool::Label;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::strand;
using threadpool::TaskInfo;

template <typename Action>
auto labelled(const char* name, Action action) {
    const Label label(name);
    return action();
}

// It returns once a task with that label is waiting.
TaskInfo waiter(const Inspector& inspector, const std::string& label) {
    for (;; std::this_thread::yield()) {
        for (const TaskInfo& task : inspector.tasks()) {
            if (task.label == label && !task.waits_for.empty()) return task;
        }
    }
}

// The report's lines on a deadlock.
std::string deadlock_in(const std::string& report) {
    const std::size_t start = report.find("deadlock");
    return start == std::string::npos ? "" : report.substr(start, report.find("Running,") - start);
}

std::string deadlock_in(const Inspector& inspector) {
    return deadlock_in(inspector.report());
}

// "one" and "other" start on their executors, and then each calls `wait` for the other's. Once they
// are found, `release` gets that report and must end the deadlock. The next report could miss it,
// since a waiter wakes to look at the task that the other has just queued.
template <typename Wait, typename Release>
void check_crossed(const Inspector& inspector, std::array<Executor, 2> places, Wait wait,
                   Release release) {
    Latch started(2);
    Latch ended(2);
    for (const std::size_t i : {0U, 1U}) {
        const Label label(i == 0 ? "one" : "other");
        places[i].enqueue([&, i, last = on_destruction([&ended] { ended.count_down(); })] {
            started.arrive_and_wait();
            wait(places[1 - i]);
        });
    }
    std::string report;
    until([&] { return !deadlock_in(report = inspector.report()).empty(); });
    CHECK(contains(deadlock_in(report), "\"one\""));
    release(report);
    ended.wait();
}

void get_future(const Executor& where) {
    spawn(where, nothing).get();
}

void wait_for_group(const Executor& where) {
    threadpool::TaskGroup group(where);
    group.run(nothing);
    group.wait();
}

threadpool::Task<> await_later(Future<void>* future, Future<void> start) {
    co_await std::move(start);
    co_await std::move(*future);
}

void use_cpu(std::chrono::milliseconds length) {
    const std::clock_t end =
        std::clock() + static_cast<std::clock_t>(length.count()) * (CLOCKS_PER_SEC / 1000);
    while (std::clock() < end) {
    }
}

}  // namespace

TEST_CASE("waits_for says what each kind of wait is for, and none of them is a deadlock") {
    ThreadPool<> pool("W{}", elastic(1));
    ThreadPool<> paused("P{}", elastic(1, 1));
    const Inspector inspector(pool);
    threadpool::Timers timers;
    BlockingConcurrentQueue<int> queue;
    Promise<void> promise;
    paused.pause();
    paused.enqueue(nothing);
    const auto start = [&](const char* label, auto task) {
        labelled(label, [&] { return pool.enqueue(task); });
        return waiter(inspector, label).waits_for;
    };
    const auto shared = promise.future().share();
    CHECK(start("promise", [shared] { shared.wait(); }) == "a promise");
    CHECK(start("timed", [shared] { static_cast<void>(shared.wait_for(1h)); }) ==
          "a promise, with a time limit");
    CHECK(start("any", [&] {
              when_any(futures_of(shared.future(), timers.sleep(pool, 1h))).get();
          }) == "a sleep or a promise");
    CHECK(start("queue", [&queue, item = 0]() mutable { queue.wait_dequeue(item); }) ==
          "an item in a queue");
    CHECK(start("room", [&paused] { paused.enqueue(nothing); }) == "room in a pool's queue");
    CHECK(start("pool", [&paused] { paused.wait(); }) == "a pool to run out of tasks");

    const std::string of_parent = start("parent", [&] {
        threadpool::TaskGroup group(pool);
        const Label label("child");
        group.run([shared] { shared.wait(); });
        group.wait();
    });
    CHECK(of_parent ==
          "task " + std::to_string(waiter(inspector, "child").id) + ", which it is running");
    CHECK(contains(inspector.report(), ", waiting for an item in a queue\n"));
    CHECK(deadlock_in(inspector).empty());
    promise.set_value();
    queue.enqueue(1);
    paused.resume();
    pool.wait();
}

TEST_CASE("strands that wait for each other are a deadlock, by futures or by groups") {
    for (const auto wait : {get_future, wait_for_group}) {
        ThreadPool<> pool("W{}", elastic(2));
        const Inspector inspector(pool);
        check_crossed(inspector, {strand(pool), strand(pool)}, wait, [&](const auto& report) {
            CHECK(contains(deadlock_in(report), "\"other\""));
            CHECK(contains(deadlock_in(report),
                           wait == get_future ? "its turn in a strand" : "the tasks of a group"));
            CHECK(contains(report, "Held back by:\n  a strand: 1 running, 1 in line, first task"));
            pool.end();
            until([&inspector] { return !deadlock_in(inspector).empty(); });
            pool.finish();
        });
    }
}

TEST_CASE("fixed pools that wait for each other are a deadlock, for a future, room or idleness") {
    for (const int kind : {0, 1, 2}) {
        std::array<ThreadPool<>, 2> pools{{{"A{}", 1}, {"B{}", 1}}};
        const Inspector inspector(pools[0]);
        const auto wait = [&](const Executor& where) {
            ThreadPool<>& other = pools[where == pools[0].executor() ? 0 : 1];
            if (kind == 0) return get_future(where);
            if (kind == 1)
                return other.set_max_queued(1), where.enqueue(nothing),
                       void(where.enqueue(nothing));
            &other == pools.data() ? get_future(where) : other.wait();
        };
        check_crossed(inspector, {pools[0], pools[1]}, wait,
                      [&pools](const auto& /*report*/) { pools[0].set_max_threads(2); });
    }
}

TEST_CASE("a cycle with a way out is no deadlock") {
    ThreadPool<> pool("W{}", elastic(2));
    const Inspector inspector(pool);
    threadpool::Timers timers;
    const threadpool::StopSource stop;
    const std::array strands{strand(pool), strand(pool)};
    std::function<void()> wait_with_way_out;
    Promise<void> way_out;
    SUBCASE("a token") {
        wait_with_way_out = [&] { get_future(strands[0].until(stop.token())); };
    }
    SUBCASE("a timeout") {
        wait_with_way_out = [&] { timers.timeout(spawn(strands[0], nothing), 1h).get(); };
    }
    SUBCASE("another future") {
        wait_with_way_out = [&] {
            when_any(futures_of(spawn(strands[0], nothing), way_out.future())).get();
        };
    }
    Latch started(2);
    labelled("one", [&] {
        return strands[0].enqueue([&] { started.arrive_and_wait(), get_future(strands[1]); });
    });
    labelled("other", [&] {
        return strands[1].enqueue([&] { started.arrive_and_wait(), wait_with_way_out(); });
    });
    waiter(inspector, "one");
    const bool has_token =
        waiter(inspector, "other").waits_for.find_first_of(",p") == std::string::npos;
    std::string report;
    until([&] { return contains(report = inspector.report(), "Until a token") || !has_token; });
    CHECK(deadlock_in(report).empty());
    CHECK(contains(report, "Until a token stops") == has_token);
    pool.finish();
    way_out.set_value();
    CHECK(pool.join());
}

TEST_CASE("suspended Tasks are listed, and those that await each other are a deadlock") {
    threadpool::ManualPool pool;
    const Inspector inspector(pool);
    Promise<void> go;
    const auto start = go.future().share();
    std::array<Future<void>, 3> futures;
    futures[0] =
        labelled("one", [&] { return spawn(pool, await_later(&futures[1], start.future())); });
    const auto one = futures[0].share();
    futures[0] = one.future();
    futures[2] = one.future();
    futures[1] =
        labelled("other", [&] { return spawn(pool, await_later(futures.data(), start.future())); });
    labelled("behind", [&] { return spawn(pool, await_later(&futures[2], start.future())); });
    pool.advance(1s);
    const TaskInfo first = waiter(inspector, "one");
    CHECK((first.suspended && !first.running && first.suspended_for == 1s));
    CHECK((first.waits_for == "a promise" && deadlock_in(inspector).empty()));

    go.set_value();
    pool.run_until_idle();
    CHECK(waiter(inspector, "one").waits_for ==
          "task " + std::to_string(waiter(inspector, "other").id));
    const std::string found = deadlock_in(inspector);
    CHECK(
        (contains(found, "\"one\"") && contains(found, "\"other\"") && !contains(found, "behind")));
    CHECK(contains(inspector.report(), "Suspended, of those watched: 3\n"));
    CHECK(contains(inspector.report(), "Queued, of those watched: 0\n"));
    pool.finish();
    CHECK((pool.join() && inspector.tasks().empty()));
}

TEST_CASE("a report names the workload and the budget that hold tasks back") {
    threadpool::SharedThreads shared(1);
    threadpool::Options options = elastic(2);
    options.threads_from = &shared;
    ThreadPool<> pool("W{}", options);
    const Inspector inspector(pool);
    const threadpool::Workload tenant(pool, {2.5, 1});
    Executor where = tenant;
    Gate gate(where);
    labelled("held", [&tenant] { return tenant.enqueue(nothing); });
    pool.enqueue(nothing);
    const std::string report = inspector.report();
    CHECK(contains(report, "the budget of 1 shared threads: 1 more wanted\n"));
    CHECK(contains(report, "a workload of weight 2.5 and max_running 1: 1 running, 1 in line"));
    CHECK(contains(report.substr(report.find(", first task ")), "\"held\""));
}

TEST_CASE("run_time has a label's own time, without its waits or the tasks that ran in them") {
    threadpool::ManualPool pool;
    threadpool::Timers timers(pool);
    const Inspector inspector(pool);
    const auto take = [&pool](std::chrono::seconds length) {
        return [&pool, length] { pool.advance(length); };
    };
    Promise<void> wake;
    const auto sleeper = [&](Future<void> woken) -> threadpool::Task<> {
        co_await std::move(woken);
        take(1000s)();
    };
    labelled("woken", [&] { return spawn(pool, sleeper(wake.future())); });
    labelled("parent", [&] {
        return pool.enqueue([&] {
            take(1s)();
            threadpool::TaskGroup group(pool);
            const Label label("child");
            group.run(take(10s));
            group.wait();
            spawn(pool, take(100s)).get();
            timers.sleep(pool, 1h).get();
            wake.set_value();
        });
    });
    pool.wait();
    auto labels = inspector.by_label();
    CHECK(labels["parent"].run_time.sum.count() == doctest::Approx(1));
    CHECK(labels["child"].run_time.sum.count() == doctest::Approx(110));
    CHECK(labels["woken"].run_time.sum.count() == doctest::Approx(1000));
    CHECK(labels["parent"].cpu_time.count() == 0);
    CHECK(!contains(threadpool::prometheus_text(labels), "cpu_time"));
}

TEST_CASE("cpu_time goes to the label that used it, and only if it is asked for") {
    ThreadPool<> pool("W{}", 1);
    const Inspector inspector(pool, {false, 0, true});
    const Inspector plain(pool);
    labelled("parent", [&] {
        return pool.enqueue([&] {
            std::this_thread::sleep_for(100ms);
            const Label label("child");
            threadpool::spawn(pool, [] { use_cpu(100ms); }).get();
        });
    });
    pool.wait();
    auto labels = inspector.by_label();
    CHECK(labels["child"].cpu_time.sum > 2 * labels["parent"].cpu_time.sum);
    CHECK((labels["parent"].run_time.sum >= 100ms && labels["parent"].cpu_time.count() == 1));
    CHECK(contains(threadpool::prometheus_text(labels), "threadpool_task_cpu_time_seconds_sum"));
    CHECK(plain.by_label()["child"].cpu_time.count() == 0);
}

TEST_CASE("an inspector has cpu_time by itself, and after a plain one has gone") {
    ThreadPool<> pool("W{}", 1);
    const Inspector inspector(pool, {false, 0, true});
    for (int round = 0; round < 2; ++round) {
        const auto before = inspector.by_label()[""].cpu_time.sum;
        pool.enqueue([] { use_cpu(40ms); });
        pool.wait();
        CHECK(inspector.by_label()[""].cpu_time.sum > before);
        const Inspector plain(pool);
    }
}

TEST_CASE("on a manual pool, a task's own age follows that pool's clock") {
    threadpool::ManualPool pool;
    const Inspector inspector(pool);
    const auto age = [&pool] { return pool.advance(1h), threadpool::current_task()->running_for; };
    CHECK(spawn(pool, age).get() == 1h);
}

TEST_CASE("a task's cpu_time leaves out that of the tasks before it") {
    ThreadPool<> pool("W{}", 1);
    const Inspector inspector(pool, {false, 0, true});
    labelled("long", [&] { return pool.enqueue([] { use_cpu(100ms); }); });
    labelled("short", [&] { return pool.enqueue(nothing); });
    pool.wait();
    auto labels = inspector.by_label();
    CHECK(labels["long"].cpu_time.sum > 2 * labels["short"].cpu_time.sum);
}

TEST_CASE("a suspended Task has the stack that submitted it") {
    ThreadPool<> pool("W{}", 1);
    const Inspector inspector(pool, {true});
    threadpool::Promise<void> event;
    const auto await = [](threadpool::Future<void> future) -> threadpool::Task<> {
        co_await future;
    };
    auto done = spawn(pool, await(event.future()));
    until([&] {
        const std::vector<threadpool::TaskInfo> tasks = inspector.tasks();
        return tasks.size() == 1 && tasks[0].suspended;
    });
    CHECK(!inspector.tasks()[0].submitted_from.empty());
    event.set_value();
    done.get();
}

#if defined(__GLIBC__)
TEST_CASE("a stack has a line for each call, with its file and its offset there") {
    threadpool::TaskInfo task;
    task.submitted_from = {{reinterpret_cast<const char*>(dlsym(RTLD_DEFAULT, "qsort")) + 1}};
    const std::string text = to_string(task);
    CHECK(contains(text, "qsort"));
    CHECK(contains(text, "+0x"));
}
#endif

TEST_CASE("waits_for tells a queued task from a running one, where neither is watched") {
    ThreadPool<> pool("W{}", 1);
    ThreadPool<> other("O{}", 1);
    const Inspector inspector(pool);
    Latch release;
    other.pause();
    Future<void> future = spawn(other, [&release] { release.wait(); });
    pool.enqueue([&future] { future.get(); });
    until([&] { return contains(inspector.report(), "a queued task"); });
    other.resume();
    until([&] { return contains(inspector.report(), "a running task"); });
    CHECK(!contains(inspector.report(), "a queued task"));
    release.count_down();
    pool.wait();
}
