// Built, thread.cc too, with recorder.hh as the trace header.
#include <map>
#include <set>

#include "support/eager.hh"
#include "support/errors.hh"
#include "support/support.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace {

struct Record {
    std::vector<int> booms;
    std::vector<int> requests_at_booms;
    std::optional<threadpool::TaskInfo> last_to_throw;
    std::vector<const char*> names;
    std::size_t registered_elsewhere = 0;
    std::size_t events_on_timers_thread = 0;
    std::vector<std::string> unregistered;
    std::array<std::uint64_t, threadpool::event_count> totals{};
};

std::mutex mutex;
Record record;

Record take_record() {
    const std::lock_guard lock(mutex);
    return std::exchange(record, {});
}

struct Detached {
    struct promise_type {
        static Detached get_return_object() { return {}; }
        static std::suspend_never initial_suspend() { return {}; }
        static std::suspend_never final_suspend() noexcept { return {}; }
        static void return_void() {}
        static void unhandled_exception() { std::terminate(); }
    };
};

Detached hop(ThreadPool<>& pool, std::function<void()> then) {
    co_await threadpool::schedule(pool);
    then();
}

Eager<int> request_after(threadpool::Future<void> event) {
    co_await event;
    co_return recorder::request;
}

}  // namespace

void recorder::exception(const char* /*message*/) {
    try {
        throw;
    } catch (const Boom& boom) {
        const std::lock_guard lock(mutex);
        record.booms.push_back(boom.code);
        record.requests_at_booms.push_back(request);
        record.last_to_throw = threadpool::current_task();
    }
}

void recorder::registered(threadpool::NativeThread thread, const char* name) {
    const std::lock_guard lock(mutex);
    record.names.push_back(name);
    if (thread != native_thread()) ++record.registered_elsewhere;
}

void recorder::unregistered() {
    const std::lock_guard lock(mutex);
    record.unregistered.push_back(get_thread_name());
}

void recorder::event(threadpool::Event event, std::uint64_t amount) {
    const std::lock_guard lock(mutex);
    if (get_thread_name() == "timers") ++record.events_on_timers_thread;
    record.totals.at(static_cast<std::size_t>(event)) += amount;
}

TEST_CASE("each thread registers and unregisters before join, and its name outlives it") {
    struct Runner : Thread<Runner> {
        static std::string name() { return "runner"; }
        void operator()() {}
    } runner;
    take_record();
    runner.run();
    REQUIRE(runner.join());
    ThreadPool<> pool("CH{:02}", 2);
    pool.end();
    REQUIRE(pool.join());

    const Record seen = take_record();
    const std::multiset<std::string> expected{"runner", "CH00", "CH01"};
    CHECK((std::multiset<std::string>(seen.names.begin(), seen.names.end()) == expected));
    CHECK((std::multiset(seen.unregistered.begin(), seen.unregistered.end()) == expected));
    CHECK(seen.registered_elsewhere == 0);
}

TEST_CASE("the prefix goes on the system's name only") {
    ThreadPool<> pool("CH{:02}", 1);
    const std::string name = pool.async(system_name).get();
    CHECK(name == "App:CH00");
    CHECK(pool.async([] { return get_thread_name(); }).get() == "CH00");
}

TEST_CASE("L_EXC fires in the catch block for an enqueued task, and not for async") {
    take_record();
    ThreadPool<> pool("W", 1);
    pool.enqueue([] { throw Boom{1}; });
    CHECK_THROWS_AS(pool.async([] { throw Boom{2}; }).get(), Boom);
    pool.wait();
    CHECK(take_record().booms == std::vector{1});
}

TEST_CASE("a throwing worker hook is reported through L_EXC, and loses no task") {
    take_record();
    threadpool::Options options = elastic(1);
    options.on_worker_start = [](std::size_t) { throw Boom{1}; };
    options.on_worker_stop = [](std::size_t) { throw Boom{2}; };
    ThreadPool<> pool("W", options);
    CHECK(pool.async([] { return 7; }).get() == 7);
    pool.end();
    REQUIRE(pool.join());
    CHECK(take_record().booms == std::vector{1, 2});
}

