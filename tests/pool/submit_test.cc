// What can be submitted, and what becomes of it.
#include <csignal>

#include "support/blocked_thread.hh"
#include "support/support.hh"

#ifdef TEST_SANITIZED
#include "threadpool/os/sanitizers.hh"
#endif

namespace {

struct Job {
    void operator()() const { ++*runs; }
    std::atomic<int>* runs;
};

struct Account {
    int add(int amount) { return balance += amount; }
    int balance = 0;
};

// Its copy or move throws once `fuse` reaches 0.
struct Fragile {
    Fragile(int& countdown, std::atomic<int>& counter) : fuse(&countdown), runs(&counter) {}
    Fragile(const Fragile& other) : fuse(other.fuse), runs(other.runs) {
        if ((*fuse)-- == 0) throw Boom{};
    }
    void operator()() const { ++*runs; }

    int* fuse;
    std::atomic<int>* runs;
};

}  // namespace

TEST_CASE("a fixed pool has all its workers at once, and no bound") {
    ThreadPool<> pool("T{}", 3, 1);
    CHECK(pool.threadpool_workers() == 3);
    CHECK(pool.threadpool_size() == 3);
    CHECK(pool.threadpool_capacity() == 3);
    const Gate gate(pool, 3);
    for (int i = 0; i < 2000; ++i) REQUIRE(pool.enqueue(nothing));
    CHECK(pool.size() == 2000);
    CHECK(pool.running_size() == 3);
}

TEST_CASE("a pool of no threads accepts tasks and never runs them") {
    std::future<void> future;
    {
        ThreadPool<> pool("T{}", 0);
        future = pool.async(nothing);
        CHECK(!pool.wait_for(1ms));
        CHECK(pool.size() == 1);
        CHECK(pool.join(0ms));
    }
    CHECK(is_broken(future));
}

TEST_CASE("a pool takes shared and unique pointers to callables, and ignores null ones") {
    std::atomic<int> runs{0};
    ThreadPool<std::shared_ptr<Job>, ThreadPolicyType::http_clients> shared("S{}", 1);
    ThreadPool<std::unique_ptr<Job>> unique("U{}", 1);
    const auto job = std::make_shared<Job>(Job{&runs});
    std::array<std::unique_ptr<Job>, 2> jobs{nullptr, std::make_unique<Job>(*job)};
    CHECK(shared.enqueue(job));
    CHECK(shared.enqueue(nullptr));
    CHECK(unique.enqueue(std::make_unique<Job>(*job)));
    CHECK(unique.enqueue_bulk(jobs.begin(), 2));
    shared.wait();
    unique.wait();
    CHECK(runs == 3);
    CHECK(job.use_count() == 1);
}

TEST_CASE("TaskWrapper holds and calls each task type") {
    std::atomic<int> runs{0};
    const Job job{&runs};
    CHECK(!TaskWrapper<std::function<void()>>());
    CHECK(!TaskWrapper<std::shared_ptr<Job>>());
    CHECK(!TaskWrapper<std::unique_ptr<Job>>());
    TaskWrapper<std::function<void()>> function(job);
    CHECK(function);
    TaskWrapper<std::shared_ptr<Job>>(std::make_shared<Job>(job))();
    TaskWrapper<std::unique_ptr<Job>>(std::make_unique<Job>(job))();
    ThreadPool<> pool("T{}", 1);
    pool.enqueue(std::move(function));
    pool.wait();
    CHECK(runs == 3);
}

TEST_CASE("a null task is accepted and ignored") {
    ThreadPool<> pool("T{}", 1);
    Gate gate(pool);
    CHECK(pool.enqueue(nullptr));
    CHECK(pool.enqueue(std::function<void()>()));
    CHECK(pool.enqueue(static_cast<void (*)()>(nullptr)));
    CHECK(pool.try_enqueue(std::function<void()>()));
    CHECK(pool.size() == 0);
    gate.open();
    CHECK(pool.async([] { return 1; }).get() == 1);
}

TEST_CASE("a task is destroyed on its worker, before the next starts, and may enqueue then") {
    ThreadPool<> pool("T{}", 1);
    std::vector<std::string> log;
    Gate gate(pool);
    pool.async([last = on_destruction([&] {
                    log.push_back(get_thread_name());
                    pool.enqueue([&log] { log.emplace_back("from the destructor"); });
                })] {});
    pool.enqueue([&log] { log.emplace_back("next"); });
    gate.open();
    pool.wait();
    CHECK(log == std::vector<std::string>{"T0", "next", "from the destructor"});
}

