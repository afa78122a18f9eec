// Thread, and thread names.
#include "support/support.hh"

static_assert(static_cast<int>(ThreadPolicyType::doc_matchers) == 4);
static_assert(static_cast<int>(ThreadPolicyType::binary_clients) == 13);

namespace {

struct FirstBase {
    std::function<void()> body;
};

struct Runner : FirstBase, Thread<Runner, ThreadPolicyType::logging> {
    Runner() = default;
    explicit Runner(std::function<void()> action) : FirstBase{std::move(action)} { run(); }
    static const char* name() { return "runner"; }
    void operator()() { std::function<void()>{body}(); }  // A copy, so the Runner may be moved.
};

}  // namespace

TEST_CASE("a Thread that never ran joins at once") {
    Runner runner;
    CHECK(runner.join(0ms));
    CHECK(runner.join(std::chrono::steady_clock::now()));
}

TEST_CASE("Thread::join stops nothing and can be retried; run does nothing while running") {
    Latch release;
    std::atomic<int> runs{0};
    Runner runner([&] {
        ++runs;
        CHECK(get_thread_name() == "runner");
        release.wait();
    });
    runner.run();
    CHECK(!runner.join(1ms));
    release.count_down();
    on_threads(3, [&](std::size_t) { CHECK(runner.join(std::chrono::milliseconds::max())); });
    CHECK(runs == 1);
    runner.run();
    CHECK(runner.join());
    CHECK(runs == 2);
}

TEST_CASE("Thread::join rethrows once, even after the thread has ended") {
    Latch ended;
    Runner runner([&ended] {
        thread_local const auto last = on_destruction([&ended] { ended.count_down(); });
        throw Boom{};
    });
    ended.wait();
    CHECK_THROWS_AS(runner.join(), Boom);
    CHECK(runner.join());
}

TEST_CASE("Thread::join waits for thread_local destructors") {
    Latch in_destructor;
    Latch release;
    Runner runner([&] {
        thread_local const auto last = on_destruction([&] {
            in_destructor.count_down();
            release.wait();
        });
    });
    in_destructor.wait();
    CHECK(!runner.join(1ms));
    release.count_down();
    CHECK(runner.join());
}

TEST_CASE("a moved Thread's join follows the run") {
    Latch started;
    Latch release;
    Runner first([&] {
        started.count_down();
        release.wait();
    });
    started.wait();
    Runner second(std::move(first));
    Runner third;
    third = std::move(second);
    CHECK(!third.join(0ms));
    release.count_down();
    CHECK(third.join());
}

TEST_CASE("a Thread whose body calls pthread_exit can be joined" *
          doctest::skip(!threads_can_exit)) {
    Runner runner([] { exit_thread(); });
    CHECK(runner.join());
}

TEST_CASE("run_thread runs a routine") {
    Latch ran;
    run_thread(
        [](void* latch) -> void* {
            CHECK(get_thread_name() == "???");
            static_cast<Latch*>(latch)->count_down();
            return nullptr;
        },
        &ran, ThreadPolicyType::regular);
    ran.wait();
}

TEST_CASE("a worker's name has its index, unless the format has no place for one") {
    const auto name_in = [](const char* format) {
        return ThreadPool<>(format, 1).async([] { return get_thread_name(); }).get();
    };
    CHECK(name_in("CH{:02}") == "CH00");
    CHECK(name_in("plain") == "plain");
}

TEST_CASE("a malformed or null name format is an invalid_argument that names it") {
    for (const char* format : {"W{", "W{}{}", "W{:s}"}) {
        CHECK(
            contains(message_of<std::invalid_argument>([&] { ThreadPool<>(format, 1); }), format));
        CHECK_THROWS_AS(ThreadPool<>(format, elastic(1)), std::invalid_argument);
    }
    CHECK(contains(message_of<std::invalid_argument>([] { ThreadPool<>(nullptr, 0); }), "null"));
}

TEST_CASE("a long name is shortened for the system, on a character boundary, keeping the index") {
    const auto names = [](const char* format) {
        ThreadPool<> pool(format, 13);  // The newest sleeper, 12, is the one woken.
        return pool.async([] { return std::pair(get_thread_name(), system_name()); }).get();
    };
    CHECK(names("a-very-long-worker-{}").first == "a-very-long-worker-12");
    CHECK(names("a-very-long-worker-{}").second == "a-very-long-w12");
    CHECK(names("{}-a-very-long-worker").second == "12-a-very-long-");
    CHECK(names("éééééééééé{}").second == "éééééé12");
    CHECK(names("éééééééééé").second == "ééééééé");
    CHECK(names("a-very-long-worker-{}-v2").second == "a-very-long-w12");
}

TEST_CASE("a name outlives its thread and a rename, and is not inherited with the id") {
    std::thread::id id;
    const std::string* first_name = nullptr;
    std::thread([&] {
        id = std::this_thread::get_id();
        set_thread_name("the first name, too long for a short string");
        first_name = &get_thread_name();
        set_thread_name("second");
    }).join();
    CHECK(*first_name == "the first name, too long for a short string");
    CHECK(get_thread_name(id) == "second");
    std::thread([] {
        CHECK(get_thread_name() == "???");
        CHECK(get_thread_name(std::this_thread::get_id()) == "???");
    }).join();
    CHECK(get_thread_name(std::thread::id()) == "???");
}

TEST_CASE("a name stays valid while it is in use, and for 10,000 others after that") {
    Latch named;
    Latch release;
    std::thread keeper([&] {
        set_thread_name("a name that is in use for as long as its thread");
        const std::string& own = get_thread_name();
        named.count_down();
        release.wait();
        CHECK(own == "a name that is in use for as long as its thread");
    });
    named.wait();
    std::thread([] {
        for (int round = 0; round < 2; ++round) {
            set_thread_name("a name that is soon given up for others");
            const std::string& old = get_thread_name();
            for (int i = 0; i < 10'000; ++i) set_thread_name(std::to_string(round * 10'000 + i));
            CHECK(old == "a name that is soon given up for others");
        }
    }).join();
    release.count_down();
    keeper.join();
}