TEST_CASE("the event hook's amounts add up to the counters") {
    take_record();
    ThreadPool<> pool("W", elastic(3));
    on_threads(3, [&pool](std::size_t) {
        for (int i = 0; i < 5000; ++i) pool.enqueue(nothing);
    });
    pool.enqueue([] { throw Boom{}; });
    threadpool::TaskGroup group(pool);
    group.run([&pool] { threadpool::parallel_invoke(pool, nothing, nothing, nothing); });
    group.wait();
    group.cancel();
    group.run(nothing);
    pool.wait();
    pool.pause();
    pool.enqueue(nothing);
    pool.finish();
    pool.enqueue(nothing);
    REQUIRE(pool.join());

    const threadpool::Stats stats = pool.stats();
    const Record seen = take_record();
    std::map<std::string, std::uint64_t> hooked;
    for (std::size_t i = 0; i < seen.totals.size(); ++i) {
        hooked[name(static_cast<threadpool::Event>(i))] = seen.totals[i];
    }
    CHECK(stats.failed + stats.rejected + stats.discarded == 4);
    CHECK(hooked["queue_wait"] > 0);
    stats.for_each([&hooked](const char* field, const auto& value) {
        using Value = std::decay_t<decltype(value)>;
        CAPTURE(field);
        if constexpr (std::is_same_v<Value, std::chrono::nanoseconds>) {
            CHECK(hooked.at(field) == static_cast<std::uint64_t>(value.count()));
        } else if constexpr (std::is_integral_v<Value>) {
            CHECK(hooked[field] == value);  // The gauges have no event, and are now 0.
        }
    });
}

TEST_CASE("the task context reaches tasks from every way of submitting") {
    ThreadPool<> pool("W", 1);
    std::vector<int> seen;
    const auto task = [&seen] { seen.push_back(recorder::request); };
    const auto next = [] { ++recorder::request; };
    threadpool::TaskGroup group(pool);
    pool.pause();
    recorder::request = 0;
    next(), pool.enqueue(threadpool::Priority{-1}, task);
    next(), pool.enqueue(task);
    next(), pool.enqueue(std::function<void()>(task));
    next(), pool.enqueue_bulk(&task, 1);
    next(), static_cast<void>(pool.try_enqueue(task));
    next(), static_cast<void>(pool.try_enqueue_for(1h, task));
    next(), pool.async(task);
    next(), pool.enqueue(pool.package(task));
    next(), pool.executor().enqueue(task);
    next(), group.run(task);
    next(), hop(pool, task);
    pool.resume();
    pool.wait();
    CHECK(seen == std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});

    ThreadPool<std::unique_ptr<std::function<void()>>> pointers("P", 1);
    next(), pointers.enqueue(std::make_unique<std::function<void()>>(task));
    pointers.wait();
    CHECK(seen.back() == 12);

    ThreadPool<> helpers("H", 2);
    Latch on_two_threads(2);
    std::atomic<int> sum{0};
    threadpool::parallel_for(helpers, 0, 2, [&](int) {
        on_two_threads.arrive_and_wait();
        sum += recorder::request;
    });
    CHECK(sum == 24);

    Latch all_three(3);
    const auto meet = [&] { all_three.arrive_and_wait(), sum += recorder::request; };
    threadpool::parallel_invoke(helpers, meet, meet, meet);
    CHECK(sum == 60);

    threadpool::TaskGroup outlasts(pool);  // Its task waits in the worker's deque.
    pool.enqueue([&] { next(), outlasts.run(task); });
    pool.wait();
    CHECK(seen.back() == 13);
}

