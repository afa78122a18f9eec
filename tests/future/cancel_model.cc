// The races between a cancel, a completion, a timeout and a shutdown.
#include "model/scenario.hh"
#include "threadpool/limit.hh"
#include "threadpool/stop/pending_work.hh"
#include "threadpool/timers.hh"

namespace model {
namespace {

using threadpool::Cancelled;
using threadpool::Executor;
using threadpool::Future;
using threadpool::Promise;
using threadpool::StopSource;

enum class Ending : std::uint8_t { value, cancelled, timed_out, other };

template <typename AnyFuture>
Ending ending_of(AnyFuture& future) try {
    future.get();
    return Ending::value;
} catch (const threadpool::TimedOut&) {
    return Ending::timed_out;
} catch (const Cancelled&) {
    return Ending::cancelled;
} catch (const std::exception&) {
    return Ending::other;
}

Executor pool_or_strand(Pool& pool) {
    return choose(2) == 0 ? pool.executor() : threadpool::strand(pool);
}

}  // namespace

TEST_CASE("a cancel against a promise's result, and against the making of its token") {
    CHECK(holds_with_preemptions(3, [] {
        Job value;
        Promise<decltype(value.task())> promise;
        auto future = promise.future();
        threadpool::StopToken token;
        together([&] { future.cancel(); },
                 [&] { token = promise.stop_token(), promise.set_value(value.task()); });
        require(future.ready());
        require(ending_of(future) == Ending::value || token.stop_requested());
        require(value.destroyed());
    }));
}

TEST_CASE("a value against its future's going, while its promise stays") {
    CHECK(holds_in_every_schedule([] {
        Job value;
        Promise<decltype(value.task())> promise;
        auto future = promise.future();
        together([&] { future = {}; }, [&] { promise.set_value(value.task()); });
        require(value.destroyed());
    }));
}

TEST_CASE("a cancel or a stop against a step's source, its worker and finish") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Promise<void> start;
        const StopSource source;
        Pool pool("W", options(1));
        const bool uses_token = choose(2) == 0;
        const bool is_paused = choose(2) == 0;
        const bool finishes = choose(3) == 0;
        const Executor where =
            pool_or_strand(pool).until(uses_token ? source.token() : threadpool::StopToken());
        if (is_paused) pool.pause();
        Future<void> future = start.future().then(where, job.task());
        together([&] { start.set_value(); },
                 [&] { uses_token ? void(source.request_stop()) : future.cancel(); },
                 [&] { finishes ? pool.finish() : void(); });
        require(!is_paused || finishes || future.ready());
        const Ending ending = ending_of(future);
        require(job.destroyed() && (ending != Ending::value || job.done()));
        require(finishes || ending != Ending::other);
        pool.shutdown(for_ever);
        require_balanced(pool);
    }));
}

TEST_CASE("a stop against the submission of a task or a step, and against the pool's destructor") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        const StopSource source;
        auto pool = std::make_unique<Pool>("W", choose(2));
        const bool destroys = choose(2) == 0;
        Executor where = pool_or_strand(*pool).until(source.token());
        together([&] { source.request_stop(); },
                 [&] {
                     choose(2) == 0 ? require(where.enqueue(job.task()))
                                    : void(threadpool::spawn(where, job.task()));
                     where = {};
                     if (destroys) pool.reset();
                 });
        if (pool) pool->wait(), require_balanced(*pool);
        require(job.destroyed());
    }));
}

TEST_CASE("a cancel, or the consumer's going, against a function that returns its next turn") {
    struct Permits {
        Future<void> operator()() const {
            return left == 0 ? end->future()
                             : threadpool::spawn(*pool, Permits{pool, end, left - 1});
        }

        Pool* pool;
        Promise<void>* end;
        int left;
    };
    CHECK(holds_in_random_schedules([] {
        Promise<void> end;
        Pool pool("W", 2);
        Future<void> future = Permits{&pool, &end, 3}();
        dawdle(40);
        const unsigned way = choose(3);
        if (way == 0) future.cancel(), require(ending_of(future) == Ending::cancelled);
        if (way == 1) future = {};
        if (way == 2) end.set_value(), require(pool.enqueue([&future] { future.get(); }));
        pool.wait();
    }));
}

