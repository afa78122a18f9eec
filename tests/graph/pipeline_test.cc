#include "threadpool/pipeline.hh"

#include "support/places.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/workload.hh"

using threadpool::in_order;
using threadpool::parallel_pipeline;

TEST_CASE("items pass each stage once, the ordered ones in order, and few exist at a time") {
    in_every_place([](const threadpool::Executor& where) {
        for (const std::size_t in_flight : {std::size_t{1}, std::size_t{3}, SIZE_MAX}) {
            Overlap alive;
            using Owned = std::pair<int, std::shared_ptr<void>>;
            std::vector<int> middle;
            std::vector<int> last;
            parallel_pipeline(
                where, in_flight, count_to(300),
                [&alive](int number) {
                    alive.enter();
                    if (number % 7 == 0) std::this_thread::yield();
                    return std::make_unique<Owned>(number,
                                                   on_destruction([&alive] { alive.leave(); }));
                },
                in_order([&middle](std::unique_ptr<Owned>& item) {
                    return middle.push_back(item->first), std::move(item);
                }),
                [](std::unique_ptr<Owned> item) {
                    if (item->first % 5 == 0) std::this_thread::yield();
                    return item;
                },
                in_order(
                    [&last](const std::unique_ptr<Owned>& item) { last.push_back(item->first); }));
            CHECK(middle == numbers_below(300));
            CHECK(last == middle);
            CHECK(alive.most() <= in_flight);
        }
    });
}

TEST_CASE("a plain stage runs on many items at once, with spares if they block") {
    ThreadPool<> pool("W{}", elastic(1));
    Latch all(6);
    parallel_pipeline(pool, 6, count_to(6), [&all](int) {
        const threadpool::Blocking blocking;
        all.arrive_and_wait();
    });
    CHECK(pool.stats().threads_started >= 5);
}

TEST_CASE(
    "the source is read while an ordered stage works, and one slow item holds back no other") {
    ThreadPool<> pool("W{}", 1);
    Latch is_read;
    int read = 0;
    const auto source = [&] {
        if (read == 99) is_read.count_down();
        return read < 100 ? std::optional(read++) : std::nullopt;
    };
    const auto wait_for_source = [&is_read](int number) { number == 0 ? is_read.wait() : void(); };
    SUBCASE("ordered") {
        parallel_pipeline(pool, 100, source, in_order(wait_for_source));
    }
    SUBCASE("plain") {
        parallel_pipeline(pool, 2, source, wait_for_source);
    }
    CHECK(read == 100);
}

TEST_CASE("the source is not called again once it is empty, and no function is copied") {
    ThreadPool<> pool("W{}", 3);
    struct Sum {
        void operator()(int number) { *total += number; }
        std::unique_ptr<int> total = std::make_unique<int>(0);
    } sum;
    int calls = 0;
    const auto source = [&calls] { return ++calls <= 100 ? std::optional(calls) : std::nullopt; };
    parallel_pipeline(pool, 8, source, in_order(sum));
    CHECK((calls == 101 && *sum.total == 5050));
    parallel_pipeline(pool, 8, count_to(3));
    CHECK(contains(
        message_of<std::invalid_argument>([&] { parallel_pipeline(pool, 0, source, sum); }),
        "in_flight"));
    CHECK_THROWS_AS(parallel_pipeline(pool, 1, source, std::function<void(int)>()),
                    std::bad_function_call);
}

TEST_CASE("an exception or a stop ends an endless pipeline, and its items are destroyed") {
    in_every_place([](const threadpool::Executor& where) {
        for (int failing = 0; failing < 4; ++failing) {
            const auto item = std::make_shared<int>();
            const threadpool::StopSource stop;
            std::array<std::atomic<int>, 3> calls{};
            const auto step = [&](std::size_t stage) {
                return [&, stage](std::shared_ptr<int> owned = {}) {
                    if (++calls[stage] == 20 && failing == static_cast<int>(stage)) throw Boom{};
                    if (calls[stage] == 20 && failing == 3) stop.request_stop();
                    return owned;
                };
            };
            const auto run = [&] {
                parallel_pipeline(
                    where.until(stop.token()), 4, [&] { return std::optional(step(0)(item)); },
                    step(1), in_order(step(2)));
            };
            if (failing < 3) CHECK_THROWS_AS(run(), Boom);
            if (failing == 3 && where != threadpool::Executor())
                CHECK_THROWS_AS(run(), threadpool::Cancelled);
            CHECK(item.use_count() == 1);
        }
    });
}

