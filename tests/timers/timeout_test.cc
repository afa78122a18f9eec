// Timeouts, and timers that are on time whatever the pools and users' code do.
#include "support/futures.hh"
#include "threadpool/testing.hh"

using threadpool::Future;
using threadpool::Promise;
using threadpool::StopSource;
using threadpool::TimedOut;
using threadpool::Timers;

TEST_CASE("a sleep wins its race while every worker is busy") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    const Gate gate(pool);
    CHECK(when_any(futures_of(threadpool::spawn(pool, nothing), timers.sleep(pool, 1ms)))
              .get()
              .index == 1);
    timers.sleep(pool, 1ms).get();
}

TEST_CASE("a timeout fires on a busy pool, and by then its step will never start") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    for (int round = 0; round < 20; ++round) {
        Gate gate(pool);
        bool has_run = false;
        auto timed = timers.timeout(threadpool::spawn(pool, [&has_run] { has_run = true; }), 100us);
        CHECK_THROWS_AS(timed.get(), TimedOut);
        gate.open();
        pool.wait();
        REQUIRE(!has_run);
    }
    CHECK(pool.stats().discarded == 20);
}

TEST_CASE("a timeout does not wait for a running function, and stops a promise's token") {
    ThreadPool<> pool("T{}", 2);
    Timers timers;
    Latch started;
    Latch go_on;
    Future<void> slow = threadpool::spawn(pool, [&] { started.count_down(), go_on.wait(); });
    started.wait();
    Promise<void> promise;
    const threadpool::StopToken token = promise.stop_token();
    auto timed = timers.timeout(when_all(futures_of(std::move(slow), promise.future())), 1ms);
    const auto says_why = [](const std::exception_ptr& error) {
        CHECK(message_of<threadpool::Cancelled>([&] { std::rethrow_exception(error); }) ==
              "threadpool: timed out");
    };
    timed.recover(pool, says_why).get();
    CHECK(token.stop_requested());
    go_on.count_down();
    pool.wait();
}

TEST_CASE("a timeout that is beaten passes on a value or an exception, even without its Timers") {
    ThreadPool<> pool("T{}", 1);
    std::optional<Timers> timers(std::in_place);
    Promise<std::unique_ptr<int>> value;
    Promise<int> error;
    Promise<int> ready;
    ready.set_value(3);
    auto with_value = timers->timeout(value.future(), 1h);
    auto with_error = timers->timeout(error.future(), std::chrono::hours::max());
    CHECK(timers->timeout(ready.future(), -1s).get() == 3);
    CHECK(future_error_of([&] { static_cast<void>(timers->timeout(Future<int>(), 1s)); }) ==
          std::future_errc::no_state);
    value.set_value(std::make_unique<int>(7));
    timers.reset();
    error.set_exception(std::make_exception_ptr(Boom()));
    CHECK(*with_value.get() == 7);
    CHECK_THROWS_AS(with_error.get(), Boom);
}

TEST_CASE("the only worker runs the step behind a timeout that it waits for") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    CHECK(pool.async([&] {
                  return timers.timeout(threadpool::spawn(pool, [] { return 7; }), 1h).get();
              })
              .get() == 7);
}

TEST_CASE("stop_after stops when it is due, when it is told to, or with its parent") {
    threadpool::ManualPool pool;
    Timers timers(pool);
    pool.pause();
    const auto start = pool.now();
    const threadpool::StopToken soon = timers.stop_after(2s).token();
    CHECK_THROWS_AS(spawn(pool.until(soon), nothing).get(), threadpool::Cancelled);
    CHECK(pool.now() - start == 2s);

    const StopSource parent;
    const StopSource child = timers.stop_after(1h, parent.token());
    CHECK((timers.stop_after(1h).request_stop() && !child.stop_requested()));
    parent.request_stop();
    CHECK((child.stop_requested() && timers.stop_after(1h, parent.token()).stop_requested()));
}

