// Stops, timeouts and Tasks: what they keep, and running short.
#include "faults/every_failure.hh"
#include "support/futures.hh"
#include "threadpool/task.hh"
#include "threadpool/testing.hh"
#include "threadpool/timers.hh"

namespace {

using threadpool::Future;
using threadpool::Promise;

// A few pages of arenas and vectors are not in proportion to the work.
constexpr std::int64_t little = 100'000;

// Whether it ends with a value. Any error of the library's will do.
template <typename T>
bool has_value(Future<T> future) {
    return succeeds(
        [&future] { return future_error_of([&future] { future.get(); }) == std::error_code(); });
}

}  // namespace

TEST_CASE("races and timeouts that are answered, and stops that have gone, keep nothing") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const threadpool::StopSource parent;
    const auto round = [&] {
        std::array<Promise<void>, 2> answers;
        auto race = when_any(futures_of(answers[0].future(), timers.sleep(pool, 1h)));
        auto timed = timers.timeout(answers[1].future(), 1h);
        for (Promise<void>& answer : answers) answer.set_value();
        static_cast<void>(timers.stop_after(1h, parent.token()));
        static_cast<void>(pool.until(parent.token()).stop_token());
    };
    round();
    const std::int64_t before = allocated_bytes();
    for (int i = 0; i < large(100'000); ++i) round();
    CHECK(allocated_bytes() - before < little);
}

TEST_CASE("a stop_after that has stopped is out of its Timers, though its source lives") {
    threadpool::ManualPool pool;
    threadpool::Timers timers(pool);
    const threadpool::StopSource source = timers.stop_after(1h);
    source.request_stop();

    // A wait would move the clock to any timer that was left.
    const auto start = timers.now();
    Promise<void> never;
    CHECK_THROWS_AS(never.future().get(), threadpool::Deadlock);
    CHECK(timers.now() == start);
}

TEST_CASE("a then or a recover that returns its next turn takes constant memory") {
    struct Retry {
        Future<std::int64_t> operator()() const {
            const auto attempt = [turns = left]() -> std::int64_t {
                if (turns != 0 && turns % 1000 == 0) throw Boom();
                return turns == 0 ? allocated_bytes() : 0;
            };
            const Retry next{pool, left - 1};
            auto tried = threadpool::spawn(*pool, attempt);
            if (left == 0) return tried;
            if (left % 1000 == 0)
                return tried.recover(*pool, [next](const auto& /*error*/) { return next(); });
            return tried.then(*pool, [next](std::int64_t /*bytes*/) { return next(); });
        }

        ThreadPool<>* pool;
        int left;
    };
    ThreadPool<> pool("W", 2);
    const std::int64_t before = Retry{&pool, 1000}().get();
    CHECK(Retry{&pool, large(300'000)}().get() - before < 10 * little);
}

TEST_CASE("a pool's timers keep nothing of it once it has gone") {
    threadpool::Timers timers;
    std::vector<std::pair<Future<void>, threadpool::Timer>> kept(101);
    const auto use_pool = [&timers](auto& into) {
        ThreadPool<> pool("W", 0);
        into = {timers.sleep(pool, 1h), timers.every(pool, 1h, nothing)};
    };
    use_pool(kept[100]);
    const std::int64_t before = allocated_bytes();
    for (std::size_t i = 0; i < 100; ++i) use_pool(kept[i]);
    CHECK(allocated_bytes() - before < little);
}

TEST_CASE("a suspended Task takes under 420 bytes beside its frame") {
    constexpr std::size_t count = 100'000;
    ThreadPool<> pool("W", 1);
    std::vector<Promise<void>> events(count);
    std::vector<threadpool::Task<>> tasks(count);
    for (std::size_t i = 0; i < count; ++i) {
        tasks[i] = [](Future<void> event) -> threadpool::Task<> {
            co_await event;
        }(events[i].future());
    }
    const std::int64_t before = allocated_bytes();
    for (std::size_t i = 0; i < count; ++i) {
        spawn(pool, std::move(tasks[i]));
        if (i % 1000 == 0) pool.wait();  // What the pool keeps of a long backlog is no Task's.
    }
    pool.wait();
    CHECK(static_cast<std::size_t>(allocated_bytes() - before) / count < 420);
    for (Promise<void>& event : events) event.set_value();
    pool.wait();
}

TEST_CASE("whatever runs short, each stop, timeout and Task ends, and no function is kept") {
    for (Resource* resource : {&memory, &thread_starts}) {
        for_every_failure(*resource, [resource](auto arm) {
            const auto capture = std::make_shared<int>();
            std::atomic<int> endings{0};
            int submissions = 0;
            std::optional<threadpool::Timers> timers(std::in_place);
            ThreadPool<> pool("W", elastic(2));
            std::optional<Promise<void>> never(std::in_place);
            Future<void> unanswered = never->future();
            arm();
            const bool is_right = succeeds([&] {
                const threadpool::Executor where =
                    threadpool::keep_alive(pool).until(timers->stop_after(1h).token());
                const auto end = [&endings] { ++endings; };
                for (; submissions < 40; ++submissions)
                    where.enqueue(threadpool::or_else(end, end));
                const auto body = [&timers,
                                   capture](threadpool::Executor own) -> threadpool::Task<> {
                    const auto shared = threadpool::spawn(own, [capture] {}).share();
                    for (int i = 0; i < 20; ++i) co_await threadpool::schedule(own);
                    co_await shared;
                    co_await timers->timeout(timers->sleep(own, 0s), 1h);
                };
                const bool has_run = has_value(spawn(where, body, where));
                return !has_value(timers->timeout(unanswered.then(where, [capture] {}), 1ns)) &&
                       has_run;
            });
            never.reset();
            unanswered = {};
            pool.shutdown(1h);
            timers.reset();
            const bool failed = resource->restore();
            CHECK((is_right || failed));
            CHECK(
                (capture.use_count() == 1 && endings == submissions && is_balanced(pool.stats())));
            return failed;
        });
    }
}

TEST_CASE("with no thread to drop a finished pool's timers, its join does") {
    ThreadPool<> pool("W", 0);
    threadpool::Timers timers;
    Future<void> sleep = timers.sleep(pool, 1h);
    thread_starts.fail_after(0, Resource::never);
    pool.finish();
    CHECK((thread_starts.restore() && !sleep.ready()));
    CHECK((pool.join() && has_failed_with<std::future_error>(sleep)));
}

TEST_CASE("shutdown and the destructor make no thread to drop timers") {
    threadpool::Timers timers;
    std::array<std::optional<ThreadPool<>>, 2> pools;
    for (auto& pool : pools) {
        pool.emplace("W", 0);
        for (int i = 0; i < 3; ++i) timers.after(*pool, 1h, nothing);
    }
    const std::int64_t before = thread_starts.requests();
    CHECK(pools[0]->shutdown(1h) == 3);
    pools[1].reset();
    CHECK(thread_starts.requests() == before);
}

TEST_CASE("the frames of a Task's children are freed, however many are alive at once") {
    threadpool::ManualPool pool;
    const auto child = []() -> threadpool::Task<> { co_return; };
    const auto parent = [child]() -> threadpool::Task<> {
        std::array children{child(), child(), child()};
        for (threadpool::Task<>& each : children) co_await std::move(each);
    };
    spawn(pool, parent).get();
    const std::int64_t before = allocated_bytes();
    for (int i = 0; i < 5000; ++i) spawn(pool, parent).get();
    CHECK(allocated_bytes() - before < 100'000);
}

TEST_CASE("with no thread to drop an ending pool's timers, a wait or a clear does") {
    ThreadPool<> pool("W", 1);
    const Gate gate(pool);
    threadpool::Timers timers;
    Future<void> sleep = timers.sleep(pool, 1h);
    thread_starts.fail_after(0, Resource::never);
    pool.end();
    CHECK((thread_starts.restore() && !sleep.ready()));
    SUBCASE("wait") {
        CHECK(!pool.wait_for(0s));
    }
    SUBCASE("clear") {
        pool.clear();
    }
    REQUIRE(sleep.ready());
    CHECK(has_failed_with<std::future_error>(sleep));
}

TEST_CASE("a timer that its pool has no thread for is not destroyed on the timers' thread") {
    ThreadPool<> pool("W", threadpool::Options{1});
    threadpool::Timers timers;
    const auto destroyer_of_timer = [&timers](const threadpool::Executor& where) {
        const auto name = std::make_shared<std::promise<std::string>>();
        std::future<std::string> result = name->get_future();
        const auto note = [name] { name->set_value(get_thread_name()); };
        threadpool::Timer timer = timers.after(where, 1h, [held = on_destruction(note)] {});
        CHECK(timer.reset(0s));
        return result.get();
    };

    // The first starts the thread for callbacks, while that can still be done.
    CHECK(destroyer_of_timer(threadpool::Executor()) == "callbacks");
    thread_starts.fail_after(0, Resource::never);
    CHECK(destroyer_of_timer(pool) == "callbacks");
    CHECK(thread_starts.restore());
}
