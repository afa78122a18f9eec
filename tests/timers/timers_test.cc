#include "threadpool/timers.hh"

#include <random>

#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/testing.hh"

namespace {

using threadpool::ManualPool;
using threadpool::Priority;
using threadpool::Timer;
using threadpool::Timers;
using Steady = std::chrono::steady_clock;

// Returns once every timer that is due has been submitted.
void until_submitted(Timers& timers) {
    ThreadPool<> pool("sync", 1);
    timers.sleep(pool, 0s).get();
}

}  // namespace

TEST_CASE("timers fire in order of time, equals in the order set, and cancelled ones never") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    std::mt19937 random(1);
    std::vector<std::pair<int, int>> expected;
    std::vector<std::pair<int, int>> fired;
    std::vector<std::pair<Timer, std::pair<int, int>>> all;
    const ManualClock::time_point start = ManualClock::now();
    for (int i = 0; i < 2000; ++i) {
        const std::pair key(1 + static_cast<int>(random() % 50), i);
        const auto record = [&fired, key] { fired.push_back(key); };
        all.emplace_back(timers.at(pool, start + std::chrono::hours(key.first), record), key);
    }
    for (const auto& [timer, key] : all) {
        if (random() % 2 == 0)
            expected.push_back(key);
        else
            REQUIRE(timer.cancel());
    }
    until_submitted(timers);
    CHECK(pool.stats().submitted == 0);
    ManualClock::ticks += std::chrono::milliseconds(50h).count();
    until([&] { return pool.stats().completed == expected.size(); });
    std::sort(expected.begin(), expected.end());
    CHECK(fired == expected);
}

TEST_CASE("a timer is never early, on any clock, and runs on its pool") {
    ThreadPool<> pool("T{}", 2);
    Timers timers;
    Latch fired(3);
    const auto not_before = [&](auto time) {
        return [&, time] {
            CHECK((decltype(time)::clock::now() >= time && pool.worker_index()));
            fired.count_down();
        };
    };
    timers.after(pool, 1h, nothing);
    timers.after(pool, 2.5ms, not_before(Steady::now() + 2.5ms));
    const auto steady = Steady::now() + 3ms;
    timers.at(pool, steady, not_before(steady));
    const auto system = std::chrono::system_clock::now() + 3ms;
    timers.at(pool, system, not_before(system));
    fired.wait();
}

TEST_CASE("zero, negative and endless delays work, and a period must be above 0") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    std::vector<int> order;
    const auto record = [&order](int i) { return [&order, i] { order.push_back(i); }; };
    const std::array endless{timers.after(pool, std::chrono::hours::max(), record(9)),
                             timers.after(pool, std::chrono::nanoseconds::max(), record(9)),
                             timers.every(pool, std::chrono::seconds::max(), record(9)),
                             timers.at(pool, Steady::time_point::max(), record(9)),
                             timers.at(pool, ManualClock::time_point::max(), record(9))};
    timers.at(pool, Steady::time_point::min(), record(0));
    timers.after(pool, 0s, record(1));
    timers.after(pool, -1s, record(2));
    timers.after(pool, std::chrono::hours::min(), record(3));
    timers.sleep(pool, 0s).then(pool, nothing).get();
    CHECK(order == numbers_below(4));
    for (const Timer& timer : endless) CHECK(timer.cancel());
    CHECK_THROWS_AS(timers.every(pool, 0s, nothing), std::invalid_argument);
    CHECK_THROWS_AS(timers.every(pool, -1s, nothing), std::invalid_argument);
    CHECK_THROWS_AS(timers.after(pool, 0s, std::function<void()>()), std::invalid_argument);
}