TEST_CASE("when_any and when_all against two results and a cancel, or the consumer's going") {
    CHECK(holds_in_random_schedules([] {
        std::array<Job, 2> values;
        using Value = decltype(values[0].task());
        std::array<Promise<Value>, 2> promises;
        std::vector<Future<Value>> futures(2);
        for (std::size_t i = 0; i < 2; ++i) futures[i] = promises[i].future();
        const auto set = [&](std::size_t i) { promises[i].set_value(values[i].task()); };
        const auto give_up = [](auto future) {
            if (choose(2) == 0) future.cancel(), require(ending_of(future) != Ending::other);
        };
        together([&] { set(0); }, [&] { set(1); },
                 [&] {
                     choose(2) == 0 ? give_up(when_any(std::move(futures)))
                                    : give_up(when_all(std::move(futures)));
                 });
        require(values[0].destroyed() && values[1].destroyed());
    }));
}

TEST_CASE("a timeout against its step, a cancel and a shutdown") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Pool pool("W", options(1));
        std::optional<threadpool::Timers> timers(std::in_place);
        const unsigned way = choose(3);
        pool.pause();
        Future<void> future =
            timers->timeout(threadpool::spawn(pool_or_strand(pool), job.task()), choose(4) * 1ns);
        if (way == 0) {
            require(ending_of(future) == Ending::timed_out);
            pool.resume();
        } else {
            together([&] { pool.resume(); },
                     [&] { way == 1 ? future.cancel() : void(pool.shutdown(0s)); });
            require(ending_of(future) != Ending::value || job.done());
        }
        timers.reset();
        pool.shutdown(for_ever);
        require(job.destroyed() && (way != 0 || job.runs() == 0));
        require_balanced(pool);
    }));
}

TEST_CASE("a sleep or a timer that is due against a shutdown, which counts it if it is lost") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        threadpool::Timers timers;
        Pool pool("W", options(1));
        const bool is_kept = choose(2) == 0;
        if (choose(2) == 0) {
            timers.after(is_kept ? threadpool::keep_alive(pool) : pool.executor(), 0s, job.task());
        } else {
            timers.sleep(is_kept ? threadpool::keep_alive(pool) : pool.executor(), 0s)
                .then(pool, job.task());
        }
        dawdle(20);
        pool.shutdown(for_ever);
        require(job.destroyed() && pool.stats().discarded == (job.done() ? 0 : 1));
        require(!is_kept || job.done());
        require_balanced(pool);
    }));
}

TEST_CASE("setting a sleep against whatever ends it") {
    CHECK(holds_in_random_schedules([] {
        threadpool::Timers timers;
        const StopSource source;
        Pool pool("W", 0);
        const unsigned way = choose(3);
        Future<void> sleep;
        together(
            [&] {
                sleep = timers.sleep(pool.until(source.token()),
                                     choose(2) == 0 ? 0h : std::chrono::hours::max());
            },
            [&] {
                way == 0 ? pool.end() : way == 1 ? pool.finish() : void(source.request_stop());
            });
        if (choose(2) == 0) sleep.cancel();
        require(ending_of(sleep) != Ending::timed_out);
    }));
}

TEST_CASE("two threads let go of one executor with a token") {
    CHECK(holds_in_random_schedules([] {
        const threadpool::StopSource source;
        Pool pool("W", options(1));
        threadpool::Executor one = pool.until(source.token());
        threadpool::Executor other = one;
        const auto use = [](threadpool::Executor& where) {
            for (unsigned i = choose(4); i != 0; --i) require(where.enqueue([] {}));
            where = {};
        };
        together([&] { use(one); }, [&] { use(other); });
    }));
}

TEST_CASE("a pool has one of each service, which one thread at a time shuts down") {
    using threadpool::detail::Service;
    struct Counted final : Service {
        void shut_down() noexcept override { calls.set(calls.get() + 1); }
        Data calls;
    };
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", options(1));
        const threadpool::Executor where = pool;
        const auto find = [&where] {
            const Service::Make make = []() -> std::unique_ptr<Service> {
                return std::make_unique<Counted>();
            };
            return static_cast<Counted*>(service_of(scheduler_of(where), &for_ever, make));
        };
        std::array<Counted*, 2> found{};
        together([&] { found[0] = find(), pool.shutdown(for_ever); },
                 [&] { found[1] = find(), shut_services_down_again(scheduler_of(where)); });
        require(found[0] == found[1]);
    }));
}

