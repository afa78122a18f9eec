// What a workload with a target_wait sheds, and what it never does.
#include "support/workloads.hh"
#include "threadpool/limit.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload/account.hh"

namespace {

using threadpool::Overloaded;
using threadpool::Workload;

constexpr std::chrono::microseconds target{100};
constexpr threadpool::WorkloadOptions shedding{1, no_limit, 0, target};

// After it, the tasks that were queued before have stood for long enough to be shed.
void overload() {
    let_pass(22 * target);
}

}  // namespace

TEST_CASE("a line must stand for twenty targets, and then only tasks that are late are shed") {
    threadpool::detail::Shedder shedder(5ms);
    const auto is_shed = [&shedder](int arrival, int now) {
        const std::chrono::steady_clock::time_point zero;
        return shedder.on_start(zero + arrival * 1ms, zero + now * 1ms);
    };
    CHECK((!is_shed(0, 5) && !shedder.is_standing()));
    CHECK((!is_shed(1, 50) && shedder.is_standing()));
    CHECK(!is_shed(2, 105));
    CHECK(is_shed(3, 106));
    CHECK(!is_shed(97, 107));
    CHECK(is_shed(97, 108));

    // The line has not stood between 108 and 115, so this is a new burst.
    CHECK(!is_shed(110, 214));
    CHECK(is_shed(110, 215));
    CHECK((!is_shed(215, 216) && !is_shed(215, 300)));
}

TEST_CASE("every shed task is counted, and its owner can tell") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool, shedding);
    const Workload inner(tenant, {});
    const threadpool::StopSource stop;
    Gate gate(pool);
    int refusals = 0;
    std::vector<threadpool::Future<void>> futures;
    std::vector<std::future<void>> std_futures;
    for (const threadpool::Executor& where :
         {tenant.executor(), inner.executor(), threadpool::strand(tenant),
          tenant.until(stop.token())}) {
        futures.push_back(threadpool::spawn(where, [] { FAIL("it was to be shed"); }));
        std_futures.push_back(where.async(nothing));
        static_cast<void>(
            where.try_enqueue(threadpool::or_else(nothing, [&refusals] { ++refusals; })));
    }
    auto recovered = threadpool::spawn(tenant, [] { return 200; }).recover(tenant, [](const auto&) {
        return 503;
    });
    overload();
    gate.open();
    pool.wait();
    for (auto& future : futures) CHECK(has_failed_with<Overloaded>(future));
    for (auto& future : std_futures) CHECK_THROWS_AS(future.get(), Overloaded);
    CHECK((refusals == 4 && recovered.get() == 503));
    for (const threadpool::Stats& stats : {tenant.stats(), pool.stats()}) {
        CHECK((stats.shed == 13 && stats.discarded == 13 && is_balanced(stats)));
    }
    CHECK(inner.stats().shed == 3);
}

TEST_CASE("forks, continuations, timers and a workload's own tasks are never shed") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const Workload tenant(pool, {1, no_limit, 0, target});
    const threadpool::Executor strand = threadpool::strand(tenant);
    std::atomic<int> runs{0};
    const auto count = [&runs] { ++runs; };
    Latch submitted;
    Latch release;
    threadpool::TaskGroup group(tenant);
    group.run([&] {
        tenant.enqueue(count);
        static_cast<void>(strand.async(count));
        threadpool::spawn(Workload(tenant, {}), count);
        submitted.count_down();
        release.wait();
    });
    submitted.wait();
    tenant.enqueue(count);
    group.run(count);
    threadpool::Promise<void> source;
    source.future().then(tenant, count);
    source.set_value();
    timers.after(tenant, 0s, count);
    until([&tenant] { return tenant.stats().queued == 7; });
    overload();
    release.count_down();
    pool.wait();
    CHECK((runs == 6 && tenant.stats().shed == 1));
}

TEST_CASE("what another workload submits is new work, though not to the one that both are in") {
    ThreadPool<> pool("W", 1);
    const Workload both(pool, shedding);
    const Workload caller(both, {});
    const Workload strict(both, shedding);
    const Workload lax(both, {});
    threadpool::TaskGroup group(caller);
    group.run([&] { strict.enqueue(nothing), lax.enqueue(nothing), overload(); });
    pool.wait();
    CHECK((strict.stats().shed == 1 && lax.stats().completed == 1));
}

TEST_CASE("with no target, or a burst that is short beside it, nothing is shed") {
    ThreadPool<> pool("W", 1);
    for (const std::chrono::nanoseconds long_target : {0min, 1min}) {
        const Workload tenant(pool, {1, no_limit, 0, long_target});
        Gate gate(pool);
        for (int i = 0; i < 100; ++i) tenant.enqueue(nothing);
        overload();
        gate.open();
        pool.wait();
        CHECK(tenant.stats().completed == 100);
    }
}

TEST_CASE("while a line stands, work that is under way goes first, but an endless chain does not") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool, shedding);
    std::string order;
    bool is_over = false;
    const std::function<void()> chain = [&] {
        order += 'c';
        if (!is_over) tenant.enqueue(chain);
    };
    Gate gate(pool);
    tenant.enqueue(nothing);
    threadpool::TaskGroup group(tenant);
    group.run([&] {
        for (const char step : {'1', '2'}) tenant.enqueue([&order, step] { order += step; });
        tenant.enqueue(chain);
    });
    tenant.enqueue(threadpool::or_else(nothing, [&] { order += 'n', is_over = true; }));
    overload();
    gate.open();
    pool.wait();
    CHECK((order.substr(0, 4) == "12cc" && contains(order, "cnc")));
}

TEST_CASE("a task that starts in time ends a standing queue") {
    using Time = std::chrono::steady_clock::time_point;
    threadpool::detail::Shedder shedder(1ms);
    Time now;
    const auto start_after = [&](std::chrono::milliseconds wait) {
        now += 1ms;
        return shedder.on_start(now - wait, now);
    };
    for (int i = 0; i < 100; ++i) start_after(5ms);
    CHECK(start_after(5ms));
    CHECK(!start_after(0ms));
    CHECK(!start_after(5ms));
}
