// When a thread spins, yields or stands by. The model's clock makes that exact.
#include "model/number_queue.hh"
#include "threadpool/pool/spinning.hh"
#include "threadpool/timers/timer_queue.hh"

namespace model {
namespace {

using std::chrono::nanoseconds;
using threadpool::detail::AdaptiveWait;
using threadpool::detail::Pacer;
using threadpool::detail::SchedulerHandle;

void pass(nanoseconds time) {
    pass_time_until(now() + time);
}

// The rest of the machine, as one thread sees it.
struct Surroundings {
    Surroundings() {
        on_spin = [this](nanoseconds length) { wait(length), spun += length; };
        on_yield = [this] { wait(yield_time), ++yields; };
    }
    Surroundings(const Surroundings&) = delete;
    Surroundings& operator=(const Surroundings&) = delete;
    ~Surroundings() { queue.drop_all(); }

    void push(int tasks) {
        for (; tasks != 0; --tasks) require(queue.put(0, 0));
    }

    void wait(nanoseconds length) {
        pass(length);
        push(pushes_per_wait);
        queue.take(pops_per_wait);
    }

    // The advice after some tasks of that length, while other workers take `others` for each.
    Pacer::Advice work(Pacer& pacer, int tasks, nanoseconds length, int others = 0) {
        Pacer::Advice advice = Pacer::Advice::go_on;
        for (; tasks != 0; --tasks) {
            require(advice == Pacer::Advice::go_on);
            push(1 + others);
            queue.take(1 + others);
            if (length != 0ns) pass(length);
            advice = pacer.advise(queue);
        }
        return advice;
    }

    NumberQueue queue;
    nanoseconds yield_time = 10us;
    int pushes_per_wait = 0;
    int pops_per_wait = 0;
    nanoseconds spun{};
    int yields = 0;
};

bool holds_alone(const std::function<void(Surroundings&)>& scenario) {
    const bool held = holds_in_every_schedule([&scenario] {
        Surroundings surroundings;
        scenario(surroundings);
    });
    on_spin = nullptr;
    on_yield = nullptr;
    return held;
}

void submit_nothing(const SchedulerHandle& pool) {
    require(threadpool::detail::enqueue<std::function<void()>>(pool, {}, [] {}));
}

}  // namespace

TEST_CASE("a worker spins long while that finds work, and longer where wakeups are slow") {
    CHECK(holds_alone([](Surroundings& around) {
        AdaptiveWait wait;
        const auto spin = [&](bool pays) {
            around.spun = {};
            require(wait.spin([&] { return pays && around.spun > 5us; }) == pays);
            return around.spun;
        };
        require(wait.spin([] { return true; }) && around.spun < 2us);
        for (int i = 0; i < 20; ++i) require(spin(true) < 20us);
        for (int i = 0; i < 30; ++i) wait.on_wakeup(30us);
        require(spin(false) > 80us);
        for (int i = 0; i < 12; ++i) spin(false);
        require(spin(false) < 2us);
    }));
}

TEST_CASE("a worker yields only while other threads run, and not after losing some time slices") {
    CHECK(holds_alone([](Surroundings& around) {
        AdaptiveWait wait;
        const auto yields_for = [&](nanoseconds yield_time, bool pays) {
            around.yield_time = yield_time;
            require(wait.yield(around.queue, [pays] { return pays; }) == pays);
            return std::exchange(around.yields, 0);
        };
        require(yields_for(10us, true) == 1 && yields_for(10us, false) == 2);
        require(yields_for(0us, false) == 1);
        require(yields_for(1ms, true) == 1);
        require(yields_for(1ms, false) == 1 && yields_for(10us, false) == 0);
        pass(1s);
        require(yields_for(10us, false) == 2);
    }));
}

TEST_CASE("a worker batches only short tasks behind a flood, and tries ever less often in vain") {
    CHECK(holds_alone([](Surroundings& around) {
        Pacer pacer;
        require(around.work(pacer, 4, 0us) == Pacer::Advice::batch);
        around.pushes_per_wait = 20;
        pacer.batch(around.queue);
        require(std::exchange(around.spun, {}) > 10us);
        around.pushes_per_wait = 0;
        around.queue.drop_all();
        for (const int tasks : {3, 4, 6, 10}) {
            require(around.work(pacer, tasks, 0us) == Pacer::Advice::batch);
            pacer.batch(around.queue);
            require(std::exchange(around.spun, {}) < 3us);
        }
        require(around.work(pacer, 40, 5us) == Pacer::Advice::go_on);
    }));
}

TEST_CASE("a worker stands by for as long as the others keep the pace up") {
    CHECK(holds_alone([](Surroundings& around) {
        Pacer pacer;
        around.yield_time = 1ms;
        require(around.work(pacer, 4, 0us, 1) == Pacer::Advice::stand_by);
        pacer.stand_by(around.queue);
        require(around.yields == 1);
    }));
}

TEST_CASE("with tasks a little longer, it stands by only if it shares them with one other") {
    CHECK(holds_alone([](Surroundings& around) {
        const auto advice_for = [&around](nanoseconds length, int others) {
            Pacer pacer;
            return around.work(pacer, 4, length, others);
        };
        require(advice_for(2us, 1) == Pacer::Advice::stand_by);
        require(advice_for(2us, 0) == Pacer::Advice::go_on);
        require(advice_for(2us, 3) == Pacer::Advice::go_on);
        require(advice_for(5us, 1) == Pacer::Advice::go_on);
    }));
}

TEST_CASE("a producer never yields, even in a flood where another draws tickets beside it") {
    CHECK(holds_alone([](Surroundings& around) {
        static const SchedulerHandle* rival = nullptr;  // It submits while the producer does.
        const auto trace = [](threadpool::Event /*event*/, std::uint64_t /*amount*/) noexcept {
            if (rival) submit_nothing(*std::exchange(rival, nullptr));
        };
        const auto yields_for = [&](nanoseconds gap, bool has_rival) {
            const SchedulerHandle pool("W", 0, {nullptr, trace});
            for (int i = 0; i < 200; ++i) {
                rival = has_rival ? &pool : nullptr;
                submit_nothing(pool);
                if (gap != 0ns) pass(gap);
            }
            pool.clear();
            return std::exchange(around.yields, 0);
        };
        require(yields_for(0us, true) == 0 && yields_for(0us, false) == 0);
    }));
}

TEST_CASE("the timers' thread wakes earlier after it was late, and less so after it was not") {
    threadpool::detail::EarlyWakeup early;
    const threadpool::detail::Deadline due(1s);
    early.learn(true);
    const auto after_late = early.wakeup_for(due);
    early.learn(false);
    CHECK((after_late < early.wakeup_for(due) && early.wakeup_for(due) < due));
}

}  // namespace model
