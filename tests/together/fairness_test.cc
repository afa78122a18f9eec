// Who goes next, whichever way the tasks came in.
#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"

namespace {

using threadpool::Executor;
using threadpool::Priority;
using threadpool::strand;
using threadpool::TaskGroup;

// Takes at least that long.
void work_for(std::chrono::microseconds length) {
    until([end = std::chrono::steady_clock::now() + length] {
        return std::chrono::steady_clock::now() >= end;
    });
}

// Runs a loop of 100 chunks, of which the first on a worker calls `interrupt(count)`. Returns how
// many chunks workers had run by the time that `count` was called. The caller runs none meanwhile.
template <typename Interrupt>
int chunks_before(const Executor& where, Interrupt interrupt) {
    std::atomic<int> on_workers{0};
    std::atomic<int> counted{0};
    threadpool::parallel_for(where, 0, 100, [&](int /*index*/) {
        if (!threadpool::worker_index()) return until([&counted] { return counted != 0; });
        if (++on_workers == 1) interrupt([&] { counted = on_workers.load(); });
    });
    until([&counted] { return counted != 0; });
    return counted;
}

}  // namespace

TEST_CASE("a loop's helper gives way to an urgent task after one chunk") {
    ThreadPool<> pool("W{}", 2);
    const Gate gate(pool);
    TaskGroup urgent(pool, Priority{-1});
    for (const Executor& where :
         {pool.executor(), pool.executor().with(Priority{5}), threadpool::limit(pool, 2)}) {
        const Executor better = pool.executor().with(Priority{where.priority().value - 1});
        CHECK(chunks_before(where, [&](auto count) { better.enqueue(count); }) == 1);
        CHECK(chunks_before(where, [&](auto count) { strand(better).enqueue(count); }) == 1);
        CHECK(chunks_before(where, [&](auto count) { urgent.run(count); }) == 1);
    }
    urgent.wait();
}

TEST_CASE("it gives its thread to a borrower that has none, too") {
    threadpool::SharedThreads shared(1);
    threadpool::Options options = elastic(2);
    options.threads_from = &shared;
    ThreadPool<> background("B{}", options);
    ThreadPool<> query("Q{}", options);
    CHECK(chunks_before(background, [&query](auto count) { query.enqueue(count); }) == 1);
}

TEST_CASE("a strand keeps its worker for one slow task, however many quick ones came first") {
    ThreadPool<> pool("W", 1);
    const Executor serial = strand(pool);
    int slow = 0;
    std::future<int> plain;
    pool.pause();
    for (int i = 0; i < 32; ++i) serial.enqueue(nothing);
    for (int i = 0; i < 32; ++i) {
        serial.enqueue([&] {
            if (slow++ == 0) plain = pool.async([&slow] { return slow; });
            work_for(100us);
        });
    }
    pool.resume();
    pool.wait();
    CHECK(plain.get() == 1);
}

TEST_CASE("a limit queues again at its next task's priority, and gives way to an urgent fork") {
    for (const std::size_t max_queued : {0U, 100U}) {
        ThreadPool<> pool("W", elastic(1, max_queued));
        const Executor serial = strand(pool);
        TaskGroup urgent(pool, Priority{-9});
        std::string order;
        const auto record = [&order](char name) { return [&order, name] { order += name; }; };
        pool.pause();
        serial.enqueue(Priority{-5}, [&] { urgent.run(record('a')); });
        serial.enqueue(Priority{-5}, record('b'));
        serial.enqueue(Priority{-3}, record('d'));
        serial.enqueue(Priority{3}, record('g'));
        pool.enqueue(Priority{-4}, record('c'));
        pool.enqueue(Priority{-2}, record('e'));
        pool.enqueue(Priority{2}, record('f'));
        pool.enqueue(Priority{4}, record('h'));
        pool.resume();
        pool.wait();
        CHECK(order == "abcdefgh");
    }
}