TEST_CASE("a pipeline of any length takes constant stack, and pipelines nest") {
    on_small_stack([](ThreadPool<>& pool) {
        int count = 0;
        parallel_pipeline(pool, 4, count_to(10 * long_chain), in_order([&count](int) { ++count; }));
        CHECK(count == 10 * long_chain);
    });
    in_every_place([](const threadpool::Executor& where) {
        std::atomic<int> count{0};
        parallel_pipeline(where, 3, count_to(5), [&](int) {
            parallel_pipeline(where, 3, count_to(5), in_order([&](int) {
                                  threadpool::parallel_for(where, 0, 5, [&count](int) { ++count; });
                              }));
        });
        CHECK(count == 125);
    });
}

TEST_CASE("a pipeline keeps within its limit, and fails there if the pool has stopped") {
    ThreadPool<> pool("W{}", 4);
    const threadpool::Executor two = threadpool::limit(pool, 2);
    Overlap running;
    parallel_pipeline(two, 8, count_to(500), [&running](int) { running.visit(); });
    CHECK(running.most() <= 2);
    pool.finish();
    CHECK_THROWS_AS(parallel_pipeline(two, 8, count_to(1), [](int) {}), std::runtime_error);
}

TEST_CASE("a pipeline outlasts clear() and finish(), and gets its workers back after the first") {
    ThreadPool<> pool("W{}", 1);
    std::optional<Gate> gate(pool);
    std::atomic<bool> has_helper{false};
    const auto source = [&has_helper] { return has_helper ? std::nullopt : std::optional(0); };
    parallel_pipeline(pool, 2, source, [&](int) {
        if (pool.worker_index()) return void(has_helper = true);
        if (gate) pool.clear(), gate.reset();
        std::this_thread::yield();
    });
    CHECK(pool.stats().discarded == 1);

    int count = 0;
    parallel_pipeline(pool, 4, count_to(100),
                      in_order([&](int) { ++count == 10 ? pool.finish() : void(); }));
    CHECK(count == 100);
}

TEST_CASE("an endless pipeline lets the other tasks of its pool or strand run") {
    ThreadPool<> pool("W{}", 1);
    for (const threadpool::Executor& where : {pool.executor(), threadpool::strand(pool)}) {
        std::atomic<bool> has_run{false};
        bool is_sent = false;
        const auto source = [&] {
            if ((pool.worker_index() || where != pool) && !std::exchange(is_sent, true))
                where.enqueue([&has_run] { has_run = true; });
            return has_run ? std::nullopt : std::optional(0);
        };
        parallel_pipeline(where, 4, source, [](int) { std::this_thread::yield(); });
        CHECK(has_run);
    }
}

TEST_CASE("the items before one that fails all finish, as in a plain loop") {
    ThreadPool<> pool("W{}", 4);
    for (int round = 0; round < 600; ++round) {
        const int failing_step = round % 3;
        const auto pass = [failing_step](int step, int item) {
            if (step == failing_step && item >= 3) throw Boom{item};
            if (item == 0) std::this_thread::yield();
            return item;
        };
        int next = 0;
        std::vector<int> written;
        try {
            threadpool::parallel_pipeline(
                pool, 8, [&] { return std::optional(pass(0, next++)); },
                [&](int item) { return pass(1, item); },
                threadpool::in_order([&](int item) { written.push_back(pass(2, item)); }));
        } catch (const Boom& error) {
            REQUIRE(error.code == 3);
        }
        REQUIRE(written == numbers_below(3));
    }
}

TEST_CASE("an item that is in a stage when the source throws is still written") {
    ThreadPool<> pool("W{}", 4);
    Latch has_thrown;
    int next = 0;
    std::vector<int> written;
    const auto read = [&] {
        if (next < 3) return std::optional(next++);
        has_thrown.count_down();
        throw Boom{};
    };
    const auto hold = [&has_thrown](int item) {
        has_thrown.wait();
        return item;
    };
    const auto write = [&written](int item) { written.push_back(item); };
    CHECK_THROWS_AS(threadpool::parallel_pipeline(pool, 8, read, hold, threadpool::in_order(write)),
                    Boom);
    CHECK(written == numbers_below(3));
}

TEST_CASE("the helpers of an endless pipeline leave a pool that finishes") {
    for (const bool is_workload : {true, false}) {
        ThreadPool<> pool("W{}", elastic(2));
        const threadpool::Executor where =
            is_workload ? threadpool::Workload(pool).executor() : threadpool::limit(pool, 2);
        std::atomic<bool> has_begun{false};
        std::thread caller([&] {
            const auto endless = [] { return std::optional(1); };
            const auto note = [&has_begun](int /*item*/) { has_begun = true; };
            CHECK_THROWS_AS(parallel_pipeline(where, 4, endless, note), std::runtime_error);
        });
        until([&has_begun] { return has_begun.load(); });
        pool.shutdown(1ms);
        caller.join();
    }
}
