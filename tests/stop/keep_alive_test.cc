// keep_alive(), and what becomes of timers when their pool stops.
#include "support/blocked_thread.hh"
#include "support/futures.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"

using threadpool::Executor;
using threadpool::Future;
using threadpool::keep_alive;

TEST_CASE("end waits while a copy lives, and all that it submits is accepted") {
    for (const bool is_fixed : {true, false}) {
        ThreadPool<> pool = is_fixed ? ThreadPool<>("K{}", 2) : ThreadPool<>("K{}", elastic(2, 1));
        std::optional<Executor> kept = threadpool::limit(keep_alive(pool), 2);
        pool.wait();
        pool.end();
        CHECK((!pool.join(1ms) && !pool.enqueue(nothing) && kept->accepting()));
        CHECK(!keep_alive(pool).enqueue(nothing));
        std::atomic<int> runs{0};
        const auto count = [&runs] { ++runs; };
        CHECK(kept->try_enqueue(count));
        CHECK(kept->until(threadpool::StopSource().token()).enqueue(count));
        threadpool::spawn(*kept, count).then(*kept, count).get();
        {
            threadpool::TaskGroup group(*kept);
            group.run(count);
            group.wait();
        }
        threadpool::parallel_for(*kept, 0, 5, [&count](int /*index*/) { count(); });
        kept.reset();
        CHECK((pool.join() && runs == 10 && !pool.finished()));
    }
}

#ifdef __linux__
TEST_CASE("a producer that keeps the pool alive goes on waiting for room after end") {
    ThreadPool<> pool("K{}", elastic(1, 1));
    Gate gate(pool);
    pool.enqueue(nothing);
    bool is_accepted = false;
    std::thread producer = blocked_thread(
        [&is_accepted, kept = keep_alive(pool)] { is_accepted = kept.enqueue(nothing); });
    pool.end();
    gate.open();
    producer.join();
    CHECK(is_accepted);
}
#endif

TEST_CASE("finish and the destructor do not wait for a copy") {
    std::optional<ThreadPool<>> pool(std::in_place, "K{}", 1);
    const Executor kept = keep_alive(*pool);
    CHECK(pool->shutdown(1ms) == 0);
    CHECK((pool->finished() && !kept.enqueue(nothing)));
    pool.reset();
    CHECK(!kept.accepting());
}

TEST_CASE("sleeps, timers and continuations drain, and then let go of their copies") {
    ThreadPool<> pool("K{}", 1);
    threadpool::Timers timers;
    threadpool::Promise<void> event;
    std::atomic<int> runs{0};
    const auto count = [&runs] { ++runs; };
    std::vector<Future<void>> requests;
    pool.pause();
    const Future<void> waiting = event.future().then(keep_alive(pool), count);
    const threadpool::Timer timer =
        timers.after(keep_alive(pool), 20ms, [&event] { event.set_value(); });
    requests.reserve(50);
    for (int i = 0; i < 50; ++i)
        requests.push_back(timers.sleep(keep_alive(pool), 20ms).then(pool, count));
    CHECK((pool.shutdown(1h) == 0 && runs == 51 && !pool.finished()));
}

TEST_CASE("shutdown counts the sleeps and timers that it drops") {
    for (const bool is_kept : {false, true}) {
        ThreadPool<> pool("K{}", 1);
        threadpool::Timers timers;
        const Executor where = is_kept ? keep_alive(pool) : pool.executor();
        std::vector<Future<void>> requests(50);
        for (Future<void>& request : requests)
            request = timers.sleep(where, 1h).then(pool, nothing);
        timers.every(where, 1h, nothing);
        CHECK(pool.shutdown(is_kept ? 1ms : 1h) == 51);
        for (Future<void>& request : requests) CHECK(has_failed_with<std::future_error>(request));
        CHECK(is_balanced(pool.stats()));
    }
}

TEST_CASE("timers end with their pool's destructor") {
    threadpool::Timers timers;
    const auto capture = std::make_shared<int>();
    std::optional<ThreadPool<>> pool(std::in_place, "K{}", 1);
    Future<void> sleep = timers.sleep(*pool, 1h);
    const threadpool::Timer timer = timers.every(*pool, 1h, task_holding(capture));
    pool->clear();
    CHECK((capture.use_count() == 2 && !sleep.ready()));
    pool.reset();
    CHECK(
        (has_failed_with<std::future_error>(sleep) && capture.use_count() == 1 && !timer.cancel()));
}

