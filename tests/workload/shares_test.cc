// How workloads share the workers. The checks allow for the longest task that was seen, so a slow
// machine fails none. tests/model/workload_model.cc has exact ones, in virtual time.
#include <algorithm>
#include <cmath>

#include "support/workloads.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/testing.hh"

namespace {

using threadpool::Executor;
using threadpool::Priority;
using threadpool::Workload;

// Keeps two workloads busy on one worker, and notes each one's charge after each task.
class Contest {
public:
    Contest(ThreadPool<>& pool, const Workload& one, const Workload& other)
        : pool_(pool), sides_{one, other} {}

    // Returns how far the first's time over `ratio` is from the second's, in longest tasks.
    double error(double ratio, std::array<std::chrono::microseconds, 2> lengths) {
        const std::array<double, 2> before{seconds(0), seconds(1)};
        seen_ = before;
        longest_ = 1e-3;
        left_ = 150;
        pool_.pause();
        for (std::size_t i = 0; i < 6; ++i) submit(i % 2, lengths[i % 2]);
        pool_.resume();
        pool_.wait();
        return std::abs((seen_[0] - before[0]) / ratio - (seen_[1] - before[1])) / longest_;
    }

private:
    double seconds(std::size_t side) const {
        return std::chrono::duration<double>(sides_[side].stats().busy_time).count();
    }

    void submit(std::size_t side, std::chrono::microseconds length) {
        sides_[side].enqueue([this, side, length] {
            if (left_ == 0) return;
            for (std::size_t i = 0; i < 2; ++i) {
                longest_ = std::max(longest_, seconds(i) - std::exchange(seen_[i], seconds(i)));
            }
            if (length >= 500us) --left_;
            compute_for(length);
            submit(side, length);
        });
    }

    ThreadPool<>& pool_;
    std::array<Workload, 2> sides_;
    std::array<double, 2> seen_{};
    double longest_ = 0;
    int left_ = 0;
};

}  // namespace

TEST_CASE("workloads get time by weight, however long their tasks, wherever they are") {
    ThreadPool<> pool("W", 1);
    for (const Executor& where :
         {pool.executor(), Workload(pool).executor(), threadpool::strand(pool)}) {
        const Workload one(where, {3});
        const Workload other(where, {1});
        Contest contest(pool, one, other);
        CHECK(contest.error(3, {20us, 500us}) < 4);
        one.set_weight(1), other.set_weight(0.5);
        CHECK(contest.error(2, {500us, 20us}) < 4);
    }
}

TEST_CASE("a workload saves up no credit while it is idle, and no debt while it is alone") {
    for (const std::size_t max_running : {no_limit, std::size_t{1}}) {
        ThreadPool<> pool("W", 1);
        const Workload busy(pool, {1, max_running});
        const Workload idle(pool);
        for (int i = 0; i < 100; ++i) busy.enqueue([] { compute_for(500us); });
        pool.wait();
        busy.async(nothing).get();
        CHECK(Contest(pool, busy, idle).error(1, {500us, 500us}) < 4);
    }
}

TEST_CASE("a tenant within its share starts before the backlog of those that flood") {
    ThreadPool<> pool("W", 1);
    const std::array<Workload, 3> floods{Workload(pool), Workload(pool), Workload(pool)};
    const Workload quiet(pool, {1e9});
    int started = 0;
    std::vector<int> waits;
    pool.pause();
    for (std::size_t i = 0; i < 90; ++i) {
        floods[i % 3].enqueue([&] {
            compute_for(300us);
            if (++started % 10 != 0) return;
            quiet.enqueue([&, since = started] { waits.push_back(started - since); });
        });
    }
    pool.resume();
    pool.wait();
    CHECK(waits == std::vector<int>(9, 0));
}

TEST_CASE("a loop's helper gives its worker up to another workload") {
    ThreadPool<> pool("W{}", 2);
    const Workload looping(pool);
    const Workload other(pool);
    Latch both(2);
    std::atomic<int> begun{0};
    const threadpool::StopSource stop;
    const auto body = [&](int /*index*/) {
        if (begun < 2 && ++begun <= 2) both.arrive_and_wait();
    };
    auto has_run_all = looping.async([&] {
        return threadpool::parallel_for(looping, 0, INT32_MAX, body, {1, stop.token()});
    });
    both.wait();
    other.enqueue([&stop] { stop.request_stop(); });
    CHECK(!has_run_all.get());
}