TEST_CASE("a hold against end, from outside and from a task") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch taken;
        Pool pool("W", options(1));
        Executor kept;
        const bool is_inside = choose(2) == 0;
        if (is_inside)
            pool.enqueue([&] { kept = threadpool::keep_alive(pool), taken.count_down(); });
        bool is_accepted = false;
        together([&] { pool.end(), require(pool.join(for_ever)); },
                 [&] {
                     is_inside ? taken.wait() : void(kept = threadpool::keep_alive(pool));
                     const bool holds = kept != pool.executor();
                     is_accepted = kept.enqueue(job.task());
                     require(is_accepted || !(holds || is_inside));
                     kept = {};
                 });
        require(job.destroyed() && job.done() == is_accepted);
    }));
}

TEST_CASE("a callback's making and its destruction against the stop") {
    CHECK(holds_with_preemptions(3, [] {
        const StopSource source;
        Data calls;
        together([&] { source.request_stop(); },
                 [&] {
                     const bool was_stopped = source.stop_requested();
                     {
                         const threadpool::StopCallback callback(
                             source.token(), [&calls] { calls.set(calls.get() + 1); });
                     }
                     require(calls.get() == 1 || (calls.get() == 0 && !was_stopped));
                     calls.set(0);
                 });
        require(calls.get() == 0);
    }));
}

TEST_CASE("stop_after against its last token's going, and cancel_and_wait against a run") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Pool pool("W", options(1));
        threadpool::Timers timers;
        static_cast<void>(timers.stop_after(1ns));
        const threadpool::Timer timer = choose(2) == 0 ? timers.after(pool, 0s, job.task())
                                                       : timers.every(pool, 1ns, job.task());
        dawdle(30);
        timer.cancel_and_wait();
        require(job.destroyed());
    }));
}

TEST_CASE("a shared result against readers that wait, cancel and go") {
    CHECK(holds_in_random_schedules([] {
        Job value;
        using Value = decltype(value.task());
        Promise<Value> promise;
        auto first = promise.future().share();
        auto second = first;
        const auto read = [](threadpool::SharedFuture<Value> own) {
            const unsigned way = choose(3);
            if (way == 1) own.cancel();
            if (way != 2) require(ending_of(own) == Ending::value || way == 1);
        };
        together([&] { promise.set_value(value.task()); }, [&] { read(std::move(first)); },
                 [&] { read(std::move(second)); });
        require(value.destroyed());
    }));
}

TEST_CASE("every worker waits for one shared step, which one of them runs") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Promise<void> start;
        Pool pool("W", 2);
        const auto shared = start.future().then(pool, job.task()).share();
        for (int i = 0; i < 2; ++i) pool.enqueue([&] { shared.get(), require(job.done()); });
        dawdle(30);
        start.set_value();
        pool.wait();
    }));
}

TEST_CASE("a when_any ends with a winner that comes while it is being made") {
    CHECK(holds_with_preemptions(2, [] {
        std::array<Promise<void>, 2> promises;
        std::vector<Future<void>> futures(2);
        for (std::size_t i = 0; i < 2; ++i) futures[i] = promises[i].future();
        Future<threadpool::Indexed<void>> race;
        together([&] { promises[0].set_value(); }, [&] { race = when_any(std::move(futures)); });
        require(race.ready());
    }));
}

TEST_CASE("two threads ask for a promise's token, and a cancel stops both") {
    CHECK(holds_in_random_schedules([] {
        Promise<void> promise;
        Future<void> future = promise.future();
        std::array<threadpool::StopToken, 2> tokens;
        together([&] { tokens[0] = promise.stop_token(); },
                 [&] { tokens[1] = promise.stop_token(); }, [&] { future.cancel(); });
        require(tokens[0].stop_requested() && tokens[1].stop_requested());
    }));
}

TEST_CASE("a cancel follows a step to the future that it is returning just then") {
    CHECK(holds_in_random_schedules([] {
        Promise<void> end;
        Latch returning;
        Pool pool("W", 1);
        const auto last = [&] {
            returning.count_down();
            return end.future().then(pool, [] {});
        };
        Future<void> future =
            choose(2) == 0 ? threadpool::spawn(pool, last)
                           : threadpool::spawn(pool, [&] { return threadpool::spawn(pool, last); });
        returning.wait();
        dawdle(12);
        if (choose(2) == 0) {
            future.cancel();
            require(ending_of(future) == Ending::cancelled);
        }
        future = {};
        pool.wait();
    }));
}