TEST_CASE("cancel frees the function at once, pending or submitted, and is false too late") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    const auto capture = std::make_shared<int>();
    Gate gate(pool);
    const Timer pending = timers.after(pool, 1h, task_holding(capture));
    const Timer submitted = timers.after(pool, 0s, [capture] { ++*capture; });
    const Timer done = timers.after(pool, 0s, nothing);
    until_submitted(timers);
    CHECK((pending.cancel() && submitted.cancel() && capture.use_count() == 1));
    CHECK((!pending.cancel() && !Timer().cancel()));
    gate.open();
    pool.wait();
    CHECK((*capture == 0 && !done.cancel()));
}

TEST_CASE("a repeating timer skips the beats that it misses, and survives exceptions and clear") {
    ManualPool pool(2);
    Timers timers(pool);
    int runs = 0;
    const Timer timer = timers.every(pool, 1s, [&runs] { throw Boom{++runs}; });
    pool.pause();
    pool.advance(20s);
    CHECK(pool.size() == 1);
    pool.clear();
    pool.resume();
    CHECK_THROWS_AS(pool.advance(3s), Boom);
    CHECK((runs == 3 && timer.cancel() && pool.advance(5s) == 0));
}

TEST_CASE("a repeating timer never overlaps itself, and keeps to its beats") {
    ManualPool pool(4);
    Timers timers(pool);
    const Steady::time_point start = pool.now();
    std::vector<Steady::duration> starts;
    timers.every(pool, 1s, [&] {
        starts.push_back(pool.now() - start);
        if (starts.size() == 2) pool.advance(2500ms);
    });
    pool.advance(6s);
    CHECK(starts == std::vector<Steady::duration>{1s, 2s, 5s, 6s});
}

TEST_CASE("a timer may cancel itself, set another, or destroy its Timers") {
    ThreadPool<> pool("T{}", 1);
    auto timers = std::make_unique<Timers>();
    const auto capture = std::make_shared<int>();
    Latch destroyed;
    Timer self;
    pool.pause();
    timers->after(pool, 1h, task_holding(capture));
    self = timers->every(pool, 1ms, [&, capture] {
        CHECK((self.cancel() && ++*capture == 1));
        timers->every(pool, 1ms, [&, capture] { timers.reset(), destroyed.count_down(); });
    });
    pool.resume();
    destroyed.wait();
    pool.wait();
    CHECK((capture.use_count() == 1 && !self.cancel()));
}

TEST_CASE("a refused function's destructor may destroy the Timers, on a thread of its own") {
    Latch destroyed;
    auto timers = std::make_unique<Timers>();
    timers->after({}, 0s,
                  [last = on_destruction([&] { timers.reset(), destroyed.count_down(); })] {});
    destroyed.wait();
    CHECK(!timers);
}

TEST_CASE("a full pool holds up no timer, and priorities and limits carry through") {
    ThreadPool<> pool("T{}", elastic(1, 1));
    Timers timers;
    std::string order;
    Gate gate(pool);
    pool.enqueue([&order] { order += 'b'; });
    timers.after(threadpool::strand(pool), 0s, [&order] { order += 'c'; });
    timers.after(pool.executor().with(Priority{-1}), 0s, [&order] { order += 'a'; });
    until_submitted(timers);
    gate.open();
    pool.wait();
    CHECK(order == "abc");
}

TEST_CASE("timers end with their pool or their Timers, and their futures hear of it") {
    auto pool = std::make_unique<ThreadPool<>>("T{}", 0);
    auto timers = std::make_unique<Timers>();
    Latch ended;
    timers->every(*pool, 1ms, [last = on_destruction([&ended] { ended.count_down(); })] {});
    ThreadPool<> other("O{}", 0);
    auto soon = timers->sleep(*pool, 1h);
    auto late = timers->sleep(other, 1h);
    pool.reset();
    ended.wait();
    CHECK(future_error_of([&soon] { soon.get(); }) == std::future_errc::broken_promise);
    timers.reset();
    CHECK(future_error_of([&late] { late.get(); }) == std::future_errc::broken_promise);
}

