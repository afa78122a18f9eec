// Futures, timers and coroutines: what they allocate, and running short.
#include "faults/every_failure.hh"
#include "support/eager.hh"
#include "threadpool/coroutine.hh"
#include "threadpool/timers.hh"

namespace {

Eager<int> count_refusals(threadpool::Executor where) {
    int refusals = 0;
    Resource& short_of = where.max_threads() == 1 ? thread_starts : memory;
    short_of.fail_after(0, Resource::never);
    for (int i = 0; i < long_chain; ++i) {
        try {
            co_await threadpool::schedule(where);
        } catch (const std::exception&) {
            ++refusals;
        }
    }
    short_of.restore();
    co_return refusals;
}

}  // namespace

TEST_CASE("a coroutine that is refused for lack of threads or memory may retry without end") {
    on_small_stack([](ThreadPool<>& /*own*/) {
        for (const std::size_t threads : {1U, 2U}) {
            ThreadPool<> pool("W", elastic(threads));
            CHECK(count_refusals(pool).get() == long_chain);
        }
    });
}

TEST_CASE("every future ends, with its value or an exception, and no function is kept") {
    for (Resource* resource : {&memory, &thread_starts}) {
        for_every_failure(*resource, [resource](auto arm) {
            const auto capture = std::make_shared<int>(1);
            const auto add = [capture](int sum) { return sum + *capture; };
            std::optional<threadpool::Timers> timers;
            ThreadPool<> pool("W", elastic(2));
            arm();
            const bool is_right = succeeds([&] {
                timers.emplace();
                threadpool::Future<int> chain = threadpool::spawn(pool, add, 0);
                for (int i = 0; i < 40; ++i) chain = chain.then(pool, add);
                try {
                    return std::get<0>(when_all(std::move(chain), timers->sleep(pool, 0s)).get()) ==
                           41;
                } catch (const std::future_error&) {
                    return false;
                }
            });
            timers.reset();
            pool.shutdown(1h);
            const bool failed = resource->restore();
            CHECK((is_right || failed));
            CHECK(capture.use_count() == 2);
            return failed;
        });
    }
}

TEST_CASE("a repeating timer outlasts a pool that cannot start a worker") {
    ThreadPool<> pool("W", elastic(1));
    threadpool::Timers timers;
    timers.after(pool, 1h, nothing);
    thread_starts.fail_after(0, 3);
    until(
        [&pool, timer = timers.every(pool, 1ms, nothing)] { return pool.stats().completed != 0; });
    CHECK(thread_starts.restore());
    CHECK(pool.stats().rejected == 3);
}

TEST_CASE("a step takes one allocation at most, however large its function") {
    ThreadPool<> pool("W", 0);
    threadpool::Promise<int> start;
    threadpool::Future<int> chain = start.future();
    const std::int64_t before = memory.requests();
    for (int i = 0; i < 1000; ++i) {
        chain = chain.then(pool, [large = std::array<int, 100>{}](int n) { return n + large[0]; });
    }
    CHECK(memory.requests() - before == 1000);
}

TEST_CASE("cancelled timers keep no memory") {
    ThreadPool<> pool("W", 0);
    threadpool::Timers timers;
    timers.after(pool, 1h, nothing);
    const std::int64_t before = allocated_bytes();
    {
        std::vector<threadpool::Timer> handles(100'000);
        for (threadpool::Timer& timer : handles) timer = timers.after(pool, 1h, nothing);
        for (const threadpool::Timer& timer : handles) timer.cancel();
    }
    CHECK(allocated_bytes() - before < 20'000);
}