TEST_CASE("tasks age from their submission, in a group or anywhere in a strand's line") {
    threadpool::Options options = elastic(1);
    options.ageing = 10us;
    ThreadPool<> pool("W", options);
    const Executor lazy = pool.executor().with(Priority{100});
    const Executor serial = strand(lazy);
    TaskGroup lazy_group(lazy);
    TaskGroup urgent_group(pool);
    std::string order;
    const auto old = [&order] { order += 'a'; };
    const auto young = [&order] { order += 'b'; };
    const auto submit_young = [&] {
        work_for(2ms);
        pool.enqueue(young);
        urgent_group.run(young);
        strand(pool).enqueue(young);
    };
    pool.pause();
    SUBCASE("an outside group") {
        for (int i = 0; i < 3; ++i) lazy_group.run(old);
        submit_young();
    }
    SUBCASE("a task's group") {
        pool.enqueue([&] {
            for (int i = 0; i < 3; ++i) lazy_group.run(old);
            submit_young();
        });
    }
    SUBCASE("a strand") {
        for (int i = 0; i < 3; ++i) serial.enqueue([&old] { old(), work_for(100us); });
        submit_young();
    }
    pool.resume();
    pool.wait();
    CHECK(order == "aaabbb");
}

TEST_CASE("busy strands take no room from a producer that waits for it") {
    ThreadPool<> pool("W", elastic(1, 8));
    std::vector<Executor> strands(16);
    std::atomic<int> runs{0};
    std::atomic<int> before_urgent{-1};
    const std::function<void(std::size_t)> again = [&](std::size_t which) {
        work_for(60us);
        if (++runs < 10'000 && before_urgent < 0)
            strands[which].enqueue([&, which] { again(which); });
    };
    pool.enqueue([&] {
        for (std::size_t i = 0; i < strands.size(); ++i) {
            (strands[i] = strand(pool)).enqueue([&, i] { again(i); });
        }
    });
    until([&runs] { return runs > 32; });
    pool.pause();
    const int at_pause = runs;
    CHECK(pool.try_enqueue(Priority{-1}, [&] { before_urgent = runs - at_pause; }));
    pool.resume();
    pool.wait();
    CHECK(before_urgent <= 1);
}

TEST_CASE("a task that keeps forking its successor holds no older fork back") {
    ThreadPool<> pool("W{}", 2);
    TaskGroup endless(pool);
    TaskGroup other(pool);
    std::atomic<int> older_left{100};
    const std::function<void()> again = [&] {
        if (older_left != 0) endless.run(again);
    };
    const auto fork_older = [&older_left](TaskGroup& group) {
        for (int i = 0; i < 100; ++i) group.run([&older_left] { --older_left; });
    };
    Latch done;
    Latch forked;
    SUBCASE("on its own deque") {
        pool.enqueue([&] { forked.count_down(), done.wait(); });
        forked.wait();
        pool.enqueue([&] { fork_older(other), endless.run(again); });
    }
    SUBCASE("in its own group, which the only free worker is waiting for") {
        pool.enqueue([&] { forked.count_down(), done.wait(); });
        forked.wait();
        pool.enqueue([&] { fork_older(endless), endless.run(again), endless.wait(); });
    }
    SUBCASE("on a blocked worker's deque") {
        pool.enqueue([&] { forked.wait(), fork_older(other), done.wait(); });
        pool.enqueue([&] { endless.run(again), forked.count_down(); });
    }
    until([&older_left] { return older_left == 0; });
    done.count_down();
    pool.wait();
    CHECK(pool.stats().discarded == 0);
}

TEST_CASE("with ageing, a new fork does not pass other tasks on the strength of an old one") {
    threadpool::Options options = elastic(1);
    options.ageing = 10us;
    ThreadPool<> pool("W", options);
    TaskGroup group(pool);
    std::string order;
    pool.enqueue([&] {
        group.run([&order] { order += 'a'; });
        work_for(1ms);
        pool.enqueue([&order] { order += 'b'; });
        work_for(1ms);
        group.run([&order] { order += 'c'; });
    });
    pool.wait();
    CHECK(order == "abc");
}
