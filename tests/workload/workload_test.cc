// A workload's options, its limit, its bound and its counts.
#include <limits>

#include "support/blocked_thread.hh"
#include "support/workloads.hh"
#include "threadpool/blocking.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

using threadpool::Workload;

TEST_CASE("an impossible option of a workload is refused by name") {
    ThreadPool<> pool("W", 1);
    const Workload live(pool);
    const auto complaint = [&pool](const threadpool::WorkloadOptions& options) {
        return message_of<std::invalid_argument>([&] { Workload(pool, options); });
    };
    using Limits = std::numeric_limits<double>;
    for (const double weight : {0.0, -1.0, Limits::infinity(), Limits::quiet_NaN()}) {
        CHECK(contains(complaint({weight}), "weight"));
        CHECK(contains(message_of<std::invalid_argument>([&] { live.set_weight(weight); }),
                       "weight"));
    }
    CHECK(contains(complaint({1, 0}), "max_running"));
    CHECK(contains(message_of<std::invalid_argument>([&] { live.set_max_running(0); }),
                   "max_running"));
    CHECK(contains(complaint({1, 1, 0, -1ns}), "target_wait"));
    for (const double weight : {Limits::denorm_min(), 0.5, Limits::max()}) {
        const Workload extreme(pool, {weight, no_limit, SIZE_MAX, std::chrono::nanoseconds::max()});
        CHECK(extreme.async([] { return 7; }).get() == 7);
    }
}

TEST_CASE("a workload is an executor, which outlives its pool and whose tasks outlive it") {
    std::optional<ThreadPool<>> pool(std::in_place, "W", std::size_t{2});
    const Workload tenant(pool->executor().with(threadpool::Priority{3}), {1, 1});
    CHECK((tenant.executor() == tenant && tenant != pool->executor()));
    CHECK((tenant.priority().value == 3 && tenant.max_threads() == 1));
    CHECK(Workload(*pool).max_threads() == 2);
    std::atomic<int> runs{0};
    pool->pause();
    Workload(Workload(*pool), {}).enqueue([&runs] { ++runs; });
    tenant.enqueue([&runs] { ++runs; });
    pool->resume();
    pool->wait();
    CHECK(runs == 2);

    pool.reset();
    tenant.set_weight(2), tenant.set_max_running(2), tenant.set_max_queued(2);
    CHECK(!tenant.enqueue(nothing));
    CHECK((tenant.stats().completed == 1 && tenant.stats().rejected == 1));

    const Workload of_no_pool{threadpool::Executor()};
    of_no_pool.set_weight(2);
    CHECK((!of_no_pool.enqueue(nothing) && of_no_pool.stats().submitted == 0));
}

TEST_CASE("max_running keeps order, and can be raised and lowered on a live workload") {
    for (const bool is_nested : {false, true}) {
        ThreadPool<> pool("W{}", 4);
        const Workload tenant(is_nested ? Workload(pool).executor() : pool.executor(), {1, 1});
        Gate first(tenant);
        Latch both(3);
        Latch release;
        for (int i = 0; i < 2; ++i) tenant.enqueue([&] { both.count_down(), release.wait(); });
        CHECK((tenant.stats().running == 1 && tenant.stats().queued == 2));
        tenant.set_max_running(3);
        both.arrive_and_wait();

        std::vector<int> order;
        for (int i = 0; i < 300; ++i) tenant.enqueue([&order, i] { order.push_back(i); });
        tenant.set_max_running(1);
        release.count_down();
        until([&pool] { return pool.running_size() == 1; });
        pool.async(nothing).get();
        CHECK(tenant.stats().queued == 300);
        first.open();
        pool.wait();
        CHECK(order == numbers_below(300));
    }
}

TEST_CASE("no worker idles while a workload may run, however far ahead it is") {
    ThreadPool<> pool("W{}", 4);
    const Workload heavy(pool, {1000});
    const Workload light(pool, {0.001});
    for (int round = 0; round < 50; ++round) {
        Latch all(4);
        heavy.enqueue(nothing);
        for (int i = 0; i < 4; ++i)
            light.enqueue([&all] { all.arrive_and_wait(), let_pass(300us); });
        pool.wait();
    }
    CHECK(light.stats().completed == 200);
}

