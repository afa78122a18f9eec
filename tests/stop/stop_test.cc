#include "threadpool/stop.hh"

#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

using threadpool::GroupStatus;
using threadpool::StopSource;
using threadpool::StopToken;
using threadpool::TaskGroup;

TEST_CASE("a stop goes down to the children, and never up") {
    CHECK(!StopToken().stop_requested());
    const StopSource root;
    const StopSource left(root.token());
    const StopToken grandchild = StopSource(StopSource(root.token()).token()).token();
    CHECK(left.request_stop());
    CHECK(!left.request_stop());
    CHECK(!root.stop_requested());
    CHECK(!grandchild.stop_requested());
    CHECK(root.request_stop());
    CHECK(grandchild.stop_requested());
    CHECK(StopSource(root.token()).stop_requested());
}

TEST_CASE("a long chain of sources is stopped and destroyed without recursion") {
    ThreadPool<> pool("T{}", 0);
    const StopSource root;
    StopToken last = root.token();
    for (int i = 0; i < 200'000; ++i) last = StopSource(last).token();
    TaskGroup group(pool, last);
    group.run(nothing);
    root.request_stop();
    CHECK(pool.stats().discarded == 1);
}

TEST_CASE("a token cancels its group for good, and destroys the pending tasks at once") {
    ThreadPool<> pool("T{}", 0);
    const StopSource source;
    TaskGroup group(pool, threadpool::Priority{1}, source.token());
    const auto runs = std::make_shared<int>(0);
    group.run([runs] { ++*runs; });
    CHECK(group.wait_status() == GroupStatus::complete);
    group.run([runs] { ++*runs; });
    source.request_stop();
    CHECK(runs.use_count() == 1);
    for (int round = 0; round < 2; ++round) {
        group.run([runs] { ++*runs; });
        CHECK(group.wait_status() == GroupStatus::cancelled);
        CHECK(group.cancelled());
        CHECK(group.stop_token().stop_requested());
    }
    CHECK(*runs == 1);
    CHECK(pool.stats().discarded == 3);
}

TEST_CASE("a group's token stops when it is cancelled in any way, and a wait renews it") {
    ThreadPool<> pool("T{}", 0);
    std::optional<TaskGroup> group(pool);
    const StopToken token = group->stop_token();
    CHECK(group->wait_status() == GroupStatus::complete);
    CHECK(!token.stop_requested());
    SUBCASE("cancel") {
        group->cancel();
        CHECK(group->wait_status() == GroupStatus::cancelled);
    }
    SUBCASE("an exception") {
        group->run([] { throw Boom{}; });
        CHECK_THROWS_AS(static_cast<void>(group->wait_status()), Boom);
    }
    SUBCASE("its destructor") {
        group.emplace(pool);
    }
    CHECK(token.stop_requested());
    CHECK(!group->stop_token().stop_requested());
    CHECK(group->wait_status() == GroupStatus::complete);
}

TEST_CASE("passing the outer token cancels a tree, and without it groups are independent") {
    ThreadPool<> pool("T{}", 2);
    TaskGroup outer(pool);
    outer.run([&] {
        TaskGroup independent(pool);
        TaskGroup inner(pool, outer.stop_token());
        inner.run([&] {
            TaskGroup innermost(pool, inner.stop_token());
            outer.cancel();
            CHECK(innermost.cancelled());
        });
        CHECK(inner.wait_status() == GroupStatus::cancelled);
        CHECK(independent.wait_status() == GroupStatus::complete);
    });
    CHECK(outer.wait_status() == GroupStatus::cancelled);
}

TEST_CASE("a task that a stop drops may destroy another group that follows the same token") {
    ThreadPool<> pool("T{}", 0);
    const StopSource source;
    TaskGroup first(pool, source.token());
    auto second = std::make_shared<TaskGroup>(pool, source.token());
    second->run(nothing);
    first.run([owned = std::move(second)] {});
    source.request_stop();
    CHECK(pool.stats().discarded == 2);
}

TEST_CASE("a stopped loop skips the chunks not begun, and says so") {
    for (const std::size_t workers : {0U, 3U}) {
        ThreadPool<> pool("T{}", workers);
        const StopSource source;
        const threadpool::LoopOptions options{1, source.token()};
        const auto one = [](int) { return 1; };
        CHECK(threadpool::parallel_for(pool, 0, 1000, one, options));
        CHECK(threadpool::parallel_reduce(pool, 0, 1000, 0, one, std::plus<>(), options) == 1000);

        std::atomic<std::size_t> calls{0};
        const auto stop = [&](int) { ++calls, source.request_stop(); };
        CHECK(!threadpool::parallel_for(pool, 0, 1000, stop, options));
        CHECK(calls <= workers + 1);
        CHECK(!threadpool::parallel_for(pool, 0, 1, one, options));
        CHECK_THROWS_AS(static_cast<void>(threadpool::parallel_reduce(pool, 0, 1000, 0, one,
                                                                      std::plus<>(), options)),
                        threadpool::Cancelled);
    }
}
