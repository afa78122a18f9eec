// A future's state, and the race between cancelling a timer and firing it.
#include "model/scenario.hh"
#include "threadpool/timers.hh"

namespace model {
namespace {

using threadpool::Future;
using threadpool::Promise;

template <typename T>
bool fails(Future<T>& future) try {
    future.get();
    return false;
} catch (const std::exception&) {
    return true;
}

}  // namespace

TEST_CASE("a result against a consumer that waits, times out or goes away") {
    CHECK(holds_in_long_search([] {
        Data written;
        auto promise = std::make_unique<Promise<void>>();
        Future<void> future = promise->future();
        const unsigned way = choose(3);
        together(
            [&] {
                written.set(1);
                way == 2 ? promise.reset() : promise->set_value();
            },
            [&] {
                if (way == 2) return void(future = {});
                if (way == 0 || !future.wait_for(1ms)) future.wait();
                require(written.get() == 1);
                future = {};
                promise.reset();
            });
    }));
}

TEST_CASE("a result against then, and against a second setter") {
    CHECK(holds_with_preemptions(2, [] {
        Promise<int> promise;
        Future<int> future = promise.future();
        Future<int> next;
        int wins = 0;
        const auto set = [&] {
            try {
                promise.set_value(1);
                ++wins;
            } catch (const std::future_error&) {
            }
        };
        together(set, set, [&] {
            next = future.recover({}, [](auto /*error*/) { return 0; });
            require(next.get() == 1);
        });
        require(wins == 1);
    }));
}

TEST_CASE("a worker's get against the task that it may run itself, and against finish") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 3> jobs;
        Promise<void> start;
        Pool pool("W", 1 + choose(2));
        const bool finishes = choose(3) == 0;
        Future<void> chain = start.future().then(pool, jobs[0].task()).then(pool, [&] {
            return threadpool::spawn(pool, jobs[1].task());
        });
        auto both = when_all(std::move(chain), threadpool::spawn(pool, jobs[2].task()));
        Future<bool> outer = threadpool::spawn(pool, [&both] { return fails(both); });
        together([&] { start.set_value(); }, [&] { finishes ? pool.finish() : void(); });
        if (finishes) require(pool.join(for_ever));
        if (finishes) return require(outer.ready() && jobs[0].destroyed() && jobs[2].destroyed());
        require(!outer.get());
        for (const Job& job : jobs) require(job.done());
    }));
}

TEST_CASE("when_all and when_any against two results") {
    CHECK(holds_with_preemptions(2, [] {
        std::array<Data, 2> written;
        std::array<Promise<void>, 2> promises;
        std::vector<Future<void>> futures(2);
        for (std::size_t i = 0; i < 2; ++i) futures[i] = promises[i].future();
        const auto set = [&](std::size_t i) { written[i].set(1), promises[i].set_value(); };
        together(
            [&] { set(0); }, [&] { set(1); },
            [&] {
                if (choose(2) == 0) {
                    return require(written[when_any(std::move(futures)).get().index].get() == 1);
                }
                when_all(std::move(futures)).get();
                require(written[0].get() + written[1].get() == 2);
            });
    }));
}

TEST_CASE("of a timer's cancel and its start, exactly one wins") {
    CHECK(holds_with_preemptions(1, [] {
        Job job;
        bool cancelled = false;
        {
            Pool pool("W", options(1));
            threadpool::Timers timers;
            const threadpool::Timer timer = timers.after(pool, 0s, job.task());
            if (choose(2) == 0) yield();
            cancelled = timer.cancel();
            if (cancelled) require(job.destroyed());
        }
        require(job.destroyed() && job.runs() == (cancelled ? 0 : 1));
    }));
}

TEST_CASE("a repeating timer against cancel, and against the end of its Timers") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch ran_twice;
        int runs = 0;
        Pool pool("W", options(2));
        auto timers = std::make_unique<threadpool::Timers>();
        const threadpool::Timer timer = timers->every(pool, 1ms, job.task([&] {
            if (++runs == 2) ran_twice.count_down();
        }));
        ran_twice.wait();
        together([&] { timer.cancel(); }, [&] { timers.reset(); });
        pool.wait();
        require(job.destroyed() && job.runs() >= 2);
    }));
}

TEST_CASE("a repeating timer keeps to its beats, however long each run takes") {
    CHECK(holds_in_random_schedules([] {
        Latch ran(3);
        int runs = 0;
        Pool pool("W", options(1));
        threadpool::Timers timers;
        const auto start = now();
        const threadpool::Timer timer = timers.every(pool, 1h, [&] {
            if (runs == 3) return;
            const auto late = now() - start - ++runs * 1h;
            require(late >= 0s && late < 1min);
            pass_time_until(now() + 20min);
            ran.count_down();
        });
        ran.wait();
        timer.cancel();
    }));
}

TEST_CASE("a timer wakes a thread that is going to sleep for ever") {
    CHECK(holds_with_preemptions(1, [] {
        threadpool::Timers timers;
        for (int i = 0; i < 2; ++i) {
            Future<void> refused = timers.sleep({}, 1ms);
            require(fails(refused));
        }
    }));
}

TEST_CASE("a setter that throws leaves the promise to the next") {
    struct Value {
        explicit Value(int from) : number(from) {}
        Value(const Value& other) : number(other.number) {
            yield();
            if (number == 0) throw 0;
        }
        int number;
    };
    CHECK(holds_in_random_schedules([] {
        Promise<Value> promise;
        Future<Value> future = promise.future();
        const auto set = [&promise](int number) {
            try {
                promise.set_value(Value(number));
            } catch (...) {
            }
        };
        together([&] { set(0); }, [&] { set(1); });
        set(1);
        require(future.get().number == 1);
    }));
}

TEST_CASE("a worker's get follows a chain that another worker is extending") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch both(2);
        Pool pool("W", 2);
        Future<void> chain = threadpool::spawn(pool, [&] {
            both.arrive_and_wait();
            return threadpool::spawn({}, job.task());
        });
        threadpool::spawn(pool, [&] {
            both.arrive_and_wait();
            dawdle(20);
            require(fails(chain));
        }).get();
        require(job.destroyed());
    }));
}

TEST_CASE("a timer on another clock wakes a thread that sleeps for ever") {
    struct LateClock {
        using duration = std::chrono::hours;
        using time_point = std::chrono::time_point<LateClock>;
        static time_point now() noexcept { return time_point(1000h); }
    };
    CHECK(holds_in_random_schedules([] {
        threadpool::Timers timers;
        Future<void> first = timers.sleep({}, 0ms);
        require(fails(first));
        Latch refused;
        timers.at({}, LateClock::now(), [last = on_destruction(refused)] {});
        refused.wait();
        require(now().time_since_epoch() < 1h);
    }));
}

}  // namespace model