TEST_CASE("max_queued covers all that is inside a workload, and try_enqueue keeps its task") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool, {1, no_limit, 3});
    const Workload inner(tenant, {1, no_limit, 2});
    const threadpool::Executor strand = threadpool::strand(tenant);
    Gate gate(tenant);
    CHECK((inner.try_enqueue(nothing) && strand.try_enqueue(nothing)));
    CHECK(tenant.try_enqueue(std::function<void()>()));
    CHECK(tenant.try_enqueue(nothing));

    const auto runs = std::make_shared<int>();
    std::function<void()> task = task_holding(runs);
    for (const threadpool::Executor& where : {tenant.executor(), inner.executor(), strand}) {
        CHECK(!where.try_enqueue(std::move(task)));  // NOLINT(bugprone-use-after-move)
    }
    CHECK(!tenant.try_enqueue_until(std::chrono::steady_clock::now() + 1ms, nothing));
    CHECK(runs.use_count() == 2);
    CHECK((tenant.stats().rejected == 4 && inner.stats().rejected == 1));
    CHECK(pool.stats().rejected == 4);

    tenant.set_max_queued(0);
    CHECK((inner.try_enqueue(nothing) && !inner.try_enqueue(nothing)));
    gate.open();
    pool.wait();
    CHECK((tenant.stats().completed == 5 && inner.stats().completed == 2));
}

TEST_CASE("the pool's tasks, forks, continuations and timers go over a workload's bound") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const Workload tenant(pool, {1, no_limit, 1});
    CHECK(pool.async([&tenant] {
                  return tenant.enqueue(nothing) && tenant.enqueue(nothing) &&
                         !tenant.try_enqueue(nothing);
              })
              .get());
    pool.wait();
    Gate gate(pool);
    tenant.enqueue(nothing);
    threadpool::TaskGroup group(tenant);
    group.run(nothing);
    threadpool::Promise<void> source;
    auto step = source.future().then(tenant, nothing);
    source.set_value();
    timers.after(tenant, 0s, nothing);
    until([&tenant] { return tenant.stats().queued == 4; });
    gate.open();
    group.wait();
    pool.wait();
    CHECK((tenant.try_enqueue(nothing) && tenant.stats().rejected == 1));
}

#ifdef __linux__
TEST_CASE("producers get room in a full workload in the order that they came") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool, {1, no_limit, 1});
    Gate gate(pool);
    tenant.enqueue(nothing);
    std::vector<int> order;
    std::vector<std::thread> producers(5);
    for (int i = 0; i < 5; ++i) {
        producers[static_cast<std::size_t>(i)] =
            blocked_thread([&, i] { tenant.enqueue([&order, i] { order.push_back(i); }); });
    }
    for (std::size_t i = 0; i < 5; ++i) {
        tenant.set_max_queued(2 + i);
        producers[i].join();
        CHECK((tenant.stats().queued == 2 + i && !tenant.try_enqueue(nothing)));
    }
    gate.open();
    pool.wait();
    CHECK(order == numbers_below(5));
}

TEST_CASE("a producer that waits for a workload's room is refused when the pool stops") {
    for (const auto stop : {&ThreadPool<>::end, &ThreadPool<>::finish}) {
        ThreadPool<> pool("W", 1);
        const Workload tenant(pool, {1, no_limit, 1});
        const Gate gate(pool);
        tenant.enqueue(nothing);
        std::thread producer = blocked_thread([&tenant] { CHECK(!tenant.enqueue(nothing)); });
        (pool.*stop)();
        producer.join();
        CHECK(tenant.stats().rejected == 1);
    }
}
#endif

TEST_CASE("a workload's counts are exact as soon as a wait for its tasks returns") {
    ThreadPool<> pool("W{}", 2);
    const Workload tenant(pool);
    const Workload inner(tenant, {});
    for (std::uint64_t round = 1; round <= 1000; ++round) {
        threadpool::TaskGroup group(inner);
        group.run(nothing);
        group.wait();
        REQUIRE(inner.stats().completed == round);
        tenant.enqueue(nothing);
        pool.wait();
        const threadpool::Stats stats = tenant.stats();
        REQUIRE((stats.submitted == 2 * round && stats.completed == 2 * round));
        REQUIRE(stats.running + stats.queued == 0);
    }
    CHECK(tenant.stats().queue_wait.count() != 0);
}

