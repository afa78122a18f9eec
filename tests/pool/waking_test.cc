// Who is woken, and when nobody is.
#ifdef __linux__
#include <unistd.h>
#endif

#include <filesystem>
#include <fstream>
#include <set>

#include "support/support.hh"
#include "threadpool/pool/scheduler.hh"
#include "threadpool/pool/spinning.hh"

namespace {

#ifdef __linux__
// The kernel's view of the threads whose names start with "idle".
struct IdleThreads {
    IdleThreads() {
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::ifstream status(task.path() / "status");
            std::string line;
            if (!std::getline(status, line) || line.rfind("Name:\tidle", 0) != 0) continue;
            ++count;
            while (std::getline(status, line)) {
                if (line.rfind("State:\tS", 0) == 0) ++sleeping;
                if (contains(line, "ctxt_switches"))
                    switches += std::stoul(line.substr(line.find('\t')));
            }
        }
    }

    std::size_t count = 0;
    std::size_t sleeping = 0;
    std::size_t switches = 0;
};

// The one sleep here is the span that is watched. A poll with a longer period would escape it.
void check_no_context_switch(std::size_t workers) {
    IdleThreads before;
    until([&] {
        const IdleThreads last = std::exchange(before, IdleThreads());
        return last.count == workers && last.sleeping == workers && before.sleeping == workers &&
               last.switches == before.switches;
    });
    std::this_thread::sleep_for(300ms);
    CHECK(IdleThreads().switches == before.switches);
}
#endif

}  // namespace

TEST_CASE("N tasks that meet at a barrier on N workers finish") {
    for (std::size_t n = 1; n <= large(256U); ++n) {
        SUBCASE(std::to_string(n).c_str()) {
            ThreadPool<> pool("T{}", n);
            Latch one_by_one(n);
            for (std::size_t i = 0; i < n; ++i) pool.enqueue([&] { one_by_one.arrive_and_wait(); });
            Latch in_bulk(n);
            const std::vector<std::function<void()>> tasks(n, [&] { in_bulk.arrive_and_wait(); });
            pool.enqueue_bulk(tasks.begin(), n);
            pool.wait();
            REQUIRE(pool.stats().completed == 2 * n);
        }
    }
}

TEST_CASE("no task waits behind a blocked one, however busy the workers have just been") {
    ThreadPool<> pool("T{}", 3);
    for (int round = 0; round < 300; ++round) {
        Latch barrier(3);
        for (int i = 0; i < round * 10; ++i) pool.enqueue(nothing);
        for (int i = 0; i < 3; ++i) pool.enqueue([&barrier] { barrier.arrive_and_wait(); });
        pool.wait();
    }
    CHECK(pool.stats().completed == pool.stats().submitted);
}

TEST_CASE("spaced-out tasks on 16 workers all go to the newest sleeper") {
    ThreadPool<> pool("T{}", 16);
    std::set<std::thread::id> threads;
    for (int i = 0; i < 50; ++i) {
        threads.insert(pool.async(std::this_thread::get_id).get());
        until_all_asleep(pool);
    }
    CHECK(threads.size() <= 2);
}

TEST_CASE("one task at a time stays on one worker") {
    for (int trial = 0; trial < 20; ++trial) {
        threadpool::Options options = elastic(8);
        options.min_threads = trial % 4 < 2 ? 8 : 0;
        if (trial % 2 == 0) options.waiting = threadpool::Waiting::sleep;
        ThreadPool<> pool("T{}", options);
        if (trial >= 10) Gate(pool, 8).open(), pool.wait();
        std::set<std::thread::id> threads;
        for (int round = 0; round < 100; ++round) {
            pool.enqueue([&threads] { threads.insert(std::this_thread::get_id()); });
            pool.wait();
        }
        REQUIRE(threads.size() == 1);
    }
}

TEST_CASE("the task after a wait() goes to the worker that ended last") {
    for (int trial = 0; trial < 100; ++trial) {
        ThreadPool<> pool("T{}", 4);
        std::thread::id last;
        pool.enqueue([&] {
            last = std::this_thread::get_id();
            pool.enqueue(nothing);

            until([&pool] {
                const threadpool::Stats stats = pool.stats();
                return stats.completed == 1 && stats.parks - stats.wakeups == 3;
            });
        });
        pool.wait();
        REQUIRE(pool.async(std::this_thread::get_id).get() == last);
    }
}

TEST_CASE("wait() returns though a worker's start hook is waiting for its caller") {
    Latch in_hook;
    Latch waited;
    threadpool::Options options = elastic(2);
    options.on_worker_start = [&](std::size_t index) {
        if (index == 1) in_hook.count_down(), waited.wait();
    };
    ThreadPool<> pool("T{}", options);
    Gate gate(pool);
    auto second = pool.async(nothing);
    in_hook.wait();
    gate.open();
    pool.wait();
    CHECK(is_ready(second));
    waited.count_down();
}

#ifdef __linux__
TEST_CASE("64 idle workers make no context switch") {
    ThreadPool<> pool("idle{}", 64);
    Gate(pool, 64).open();
    pool.wait();
    until_all_asleep(pool);
    check_no_context_switch(64);
}

TEST_CASE("a pool that has shrunk has no timed wakeups") {
    threadpool::Options options = elastic(32);
    options.max_free_threads = 3;
    options.idle_timeout = 10ms;
    ThreadPool<> pool("idle{}", options);
    Gate(pool, 32).open();
    until([&pool] { return pool.threadpool_workers() == 3; });
    // A timer set while there were too many sleepers has yet to run out.
    std::this_thread::sleep_for(10 * options.idle_timeout);
    check_no_context_switch(3);
}
#endif

TEST_CASE("Waiting::sleep never spins") {
    threadpool::Options options = elastic(2);
    options.waiting = threadpool::Waiting::sleep;
    ThreadPool<> pool("T{}", options);
    for (int i = 0; i < 2000; ++i) {
        const auto future = pool.async(nothing);
        until([&future] { return is_ready(future); });
    }
    CHECK(pool.stats().spin_hits + pool.stats().yield_hits == 0);
    CHECK(pool.stats().parks > 0);
}

TEST_CASE("a way of waiting that stops paying is soon tried only rarely, until it pays again") {
    threadpool::detail::Credit credit;
    const auto tries_in_1000 = [&credit](bool pays) {
        int tries = 0;
        for (int i = 0; i < 1000; ++i) {
            if (!credit.should_try()) continue;
            ++tries;
            credit.report(pays);
        }
        return tries;
    };
    CHECK(tries_in_1000(true) == 1000);
    CHECK(tries_in_1000(false) < 25);
    CHECK(tries_in_1000(true) > 850);
}

TEST_CASE("after a wait, only the first worker to run out of tasks counts as searching") {
    ThreadPool<> pool("W", 0);
    const threadpool::Executor handle = pool;
    auto& order = scheduler_of(handle).live()->wake_order();
    CHECK(!order.keeps_worker_searching());
    pool.wait();
    CHECK(order.keeps_worker_searching());
    CHECK(!order.keeps_worker_searching());
}
