// Executor, as the one handle that every opt-in header takes.
#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

using threadpool::Executor;
using threadpool::Priority;

TEST_CASE("a pool converts to an executor, and handles are equal by pool and priority") {
    const ThreadPool<> pool("T{}", 1);
    const ThreadPool<std::unique_ptr<std::function<void()>>> other("O{}", 0);
    const Executor& executor = pool;
    CHECK((executor == pool.executor()));
    CHECK((executor != other));
    CHECK((executor != Executor()));
    CHECK((Executor() == Executor()));
    CHECK((executor.with(Priority{1}) != executor));
    CHECK((executor.with(Priority{1}).with(Priority{}) == executor));
    CHECK(executor.async(std::plus<>(), 2, 3).get() == 5);
}

TEST_CASE("a default executor refuses everything") {
    const Executor none;
    const auto capture = std::make_shared<int>();
    CHECK(!none.enqueue([capture] {}));
    CHECK(!none.try_enqueue(nothing));
    CHECK_THROWS_AS(static_cast<void>(none.async(nothing)), std::runtime_error);
    CHECK(!none.accepting());
    CHECK(none.finished());
    CHECK(none.max_threads() == 0);

    threadpool::TaskGroup group(none);
    const threadpool::StopToken token = group.stop_token();
    group.run([capture] {});
    CHECK(token.stop_requested());
    CHECK_THROWS_AS(group.wait(), std::runtime_error);
    CHECK(capture.use_count() == 1);
    CHECK(threadpool::parallel_reduce(none, 0, 5, 0, std::negate<>(), std::plus<>()) == -10);
}

TEST_CASE("with() gives its priority to every kind of submission, unless the call has its own") {
    ThreadPool<> pool("T{}", 1);
    const Executor urgent = pool.executor().with(Priority{-1});
    std::string ran;
    const auto note = [&ran](char letter) { return [&ran, letter] { ran += letter; }; };
    threadpool::TaskGroup group(urgent);
    threadpool::TaskGroup plain(urgent, Priority{});
    Gate gate(pool);
    pool.enqueue(note('f'));
    urgent.enqueue(Priority{1}, note('h'));
    urgent.enqueue(note('a'));
    static_cast<void>(urgent.try_enqueue(note('b')));
    static_cast<void>(urgent.try_enqueue_until(std::chrono::steady_clock::now(), note('c')));
    static_cast<void>(urgent.async(note('d')));
    group.run(note('e'));
    plain.run(note('g'));
    gate.open();
    pool.wait();
    CHECK(ran == "abcdefgh");
}

TEST_CASE("a loop's helpers have the executor's priority") {
    ThreadPool<> pool("T{}", 1);
    std::atomic<bool> queued_ran{false};
    Gate gate(pool);
    pool.enqueue([&queued_ran] { queued_ran = true; });
    Latch both(2);
    threadpool::parallel_for(pool.executor().with(Priority{1}), 0, 2, [&](int) {
        if (!threadpool::worker_index()) gate.open();
        both.arrive_and_wait();
        CHECK(queued_ran);
    });
}

TEST_CASE("a loop takes a temporary executor") {
    ThreadPool<> pool("T{}", 2);
    std::atomic<int> sum{0};
    threadpool::parallel_for(pool.executor(), 0, 5, [&sum](int i) { sum += i; });
    CHECK(sum == 10);
}
