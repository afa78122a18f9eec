// Work that must take time in proportion to its size. Each case is so large that, if its time were
// quadratic, it would outlast the watchdog.
#include <deque>

#include "support/support.hh"
#include "threadpool/future.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_future.hh"
#include "threadpool/task_group.hh"
#include "threadpool/testing.hh"

namespace {

using threadpool::Priority;
using threadpool::StopSource;
using threadpool::TaskGroup;

constexpr std::uint64_t very_many = large(500'000);

}  // namespace

TEST_CASE("outside groups of two priorities are queued in linear time") {
    ThreadPool<> pool("W", 1);
    std::deque<TaskGroup> groups;
    pool.pause();
    for (std::uint64_t i = 0; i < very_many; ++i) {
        groups.emplace_back(pool, Priority{i % 2 == 0 ? 0 : 1}).run(nothing);
    }
    pool.resume();
    pool.wait();
    CHECK(pool.stats().completed == very_many);
}

TEST_CASE("short waits beside a long group take linear time") {
    ThreadPool<> pool("W", 1);
    pool.enqueue([&pool] {
        TaskGroup long_group(pool);
        for (std::uint64_t i = 0; i < very_many; ++i) {
            TaskGroup short_group(pool);
            short_group.run(nothing);
            long_group.run(nothing);
            i % 2 == 0 ? short_group.wait() : short_group.cancel();
        }
        long_group.wait();
    });
    pool.wait();
    CHECK(pool.stats().discarded == very_many / 2);
}

TEST_CASE("a worker's groups on one token are cancelled in linear time") {
    ThreadPool<> pool("W", 1);
    pool.enqueue([&pool] {
        const StopSource source;
        std::deque<TaskGroup> groups;
        for (std::uint64_t i = 0; i < very_many; ++i)
            groups.emplace_back(pool, source.token()).run(nothing);
        source.request_stop();
    });
    pool.wait();
    CHECK(pool.stats().discarded == very_many);
}

TEST_CASE("each of a chain of stop sources is asked in constant time") {
    std::vector<StopSource> chain(1);
    const auto stopped = [&chain] {
        return std::count_if(chain.begin(), chain.end(),
                             [](const StopSource& source) { return source.stop_requested(); });
    };
    while (chain.size() < very_many) chain.emplace_back(chain.back().token());
    CHECK(stopped() == 0);
    for (std::size_t i = very_many - 1; i >= very_many / 2; --i) REQUIRE(chain[i].request_stop());
    CHECK(stopped() == very_many / 2);
    chain.front().request_stop();
    CHECK(stopped() == very_many);
    CHECK(StopSource(chain.back().token()).stop_requested());
}

TEST_CASE("labels nest in linear time") {
    std::deque<threadpool::Label> labels;
    while (labels.size() < very_many) labels.emplace_back("nested");
    ThreadPool<> pool("W", 1);
    const threadpool::Inspector inspector(pool);
    const threadpool::Label innermost("innermost");
    pool.enqueue(nothing);
    pool.wait();
    CHECK(inspector.by_label().count("innermost") == 1);
}

TEST_CASE("the only worker waits for many futures on a strand in linear time") {
    ThreadPool<> pool("W", 1);
    pool.enqueue([&pool] {
        const threadpool::Executor serial = threadpool::strand(pool);
        std::vector<threadpool::Future<void>> futures(very_many / 5);
        for (auto& future : futures) future = spawn(serial, nothing).then(pool, nothing);
        when_all(std::move(futures)).get();
    });
    pool.wait();
    CHECK(pool.stats().completed == 2 * very_many / 5 + 1);
}

TEST_CASE("a task gets a chain of shared futures in linear time") {
    ThreadPool<> pool("W", 1);
    const auto get_chain = [&pool] {
        auto last = threadpool::spawn(pool, [] { return std::uint64_t{0}; }).share();
        for (std::uint64_t i = 0; i < very_many / 5; ++i) {
            last = last.then(pool, [](std::uint64_t count) { return count + 1; }).share();
        }
        return last.get();
    };
    CHECK(pool.async(get_chain).get() == very_many / 5);
}

TEST_CASE("a manual pool waits for many sleeps in linear time") {
    threadpool::ManualPool pool;
    threadpool::Timers timers(pool);
    const auto start = pool.now();
    std::vector<threadpool::Future<void>> sleeps;
    while (sleeps.size() < very_many / 5) {
        sleeps.push_back(timers.sleep(pool, 1ms * (sleeps.size() + 1)).then(pool, nothing));
    }
    when_all(std::move(sleeps)).get();
    CHECK(pool.now() - start == 1ms * (very_many / 5));
}