TEST_CASE("priorities place workloads among the pool's tasks, and outrank weights") {
    ThreadPool<> pool("W", 1);
    const Workload urgent(pool.executor().with(Priority{-1}), {0.001});
    const Workload usual(pool, {1000});
    std::string order;
    const auto note = [&order](char name) {
        return [&order, name] { order += name, compute_for(300us); };
    };
    pool.pause();
    for (int i = 0; i < 3; ++i) usual.enqueue(note('w'));
    usual.enqueue(Priority{2}, note('l'));
    pool.enqueue(Priority{1}, note('p'));
    for (int i = 0; i < 3; ++i) urgent.enqueue(note('u'));
    pool.resume();
    pool.wait();
    CHECK(order == "uuuwwwpl");
}

TEST_CASE("workloads and plain tasks take turns, even against a stream of new workloads") {
    ThreadPool<> pool("W", 1);
    const Workload tenant(pool);
    int left = 20;
    int plain_runs = 0;
    const std::function<void()> plain = [&] {
        ++plain_runs;
        if (left == 0) return;
        Workload(pool).enqueue(nothing);
        pool.enqueue(plain);
    };
    pool.pause();
    for (int i = 0; i < left; ++i) tenant.enqueue([&left] { --left, compute_for(300us); });
    pool.enqueue(plain);
    pool.resume();
    pool.wait();
    CHECK((left == 0 && plain_runs >= 19));
}

TEST_CASE("a workload's urgent tasks pass plain ones, whatever its sibling has") {
    for (const bool is_nested : {false, true}) {
        threadpool::ManualPool pool;
        const Executor parent = is_nested ? Workload(pool).executor() : pool.executor();
        const Workload idle(parent, {});
        const Workload urgent(parent, {});
        std::string order;
        for (int i = 0; i < 5; ++i) idle.enqueue(Priority{1}, [&order] { order += 'i'; });
        for (int i = 0; i < 10; ++i) pool.enqueue([&order] { order += 'p'; });
        for (int i = 0; i < 100; ++i) urgent.enqueue(Priority{-1}, [&order] { order += 'u'; });
        pool.run_until_idle();
        CHECK(order == std::string(100, 'u') + std::string(10, 'p') + "iiiii");
    }
}

TEST_CASE("a workload that is made from a more urgent executor goes first, at any depth") {
    threadpool::ManualPool pool;
    for (const Executor& parent :
         {pool.executor(), Workload(pool).executor(), threadpool::strand(pool)}) {
        const Workload usual(parent, {1000});
        const Workload urgent(parent.with(Priority{-1}), {1});
        std::string order;
        for (int i = 0; i < 4; ++i) usual.enqueue([&order] { order += 'w'; });
        for (int i = 0; i < 4; ++i) urgent.enqueue([&order] { order += 'u'; });
        pool.run_until_idle();
        CHECK(order == "uuuuwwww");
    }
}

TEST_CASE("a workload owes only for the time that a sibling was waiting") {
    for (const bool is_nested : {false, true}) {
        threadpool::ManualPool pool;
        const Executor parent = is_nested ? Workload(pool).executor() : pool.executor();
        const Workload first(parent, {});
        const Workload second(parent, {});
        std::string order;
        first.enqueue([&] {
            pool.advance(2s);
            for (int i = 0; i < 200; ++i) second.enqueue([&order] { order += 'b'; });
            pool.advance(10ms);
            for (int i = 0; i < 200; ++i) first.enqueue([&order] { order += 'a'; });
        });
        pool.run_until_idle();
        CHECK((order.find('a') >= 9 && order.find('a') <= 12));
        CHECK(std::count(order.begin(), order.begin() + 200, 'a') >= 90);
    }
}

TEST_CASE("a busy workload keeps its counts, gives blocked workers spares, and lets a sibling in") {
    ThreadPool<> pool("W{}", elastic(2));
    const Workload busy(pool);
    Latch all(6);
    std::atomic<bool> has_sibling_run{false};
    const std::function<void()> again = [&] {
        if (!has_sibling_run) busy.enqueue(again);
    };
    for (int i = 0; i < 100; ++i) busy.enqueue(again);
    until([&busy] { return busy.stats().completed > 10'000; });
    for (int i = 0; i < 6; ++i) {
        busy.enqueue([&all] {
            const threadpool::Blocking blocking;
            all.arrive_and_wait();
        });
    }
    all.wait();
    Workload(pool).enqueue([&has_sibling_run] { has_sibling_run = true; });
    pool.wait();
    CHECK(busy.stats().completed + 1 == pool.stats().completed);
    CHECK(busy.stats().queued + busy.stats().running == 0);
}