TEST_CASE("enqueue_bulk moves, or copies from a const iterator") {
    ThreadPool<> pool("T{}", 0);
    const auto capture = std::make_shared<int>();
    std::vector<std::function<void()>> tasks(3, task_holding(capture));
    CHECK(pool.enqueue_bulk(tasks.cbegin(), 3));
    CHECK(capture.use_count() == 7);
    CHECK(pool.enqueue_bulk(tasks.begin(), 3));
    CHECK(pool.enqueue_bulk(tasks.begin(), 0));
    CHECK(pool.size() == 6);
    pool.clear();
    CHECK(capture.use_count() == 1);
}

TEST_CASE("async copies or moves its arguments, and unwraps std::ref") {
    ThreadPool<> pool("T{}", 1);
    Gate gate(pool);
    std::string text = "before";
    Account account;
    auto copied = pool.async([](const std::string& given) { return given; }, text);
    auto moved = pool.async([](std::unique_ptr<int> n) { return *n; }, std::make_unique<int>(2));
    auto member = pool.async(&Account::add, &account, 3);
    auto reference =
        pool.async([](Account& given) -> Account& { return given; }, std::ref(account));
    auto move_only = pool.async([n = std::make_unique<int>(4)]() mutable { return std::move(n); });
    text = "after";
    gate.open();
    CHECK(copied.get() == "before");
    CHECK(moved.get() == 2);
    CHECK(member.get() == 3);
    CHECK(&reference.get() == &account);
    CHECK(*move_only.get() == 4);
}

TEST_CASE("a packaged task runs through std::function, and a copy of it is a logic_error") {
    ThreadPool<> pool("T{}", 1);
    PackagedTask<int()> task = pool.package([](int n) { return n + 1; }, 1);
    static_assert(std::is_copy_constructible_v<decltype(task)>);
    std::future<int> future = task.get_future();
    CHECK_THROWS_AS(PackagedTask<int()>{task}, std::logic_error);
    CHECK_THROWS_AS(pool.enqueue(task), std::logic_error);
    CHECK(pool.enqueue(std::function<void()>(std::move(task))));
    CHECK(future.get() == 2);
}

TEST_CASE("a throwing task costs no worker, and only an enqueued one counts as failed") {
    ThreadPool<> pool("T{}", 1);
    pool.enqueue([unique = std::make_unique<int>()] { throw Boom{}; });
    auto future = pool.async([] { throw Boom{}; });
    pool.wait();
    CHECK_THROWS_AS(future.get(), Boom);
    CHECK(pool.stats().failed == 1);
    CHECK(pool.stats().completed == 2);
    CHECK(pool.stats().threads_started == 1);
}

TEST_CASE("a task's k-th copy or move may throw, in every way of submitting") {
    using Submit = void (*)(ThreadPool<>&, std::vector<Fragile>&);
    const std::vector<Submit> ways{
        [](auto& pool, auto& tasks) { pool.enqueue(tasks[0]); },
        [](auto& pool, auto& tasks) { pool.enqueue(threadpool::Priority{1}, std::move(tasks[0])); },
        [](auto& pool, auto& tasks) { static_cast<void>(pool.try_enqueue(tasks[0])); },
        [](auto& pool, auto& tasks) { pool.async(tasks[0]); },
        [](auto& pool, auto& tasks) { pool.enqueue_bulk(tasks.begin(), tasks.size()); },
    };
    for (const Submit submit : ways) {
        ThreadPool<> pool("T{}", elastic(1, 1));
        std::atomic<int> runs{0};
        int fuse = -1;
        std::vector<Fragile> tasks(3, Fragile(fuse, runs));
        int k = 0;
        for (; runs == 0; ++k) {
            CHECK(pool.stats().submitted + pool.size() == 0);
            fuse = k;
            try {
                submit(pool, tasks);
            } catch (const Boom&) {
                CHECK(fuse == -1);
            }
            pool.wait();
        }
        CHECK(k > 1);
        CHECK(pool.stats().submitted == static_cast<std::uint64_t>(runs));
    }
}

TEST_CASE("an iterator that throws in mid-bulk submits nothing and leaks nothing") {
    struct Iterator {
        auto operator*() const {
            if (position == 2) throw Boom{};
            return [copy = capture] {};
        }
        void operator++() { ++position; }
        const std::shared_ptr<int>& capture;
        int position = 0;
    };
    ThreadPool<> pool("T{}", 1);
    const auto capture = std::make_shared<int>();
    CHECK_THROWS_AS(pool.enqueue_bulk(Iterator{capture}, 3), Boom);
    CHECK(capture.use_count() == 1);
    CHECK(pool.stats().submitted == 0);
    CHECK(pool.enqueue_bulk(Iterator{capture}, 2));
    pool.wait();
    CHECK(pool.stats().completed == 2);
}

