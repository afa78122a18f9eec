// The largest tasks, the longest timeouts, and callables that are null.
#include "support/support.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task_group.hh"

namespace {

struct Huge {
    int operator()() const { return ++*runs; }

    std::atomic<int>* runs;
    std::array<char, std::size_t{16} << 20U> bytes;
};

// Checks that `wait` does not give up, and is true after `release`.
template <typename Wait, typename Release>
void check_waits_for_ever(Wait wait, Release release) {
    auto result = std::async(std::launch::async, wait);
    CHECK(result.wait_for(2ms) == std::future_status::timeout);
    release();
    CHECK(result.get());
}

}  // namespace

TEST_CASE("a 16 MB task or item goes in through every door, from a thread with a small stack") {
    std::atomic<int> runs{0};
    const auto huge = std::make_unique<Huge>();
    huge->runs = &runs;
    threadpool::Options small_stack = elastic(1);
    small_stack.stack_size = std::size_t{2} << 20U;
    ThreadPool<> pool("T{}", small_stack);
    ThreadPool<Huge> typed("H{}", small_stack);
    ThreadPool<>("submitter", small_stack)
        .async([&] {
            CHECK(pool.enqueue(std::move(*huge)));  // NOLINT(performance-move-const-arg)
            CHECK(pool.enqueue(threadpool::Priority{1}, *huge));
            CHECK(pool.try_enqueue(*huge));
            CHECK(pool.enqueue_bulk(huge.get(), 1));
            CHECK(pool.executor().enqueue(*huge));
            CHECK(typed.enqueue(*huge));
            CHECK(pool.enqueue(pool.package(*huge)));
            CHECK(pool.async(*huge).get() > 0);
            CHECK(pool.async([](const Huge& argument) { return argument(); }, *huge).get() > 0);
            threadpool::TaskGroup group(pool);
            group.run(*huge);
            group.wait();

            ConcurrentQueue<Huge> queue;
            CHECK(queue.enqueue(*huge));
            CHECK(queue.enqueue_bulk(huge.get(), 1));
            const auto out = std::make_unique<Huge>();
            CHECK(queue.try_dequeue(*out));
            (*out)();
        })
        .get();
    pool.wait();
    typed.wait();
    CHECK(runs == 11);
}

TEST_CASE_TEMPLATE("every duration saturates", Duration, std::chrono::nanoseconds,
                   std::chrono::seconds, std::chrono::hours, std::chrono::duration<double>,
                   std::chrono::duration<std::uint64_t>) {
    using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
    struct Runner : Thread<Runner> {
        static const char* name() { return "runner"; }
        void operator()() { released.wait(); }
        Latch released;
    } runner;
    ThreadPool<> pool("T{}", elastic(1, 1));
    Gate gate(pool);
    pool.enqueue(nothing);
    const auto open = [&gate] { gate.open(); };
    const auto release = [&runner] { runner.released.count_down(); };

    SUBCASE("join") {
        pool.end();
        CHECK(!pool.join(Duration::min()));
        check_waits_for_ever([&] { return pool.join(Duration::max()); }, open);
    }
    SUBCASE("wait_for") {
        check_waits_for_ever([&] { return pool.wait_for(Duration::max()); }, open);
    }
    SUBCASE("wait_until") {
        check_waits_for_ever([&] { return pool.wait_until(Time::max()); }, open);
    }
    SUBCASE("try_enqueue_for") {
        check_waits_for_ever([&] { return pool.try_enqueue_for(Duration::max(), nothing); }, open);
    }
    SUBCASE("try_enqueue_until") {
        const threadpool::Executor executor = pool.executor();
        CHECK(!executor.try_enqueue_until(Time::min(), {}, nothing));
        check_waits_for_ever([&] { return executor.try_enqueue_until(Time::max(), {}, nothing); },
                             open);
    }
    SUBCASE("Thread::join") {
        runner.run();
        CHECK(!runner.join(Duration::min()));
        check_waits_for_ever([&] { return runner.join(Duration::max()); }, release);
    }
    SUBCASE("Thread::join, with a time") {
        runner.run();
        CHECK(!runner.join(Time::min()));
        check_waits_for_ever([&] { return runner.join(Time::max()); }, release);
    }
}

TEST_CASE("calling a null function is a bad_function_call") {
    struct Object {
        int method() const { return field; }
        int field = 0;
    } object;
    int (*const function)(int) = nullptr;
    int (Object::*const method)() const = nullptr;
    int Object::*const field = nullptr;
    ThreadPool<> pool("T{}", 1);
    // The worker lets go of the exception first: TSan cannot see libstdc++ count its owners.
    const auto get = [&pool](auto future) {
        pool.wait();
        future.get();
    };
    CHECK_THROWS_AS(get(pool.async(function, 1)), std::bad_function_call);
    CHECK_THROWS_AS(get(pool.async(std::cref(function), 1)), std::bad_function_call);
    CHECK_THROWS_AS(get(pool.async(method, object)), std::bad_function_call);
    CHECK_THROWS_AS(get(pool.async(field, &object)), std::bad_function_call);
    CHECK_THROWS_AS(get(pool.async(std::function<void()>())), std::bad_function_call);
    auto packaged = pool.package(function, 1);
    packaged();
    CHECK_THROWS_AS(packaged.get_future().get(), std::bad_function_call);
    CHECK_THROWS_AS(TaskWrapper<void (*)()>()(), std::bad_function_call);
    CHECK_THROWS_AS(TaskWrapper<std::shared_ptr<std::function<void()>>>()(),
                    std::bad_function_call);
    CHECK_THROWS_AS(threadpool::parallel_for(pool, 0, 9, function), std::bad_function_call);
    CHECK_THROWS_AS(
        static_cast<void>(threadpool::parallel_reduce(pool, 0, 9, 0, function, std::plus<>())),
        std::bad_function_call);
    CHECK_THROWS_AS(run_thread(nullptr, nullptr, {}), std::invalid_argument);
}