TEST_CASE("the task context is left when a task throws") {
    int afterwards = -1;
    threadpool::Options options = elastic(1);
    options.on_worker_stop = [&afterwards](std::size_t) { afterwards = recorder::request; };
    ThreadPool<> pool("W", options);
    recorder::request = 5;
    pool.enqueue([] { throw Boom{recorder::request}; });
    pool.end();
    REQUIRE(pool.join());
    CHECK(take_record().booms.back() == 5);
    CHECK(afterwards == 0);
}

TEST_CASE("the task context covers L_EXC, on_exception and the task's destructor") {
    std::vector<int> seen;
    threadpool::Options options = elastic(1);
    options.on_exception = [&seen](auto /*error*/) { seen.push_back(recorder::request); };
    ThreadPool<> pool("W", options);
    threadpool::TaskGroup group(pool);
    const auto task = [&seen] {
        ++recorder::request;
        return [capture = on_destruction([&seen] { seen.push_back(recorder::request); })] {
            throw Boom();
        };
    };
    take_record();
    recorder::request = 0;
    pool.pause();
    pool.enqueue(task());
    pool.async(task());
    group.run(task());
    threadpool::strand(pool).enqueue(threadpool::Priority{1}, task());
    pool.resume();
    pool.wait();
    CHECK(seen == std::vector{1, 1, 2, 3, 4, 4});
    CHECK(take_record().requests_at_booms == std::vector{1, 4});
}

TEST_CASE("a task that is dropped is destroyed inside its context") {
    std::vector<int> seen;
    const auto last = [&seen] {
        ++recorder::request;
        return on_destruction([&seen] { seen.push_back(recorder::request); });
    };
    threadpool::Timers timers;
    recorder::request = 0;
    {
        ThreadPool<> pool("W", 0);
        pool.enqueue([capture = last()] {});
        pool.async([capture = last()] {});
        threadpool::spawn(pool, [capture = last()] {});
        threadpool::spawn(pool, [capture = last()]() -> threadpool::Task<> { co_return; });
        timers.after(pool, 1h, [capture = last()] {});
        recorder::request = 0;
    }
    std::sort(seen.begin(), seen.end());
    CHECK((seen == std::vector{1, 2, 3, 4, 5} && recorder::request == 0));
}

TEST_CASE("a Task is in its context after every wait, and L_EXC gets what nobody reads") {
    ThreadPool<> pool("W", 1);
    threadpool::Promise<void> event;
    take_record();
    recorder::request = 7;
    pool.pause();
    threadpool::spawn(pool, [&]() -> threadpool::Task<> {
        co_await event.future();
        co_await threadpool::schedule(pool);
        throw Boom{recorder::request + 10 * recorder::entered};
    });
    recorder::request = 0;
    pool.resume();
    pool.wait();
    event.set_value();
    pool.wait();
    CHECK((take_record().booms == std::vector{17} && pool.stats().failed == 1));
}

TEST_CASE("the events of a timer's submission are traced, and not on the timers' thread") {
    ThreadPool<> pool("W", 1);
    take_record();
    {
        threadpool::Timers timers;
        Latch fired;
        timers.after(pool, 0s, [&fired] { fired.count_down(); });
        fired.wait();
    }
    const Record seen = take_record();
    CHECK(seen.totals[static_cast<std::size_t>(threadpool::Event::submitted)] == 1);
    CHECK(seen.events_on_timers_thread == 0);
}

TEST_CASE("a lent thread registers for each loan, and a strand's events are its tasks'") {
    threadpool::SharedThreads shared(1);
    threadpool::Options options = elastic(1);
    options.threads_from = &shared;
    take_record();
    for (const char* name : {"first", "second"}) {
        ThreadPool<> pool(name, options);
        const threadpool::Executor serial = threadpool::strand(pool);
        pool.pause();
        for (int i = 0; i < 100; ++i) serial.enqueue(nothing);
        pool.shutdown(1h);
    }
    const Record seen = take_record();
    CHECK((seen.unregistered.front() == "first" && seen.unregistered.back() == "second"));
    CHECK(seen.names.size() == seen.unregistered.size());
    for (const auto event : {threadpool::Event::submitted, threadpool::Event::completed}) {
        CHECK(seen.totals[static_cast<std::size_t>(event)] == 200);
    }
}