TEST_CASE("pthread_exit or cancellation in a task ends it, and the pool keeps its strength" *
          doctest::skip(!threads_can_exit)) {
    ThreadPool<> pool("T{}", 2);
    std::atomic<int> destroyed{0};
    pool.enqueue([last = on_destruction([&] { ++destroyed; })] { exit_thread(); });
    auto future = pool.async([] {
#ifdef _WIN32
        exit_thread();
#else
        pthread_cancel(pthread_self());
        pthread_testcancel();
#endif
    });
    pool.wait();
    CHECK(destroyed == 1);
    CHECK(is_broken(future));
    CHECK(pool.stats().completed == 2);
    const Gate both_workers(pool, 2);
    CHECK(pool.threadpool_workers() == 2);
}

TEST_CASE("a worker that exits runs its stop hook, is replaced at once, and releases wait()" *
          doctest::skip(!threads_can_exit)) {
    std::atomic<int> stops{0};
    threadpool::Options options = elastic(1);
    options.on_worker_stop = [&stops](std::size_t /*index*/) { ++stops; };
    ThreadPool<> pool("T{}", options);
    pool.enqueue(exit_thread);
    until([&pool] { return pool.stats().threads_started == 2; });
    CHECK(stops == 1);
    for (int i = 0; i < 50; ++i) {
        ThreadPool<> last("T{}", 1);
        last.enqueue([&last] { last.finish(), exit_thread(); });
        last.wait();
        CHECK(last.stats().completed == 1);
    }
}

#ifdef __linux__
TEST_CASE("a finished pool's last worker wakes a sleeping wait() as it exits" *
          doctest::skip(!threads_can_exit)) {
    ThreadPool<> pool("T{}", 1);
    Latch started;
    Latch may_exit;
    pool.enqueue([&] { started.count_down(), may_exit.wait(), exit_thread(); });
    started.wait();
    pool.finish();
    std::thread waiter = blocked_thread([&pool] { pool.wait(); });
    may_exit.count_down();
    waiter.join();
    CHECK(pool.stats().completed == 1);
    CHECK(pool.join());
}
#endif

#ifndef _WIN32
TEST_CASE("workers keep the signal mask that they inherit, and their waits survive signals") {
    static std::atomic<int> handled{0};
    const auto previous = std::signal(SIGUSR1, [](int) { ++handled; });
    std::thread([] {
        sigset_t blocked;
        sigemptyset(&blocked);
        sigaddset(&blocked, SIGUSR2);
        pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
        ThreadPool<> pool("T{}", 1);
        const pthread_t worker = pool.async(pthread_self).get();
        until_all_asleep(pool);
        pthread_kill(worker, SIGUSR1);
        pool.async([&blocked] { pthread_sigmask(SIG_BLOCK, nullptr, &blocked); }).get();
        until([] { return handled == 1; });
        CHECK(sigismember(&blocked, SIGUSR2) == 1);
        CHECK(sigismember(&blocked, SIGUSR1) == 0);
        CHECK(pool.threadpool_workers() == 1);
    }).join();
    std::signal(SIGUSR1, previous);
}
#endif

TEST_CASE("an Executor submits to a pool of any task type, and outlives it") {
    auto pool = std::make_unique<ThreadPool<std::unique_ptr<Job>>>("T{}", 1);
    const threadpool::Executor executor = pool->executor();
    Latch ran;
    CHECK(executor.enqueue([&ran] { ran.count_down(); }));
    ran.wait();
    pool.reset();
    CHECK(executor.finished());
    CHECK(!executor.enqueue(nothing));
    CHECK(!executor.try_enqueue(nothing));
}

#ifdef THREADPOOL_DETAIL_ASAN
TEST_CASE("AddressSanitizer sees the end of a task's cell, and a use after it is destroyed") {
    ThreadPool<> pool("T{}", 1);
    std::array<const char*, 2> captures{};
    for (const char*& capture : captures) {
        pool.enqueue([&capture, bytes = std::array<char, 96>{}] {
            capture = bytes.data();
            CHECK(!__asan_address_is_poisoned(&bytes.back()));
            CHECK(__asan_address_is_poisoned(bytes.data() + bytes.size()));
        });
    }
    pool.wait();
    for (const char* capture : captures) CHECK(__asan_address_is_poisoned(capture));
}
#endif