TEST_CASE("a workload counts its own failures and drops, and goes into Prometheus text") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool);
    tenant.enqueue([] { throw Boom(); });
    pool.enqueue([] { throw Boom(); });
    pool.wait();
    {
        const Gate gate(pool);
        const threadpool::StopSource stop;
        tenant.until(stop.token()).enqueue(nothing);
        threadpool::spawn(tenant, nothing).cancel();
        threadpool::strand(tenant).enqueue(nothing);
        stop.request_stop();
        CHECK(tenant.stats().discarded == 2);
        pool.clear();
    }
    pool.wait();
    const std::string text = threadpool::prometheus_text({{"shop", tenant.stats()}});
    for (const char* line :
         {"submitted_total{pool=\"shop\"} 4\n", "failed_total{pool=\"shop\"} 1\n",
          "discarded_total{pool=\"shop\"} 3\n", "shed_total{pool=\"shop\"} 0\n",
          "queued{pool=\"shop\"} 0\n", "busy_time_seconds_total{pool=\"shop\"} "}) {
        CHECK(contains(text, line));
    }
    CHECK(pool.stats().busy_time.count() > 0);
}

TEST_CASE("time in a wait is not charged, and a task that runs inside another is charged once") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool);
    const Workload other(pool);
    const auto compute = [] { compute_for(5ms); };
    const auto blocks = [] {
        const threadpool::Blocking blocking;
        let_pass(5ms);
    };
    std::vector<std::function<void()>> waits{
        blocks, [&] { threadpool::spawn(pool, compute).get(); },
        [&] { threadpool::spawn(threadpool::strand(pool), compute).get(); },
        [&] { threadpool::spawn(other, compute).get(); }};
#ifdef __linux__
    waits.emplace_back([] {
        threadpool::Promise<void> promise;
        threadpool::Future<void> future = promise.future();
        const std::atomic<pid_t> waiter{gettid()};
        std::thread setter([&] { until_sleeping(waiter), let_pass(5ms), promise.set_value(); });
        future.get();
        setter.join();
    });
#endif
    const auto uncharged_time_of = [&](const std::function<void()>& task) {
        const threadpool::Stats before = tenant.stats();
        const auto start = std::chrono::steady_clock::now();
        tenant.enqueue(task);
        pool.wait();
        const auto total = std::chrono::steady_clock::now() - start;
        return total - tenant.stats().since(before).busy_time;
    };
    for (const auto& wait : waits) CHECK(uncharged_time_of(wait) >= 4ms);
    CHECK(other.stats().busy_time >= 5ms);

    const threadpool::Stats before = tenant.stats();
    CHECK(uncharged_time_of([&] { threadpool::spawn(tenant, compute).get(), compute(); }) >= 0ms);
    CHECK(tenant.stats().since(before).busy_time >= 10ms);
}

TEST_CASE("a Blocking scope in a workload's task still gives the pool a spare") {
    ThreadPool<> pool("W{}", elastic(1));
    const Workload tenant(pool);
    Latch replied;
    tenant.enqueue([&] {
        threadpool::parallel_invoke(tenant, [&] {
            tenant.enqueue([&replied] { replied.count_down(); });
            const threadpool::Blocking blocking;
            replied.wait();
        });
    });
    pool.wait();
    CHECK(tenant.stats().completed == 2);
}

TEST_CASE("an outsider runs its own loop on a paused pool, though its workload is ahead") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool);
    const Workload other(pool);
    pool.pause();
    for (int i = 0; i < 3; ++i) other.enqueue(nothing);
    std::atomic<int> runs{0};
    threadpool::parallel_for(tenant, 0, 10, [&runs](int /*index*/) { ++runs, compute_for(300us); });
    CHECK(runs == 10);
}

TEST_CASE("a workload's tasks keep their labels") {
    ThreadPool<> pool("W", 1);
    const threadpool::Inspector inspector(pool);
    const threadpool::Label label("request");
    Workload(pool).enqueue(nothing);
    pool.wait();
    CHECK(inspector.by_label().at("request").completed == 1);
}

TEST_CASE("after a Blocking scope, a workload's task keeps its charge and gives its spare up") {
    ThreadPool<> pool("W", elastic(1));
    const Workload tenant(pool);
    tenant.enqueue([&pool] {
        compute_for(5ms);
        { const threadpool::Blocking scope; }
        pool.enqueue(nothing);
    });
    pool.wait();
    CHECK(tenant.stats().busy_time >= 5ms);
    CHECK(pool.threadpool_workers() == 1);
}