TEST_CASE("futures, timers and awaits carry the context of whoever set them up") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const auto read = [] { return recorder::request; };
    std::array<threadpool::Promise<void>, 2> events;
    recorder::request = 1;
    auto spawned = threadpool::spawn(pool, read);
    recorder::request = 2;
    auto continued = events[0].future().then(pool, read);
    recorder::request = 3;
    auto awaited = request_after(events[1].future());
    take_record();
    recorder::request = 4;
    const threadpool::Timer timer = timers.every(pool, 1ms, [] { throw Boom(); });
    recorder::request = 0;
    for (auto& event : events) event.set_value();
    CHECK(recorder::request == 0);
    CHECK((spawned.get() == 1 && continued.get() == 2 && awaited.get() == 3));
    until([&pool] { return pool.stats().failed >= 2; });
    timer.cancel();
    pool.wait();
    const std::vector<int> logged = take_record().requests_at_booms;
    CHECK(logged == std::vector<int>(static_cast<std::size_t>(pool.stats().failed), 4));

    Latch beats(2);
    const threadpool::Timer repeating = timers.every(pool, 1ms, [&, count = 0]() mutable {
        if (++count <= 2) beats.count_down();
    });
    beats.wait();
    CHECK(pool.async([] { return recorder::entered; }).get() == 1);
    repeating.cancel();
    pool.wait();
}

TEST_CASE("L_EXC can ask which task threw, and a coroutine keeps its label from hop to hop") {
    ThreadPool<> pool("W", 1);
    const threadpool::Inspector inspector(pool);
    const auto coroutine = [](ThreadPool<>& where) -> Detached {
        const threadpool::Label label("hopping");
        co_await threadpool::schedule(where);
        co_await threadpool::schedule(where);
        where.enqueue([] { throw Boom(); });
    };
    coroutine(pool);
    pool.wait();
    CHECK(take_record().last_to_throw.value().label == "hopping");
    CHECK(inspector.by_label().at("hopping").completed == 3);
    CHECK(pool.async(threadpool::current_task).get()->label.empty());
}

TEST_CASE("L_EXC gets each exception that nobody can read, with a pool or without") {
    struct Thrower : Thread<Thrower> {
        static const char* name() { return "thrower"; }
        void operator()() const { throw Boom{4}; }
    };
    take_record();
    const std::string printed = printed_by([] {
        ThreadPool<> pool("W", 1);
        threadpool::spawn(pool, [] { throw Boom{1}; }).wait();
        pool.wait();
        threadpool::TaskGroup(pool).run([] { throw Boom{2}; });
        static_cast<void>(threadpool::or_else(nothing, [] { throw Boom{3}; }));
        Thrower().run();
    });
    CHECK(take_record().booms == std::vector{1, 2, 3, 4});
    CHECK(printed.empty());
}

TEST_CASE("a name that the register hook was given stays valid, however many follow") {
    take_record();
    std::thread([] {
        for (int i = 0; i < 11'000; ++i)
            set_thread_name("a long name, number " + std::to_string(i));
    }).join();
    CHECK(std::string(take_record().names.front()) == "a long name, number 0");
}

TEST_CASE("the thread of a Timers has exited when its destructor returns") {
    ThreadPool<> pool("W", 0);
    for (int round = 0; round < 20; ++round) {
        take_record();
        threadpool::Timers().after(pool, 1h, nothing);
        const std::vector<std::string> exited = take_record().unregistered;
        CHECK(std::count(exited.begin(), exited.end(), "timers") != 0);
    }
}