TEST_CASE("sleep and when_any make a timeout") {
    ManualPool pool;
    Timers timers(pool);
    threadpool::Promise<void> slow;
    std::vector<threadpool::Future<void>> race;
    race.push_back(slow.future());
    race.push_back(timers.sleep(pool, 1h));
    CHECK(when_any(std::move(race)).get().index == 1);
}

TEST_CASE("the end of a Timers frees a pending function, though its Timer is kept") {
    ThreadPool<> pool("W", 1);
    const auto capture = std::make_shared<int>();
    const threadpool::Timer timer = threadpool::Timers().after(pool, 1h, [capture] {});
    CHECK(capture.use_count() == 1);
    CHECK(!timer.cancel());
}

TEST_CASE("a fraction of a nanosecond makes a timer later, and a clock's reading earlier") {
    using Fraction = std::chrono::duration<double, std::nano>;
    using threadpool::detail::to_ticks;
    CHECK((to_ticks(Fraction(1.5), true) == 2 && to_ticks(Fraction(1.5), false) == 1));
    CHECK((to_ticks(Fraction(-1.5), true) == -1 && to_ticks(Fraction(-1.5), false) == -2));
}

TEST_CASE("any copy of a Timer cancels it, and one on a user's clock ends with its Timers") {
    ManualPool pool;
    std::optional<Timers> timers(std::in_place, pool);
    std::vector<Timer> copies(2, timers->after(pool, 1s, [] { FAIL("it ran"); }));
    copies.pop_back();
    CHECK((copies[0].cancel() && !std::vector(1, Timer())[0].cancel()));

    const auto capture = std::make_shared<int>();
    timers->at(pool, ManualClock::now() + 1h, [capture] {});
    timers.reset();
    CHECK(capture.use_count() == 1);
}

TEST_CASE(
    "a reset moves a pending timer later or sooner, and is false once it has been submitted") {
    ManualPool pool;
    Timers timers(pool);
    int runs = 0;
    const Timer timer = timers.after(pool, 10s, [&runs] { ++runs; });
    for (int i = 0; i < 5; ++i) {
        pool.advance(9s);
        CHECK(timer.reset(10s));
    }
    CHECK(runs == 0);
    CHECK(timer.reset(0s));
    pool.advance(0s);
    CHECK(runs == 1);
    CHECK(!timer.reset(1s));

    const Timer cancelled = timers.after(pool, 10s, [&runs] { ++runs; });
    cancelled.cancel();
    CHECK(!cancelled.reset(0s));
    CHECK(!Timer().reset(0s));
    pool.advance(1h);
    CHECK(runs == 1);
}

TEST_CASE("a repeating timer keeps its period from a reset, which its own function may make") {
    ManualPool pool;
    Timers timers(pool);
    const Steady::time_point start = timers.now();
    std::vector<long> seconds;
    Timer timer;
    timer = timers.every(pool, 10s, [&] {
        seconds.push_back(static_cast<long>((timers.now() - start) / 1s));
        if (seconds.size() == 2) CHECK(timer.reset(1s));
    });
    CHECK(timer.reset(3s));
    pool.advance(30s);
    CHECK(seconds == std::vector<long>{3, 13, 14, 24});
}

TEST_CASE("a reset wakes the timers' thread, on any clock, and never runs a timer twice") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    Latch both(2);
    const auto arrive = [&both] { both.count_down(); };
    CHECK(timers.after(pool, 1h, arrive).reset(0s));
    CHECK(timers.at(pool, std::chrono::system_clock::now() + 1h, arrive).reset(1ms));
    both.wait();

    std::atomic<int> runs{0};
    int made = 0;
    Timer timer;
    for (int i = 0; i < large(20'000); ++i) {
        if (timer.reset(1us)) continue;
        timer = timers.after(pool, 1us, [&runs] { ++runs; });
        ++made;
    }
    until([&] { return runs >= made; });
    until_submitted(timers);
    pool.wait();
    CHECK(runs == made);
}