TEST_CASE("after end or finish a wait for a sleep ends by itself, with no worker free") {
    for (const bool finishes : {false, true}) {
        ThreadPool<> pool("K{}", 1);
        threadpool::Timers timers;
        const Gate gate(pool);
        Future<void> sleep = timers.sleep(pool, 1h);
        const auto caller = std::this_thread::get_id();
        Latch destroyed;
        timers.after(pool, 1h, [last = on_destruction([&] {
                                    CHECK(std::this_thread::get_id() != caller);
                                    destroyed.count_down();
                                })] {});
        finishes ? pool.finish() : pool.end();
        CHECK_THROWS_AS(sleep.get(), std::future_error);
        destroyed.wait();
    }
}

TEST_CASE("a dropped timer's destructor may wait for another sleep, or destroy the pool") {
    threadpool::Timers timers;
    auto pool = std::make_unique<ThreadPool<>>("K{}", 1);
    Future<void> sleep;
    Latch finish_returned;
    Latch destroyed;
    timers.after(*pool, 1h, [last = on_destruction([&] {
                                 finish_returned.wait();
                                 sleep.wait();
                                 pool.reset();
                                 destroyed.count_down();
                             })] {});
    sleep = timers.sleep(*pool, 1h);
    pool->finish();
    finish_returned.count_down();
    destroyed.wait();
    CHECK(has_failed_with<std::future_error>(sleep));
}

#ifdef __linux__
TEST_CASE("when end() refuses a batch that waits for room, a holder behind it gets in") {
    ThreadPool<> pool("W", elastic(1, 2));
    const threadpool::Executor holder = keep_alive(pool);
    const Gate gate(pool);
    pool.enqueue(nothing);
    std::array<void (*)(), 2> batch{nothing, nothing};
    std::thread first = blocked_thread([&] { CHECK(!pool.enqueue_bulk(batch.begin(), 2)); });
    std::thread second = blocked_thread([&] { CHECK(holder.enqueue(nothing)); });
    pool.end();
    first.join(), second.join();
}
#endif

TEST_CASE("what follows work that kept its pool alive still runs if that work fails") {
    for (const int way : {0, 1, 2, 3}) {
        ThreadPool<> pool("K{}", elastic(1));
        threadpool::Timers timers;
        threadpool::Promise<void> promise;
        const threadpool::StopSource stop;
        Future<void> work = way == 3 ? promise.future().then(keep_alive(pool), nothing)
                                     : timers.sleep(keep_alive(pool).until(stop.token()), 1h);
        bool has_recovered = false;
        const auto recover = [&has_recovered](const std::exception_ptr& /*error*/) {
            has_recovered = true;
        };

        // A manual clock makes the timeout come after end().
        threadpool::ManualPool manual;
        threadpool::Timers manual_timers(manual);
        if (way < 2) work = manual_timers.timeout(std::move(work), 300ms);
        if (way == 1) work = work.then(pool, nothing);
        work = work.recover(pool, recover);
        pool.end();
        manual.advance(1s);
        stop.request_stop();
        if (way == 3) promise.set_exception(std::make_exception_ptr(Boom()));
        CHECK(pool.join());
        CHECK(has_recovered);
    }
}

// Assigning to an Asio strand uses its service just after it lets go of the pool.
TEST_CASE("another library's state outlasts its pool, until that thread lets go of the next") {
    using threadpool::detail::Service;
    struct Holder final : Service {
        void shut_down() noexcept override {}

        std::shared_ptr<int> held = std::make_shared<int>();
    };
    const auto use_a_pool = [] {
        static const char key = 0;
        ThreadPool<> pool("W", 0);
        const threadpool::Executor& handle = pool;
        const auto make = []() -> std::unique_ptr<Service> { return std::make_unique<Holder>(); };
        Service* const service = threadpool::detail::service_of(scheduler_of(handle), &key, make);
        return std::weak_ptr<int>(static_cast<Holder*>(service)->held);
    };
    const std::weak_ptr<int> first = use_a_pool();
    CHECK(!first.expired());
    use_a_pool();
    CHECK(first.expired());
}