TEST_CASE("cancel_and_wait waits for a run, unless that run calls it") {
    ThreadPool<> pool("T{}", 1);
    Timers timers;
    const auto capture = std::make_shared<int>();
    Latch started;
    std::atomic<bool> is_cancelling{false};
    const threadpool::Timer slow = timers.every(pool, 1ms, [&, capture] {
        if (++*capture == 1) started.count_down();
        until([&] { return is_cancelling.load(); });
    });
    started.wait();
    is_cancelling = true;
    CHECK((slow.cancel_and_wait() && capture.use_count() == 1));
    CHECK((!slow.cancel_and_wait() && !threadpool::Timer().cancel_and_wait()));

    threadpool::Timer own;
    Latch destroyed;
    pool.pause();
    own = timers.every(pool, 1ms, [&, last = on_destruction([&] {
                                          own.cancel_and_wait(), destroyed.count_down();
                                      })] { CHECK(own.cancel_and_wait()); });
    pool.resume();
    destroyed.wait();
    pool.wait();
}

namespace {

// User code that says where it runs, and does not return until the test is over.
class Stuck {
public:
    static constexpr std::size_t places = 6;

    void operator()() {
        CHECK(get_thread_name() != "timers");
        entered.count_down();
        released.wait();
    }

    Latch entered{places};
    Latch released;
};

Stuck* stuck_in_clock = nullptr;

struct StuckClock {
    using duration = std::chrono::seconds;
    using time_point = std::chrono::time_point<StuckClock>;

    static time_point now() {
        if (stuck_in_clock) (*std::exchange(stuck_in_clock, nullptr))();
        return {};
    }
};

}  // namespace

TEST_CASE("no user code runs on the timers' thread, or delays another timer") {
    Stuck stuck;
    const auto held = [&stuck] { return on_destruction([&stuck] { stuck(); }); };
    ThreadPool<> pool("T{}", 1);
    ThreadPool<> paused("P{}", 1);
    ThreadPool<> stopped("S{}", 1);
    paused.pause();
    stopped.finish();
    std::array<Promise<void>, 2> promises;
    Promise<std::shared_ptr<void>> with_value;
    with_value.set_value(held());
    const threadpool::StopCallback on_cancel(promises[0].stop_token(), std::ref(stuck));
    std::optional<threadpool::StopCallback<std::reference_wrapper<Stuck>>> on_stop;
    Timers timers;

    stuck_in_clock = &stuck;
    timers.at(pool, StuckClock::time_point(1s), nothing);

    // A thread that is slow to set these up finds them due, and gets stuck itself.
    std::vector<std::thread> setters;
    setters.emplace_back([&] { static_cast<void>(timers.timeout(promises[0].future(), 20ms)); });
    setters.emplace_back([&] {
        static_cast<void>(timers.timeout(threadpool::spawn(paused, [last = held()] {}), 20ms));
    });
    setters.emplace_back(
        [&] { on_stop.emplace(timers.stop_after(20ms).token(), std::ref(stuck)); });
    setters.emplace_back([&] { timers.sleep(pool, 20ms).then(stopped, [last = held()] {}); });
    setters.emplace_back([&] {
        when_all(timers.sleep(pool, 20ms), with_value.future())
            .recover(pool,
                     [](auto) -> std::tuple<std::monostate, std::shared_ptr<void>> { return {}; });
    });
    stuck.entered.wait();

    timers.sleep(pool, 1ms).then(pool, nothing).get();
    CHECK(when_any(futures_of(promises[1].future(), timers.sleep(pool, 1ms))).get().index == 1);
    Latch stopped_in_time;
    const threadpool::StopCallback last(timers.stop_after(1ms).token(),
                                        [&] { stopped_in_time.count_down(); });
    stopped_in_time.wait();
    stuck.released.count_down();
    for (std::thread& setter : setters) setter.join();
}

TEST_CASE("a deadline of zero or less has passed when the call returns") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    for (const std::chrono::seconds delay : {0s, -1s, std::chrono::seconds::min()}) {
        CHECK(timers.stop_after(delay).stop_requested());
        const Gate gate(pool);
        auto late = timers.timeout(threadpool::spawn(pool, [] { FAIL("it is late"); }), delay);
        CHECK(has_failed_with<threadpool::TimedOut>(late));
    }
}