TEST_CASE("one waiter for a shared step leaves, and the other still runs that step") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Promise<void> start;
        Promise<void> leave;
        Latch has_result(2);
        Pool pool("W", 2);
        const auto shared = start.future().then(pool, job.task()).share();
        pool.enqueue([&] {
            std::vector<Future<void>> race(2);
            race[0] = shared.future();
            race[1] = leave.future();
            when_any(std::move(race)).wait();
            has_result.arrive_and_wait();
        });
        pool.enqueue([&] {
            shared.get();
            has_result.count_down();
        });
        const auto set_later = [](Promise<void>& promise) {
            dawdle(150);
            promise.set_value();
        };
        together([&] { set_later(leave); }, [&] { set_later(start); });
        pool.wait();
        require(job.done());
    }));
}

TEST_CASE("cancel_and_wait sleeps until a function that is running has been destroyed") {
    CHECK(holds_in_random_schedules([] {
        Job job;
        Latch running;
        Pool pool("W", options(1));
        threadpool::Timers timers;
        const threadpool::Timer timer = timers.after(pool, 0s, job.task([&running] {
            running.count_down();
            dawdle(12);
        }));
        running.wait();
        timer.cancel_and_wait();
        require(job.done());
    }));
}

TEST_CASE("a reset to an earlier time wakes the timers' thread") {
    CHECK(holds_in_random_schedules([] {
        Latch ran;
        Pool pool("W", options(1));
        threadpool::Timers timers;
        const threadpool::Timer timer =
            timers.after(pool, std::chrono::hours::max(), [&ran] { ran.count_down(); });
        dawdle(30);
        require(timer.reset(0s));
        ran.wait();
    }));
}

TEST_CASE("a service that is shut down again sees all that the pool's tasks have done") {
    using threadpool::detail::Service;
    struct Reader final : Service {
        void shut_down() noexcept override { require(written.get() == 1); }
        Data written;
    };
    CHECK(holds_in_random_schedules([] {
        Pool pool("W", 1);
        const Executor where = pool;
        const Service::Make make = []() -> std::unique_ptr<Service> {
            return std::make_unique<Reader>();
        };
        auto* const reader = static_cast<Reader*>(service_of(scheduler_of(where), &for_ever, make));
        const auto use = [&] {
            pool.enqueue([reader] { reader->written.set(1); });
            pool.shutdown(for_ever);
        };
        const auto repeat = [&where] {
            for (int i = 0; i < 100; ++i) shut_services_down_again(scheduler_of(where));
        };
        together(use, repeat);
    }));
}

TEST_CASE("a joiner sees what was written under the last hold") {
    CHECK(holds_in_random_schedules([] {
        Data written;
        Pool pool("W", options(1));
        Executor kept = threadpool::keep_alive(pool);
        const auto let_go = [&] {
            written.set(1);
            kept = {};
        };
        const auto join = [&] {
            pool.end();
            require(pool.join(for_ever) && written.get() == 1);
        };
        together(join, let_go);
    }));
}

TEST_CASE("three waiters come and go on one shared step, while it advances") {
    CHECK(holds_in_random_schedules([] {
        Promise<void> start;
        Pool pool("W", 3);
        const Executor three = threadpool::limit(pool, 3);
        auto shared = start.future().then(pool, [] {}).share();
        for (int i = 0; i < 3; ++i) {
            three.enqueue([shared] {
                while (!shared.wait_for(1ms) && choose(3) != 0) {
                }
            });
        }
        shared = {};
        dawdle(200);
        start.set_value();
        pool.wait();
    }));
}

TEST_CASE("a future that goes or is cancelled, against its step's submission and its pool's end") {
    CHECK(holds_in_random_schedules([] {
        Promise<void> start;
        Promise<void> inner;
        auto pool = std::make_unique<Pool>("W", 1);
        Future<void> future =
            start.future().then(pool_or_strand(*pool), [&] { return inner.future(); });
        const auto run = [&] {
            start.set_value();
            pool->wait();
            pool.reset();
        };
        const auto give_up = [&] {
            dawdle(80);
            if (choose(2) == 0) future.cancel();
            future = {};
        };
        together(run, give_up);
    }));
}

}  // namespace model
