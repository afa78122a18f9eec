// Pools in the system's lowest class. Only Linux builds this file.
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "faults/injector.hh"
#include "support/errors.hh"
#include "support/futures.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/timers.hh"

namespace {

threadpool::Options in_background(std::size_t max_threads) {
    threadpool::Options options = elastic(max_threads);
    options.background = true;
    return options;
}

bool has_idle_cpu_class(pid_t thread = 0) {
    return sched_getscheduler(thread) == SCHED_IDLE;
}

bool has_idle_io_class() {
    constexpr int of_thread = 1;
    constexpr int idle_class = 3;
    return syscall(SYS_ioprio_get, of_thread, 0) >> 13 == idle_class;
}

bool is_background() {
    return has_idle_cpu_class() && has_idle_io_class();
}

bool is_foreground() {
    return !has_idle_cpu_class() && !has_idle_io_class();
}

struct ClassProbe : Thread<ClassProbe> {
    const std::string& name() const noexcept { return title; }
    void operator()() { was_foreground = is_foreground(); }

    std::string title = "probe";
    bool was_foreground = false;
};

// Each thread here is first needed by a background task.
bool makes_only_foreground_threads() {
    ThreadPool<> foreground("F{}", elastic(1));
    threadpool::SharedThreads shared(1);
    threadpool::Options borrowing = elastic(1);
    borrowing.threads_from = &shared;
    ThreadPool<> borrower("L{}", borrowing);
    ThreadPool<> background("B{}", in_background(1));
    const auto ask_for_threads = [&] {
        ThreadPool<> fixed("X{}", 1);
        ThreadPool<> inner("I{}", elastic(1));
        ClassProbe probe;
        probe.run();
        probe.join();
        return is_background() && probe.was_foreground && foreground.async(is_foreground).get() &&
               borrower.async(is_foreground).get() && fixed.async(is_foreground).get() &&
               inner.async(is_foreground).get();
    };
    return background.async(ask_for_threads).get();
}

// Stops a thread at whatever instruction it has reached, as a busy system would, until this goes.
// It lets the thread out of the allocator first, since that is not ours.
class Starved {
public:
    explicit Starved(pthread_t thread) {
        REQUIRE((std::signal(SIGUSR1, hold) != SIG_ERR));
        do {
            state = State::asked;
            pthread_kill(thread, SIGUSR1);
            until([] { return state != State::asked; });
        } while (state != State::held);
    }
    Starved(const Starved&) = delete;
    Starved& operator=(const Starved&) = delete;
    ~Starved() {
        state = State::released;
        until([] { return state == State::free; });
    }

private:
    enum class State : std::uint8_t { free, asked, held, released };

    static void hold(int /*signal*/) {
        if (!is_in_allocator()) {
            state = State::held;
            until([] { return state == State::released; });
        }
        state = State::free;
    }

    static inline std::atomic<State> state{State::free};
};

}  // namespace

TEST_CASE("background workers and their spares are in the lowest class, and never spin") {
    ThreadPool<> pool("B{}", in_background(1));
    const auto ask_a_spare = [&pool] {
        std::future<bool> spare = pool.async(is_background);
        const threadpool::Blocking blocking;
        return is_background() && spare.get();
    };
    CHECK(pool.async(ask_a_spare).get());
    for (int i = 0; i < 200; ++i) pool.async(nothing).get();
    CHECK(pool.stats().spin_hits == 0);
    CHECK(is_foreground());
}

TEST_CASE("background is refused together with nice or threads_from") {
    threadpool::Options options = in_background(1);
    const auto make = [&options] { const ThreadPool<> pool("B{}", options); };
    options.nice = 5;
    CHECK(contains(message_of<std::invalid_argument>(make), "background cannot be used with nice"));

    threadpool::SharedThreads shared(1);
    options.nice.reset();
    options.threads_from = &shared;
    CHECK(contains(message_of<std::invalid_argument>(make), "with threads_from"));
}

TEST_CASE("a thread that a background task asks for is not in its class") {
    CHECK(makes_only_foreground_threads());
}

TEST_CASE("a background worker that can have no deputy says so, and still runs its tasks") {
    Reports reports;
    threadpool::Options options = reports.options();
    options.background = true;
    ThreadPool<> pool("B{}", options);
    thread_starts.fail_after(1, 1);
    CHECK(pool.async(is_foreground).get());
    CHECK(thread_starts.restore());
    CHECK(reports.take().size() == 1);
}

// Neither a sanitizer nor qemu lets a forked child make threads.
#if !defined(TEST_SANITIZED) && !defined(TEST_EMULATED)
TEST_CASE("the same holds for an ordinary user, who cannot leave the lowest class") {
    const pid_t child = fork();
    if (child == 0) {
        constexpr uid_t nobody = 65534;
        if (geteuid() == 0 && setuid(nobody) != 0) _exit(2);
        _exit(makes_only_foreground_threads() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}
#endif

// A sanitizer has locks of its own.
#ifndef TEST_SANITIZED
TEST_CASE("a background task that loses its CPU at any instruction delays no foreground work") {
    threadpool::Options options = elastic(2);
    options.waiting = threadpool::Waiting::sleep;
    ThreadPool<> foreground("F{}", options);
    const threadpool::Executor serial = threadpool::strand(foreground);
    threadpool::Timers timers;
    BlockingConcurrentQueue<int> queue;
    const auto use_everything = [&] {
        foreground.async(nothing).get();
        foreground.async(threadpool::Priority{-100'000}, nothing).get();
        serial.async(nothing).get();
        threadpool::Promise<void> promise;
        threadpool::Future<void> next = promise.future().then(foreground, nothing);
        promise.set_value();
        next.get();
        timers.sleep(foreground, 1us).get();
        timers.after(foreground, 1h, nothing).cancel();
        queue.enqueue(1);
    };

    std::atomic<bool> is_over{false};
    std::atomic<int> rounds{0};
    std::promise<pthread_t> starved;
    ThreadPool<> background("B{}", in_background(1));
    background.enqueue([&] {
        use_everything();
        starved.set_value(pthread_self());
        for (; !is_over; ++rounds) {
            foreground.enqueue(nothing);
            foreground.enqueue(threadpool::Priority{-100'000}, nothing);
            serial.enqueue(nothing);
            threadpool::Promise<void> promise;
            static_cast<void>(promise.future().then(foreground, nothing));
            promise.set_value();
            timers.after(foreground, 1us, nothing);
            timers.after(foreground, 1h, nothing).cancel();
            queue.enqueue(1);
        }
    });

    const pthread_t thread = starved.get_future().get();
    for (int trial = 0; trial < 300; ++trial) {
        std::this_thread::sleep_for(std::chrono::microseconds(trial));  // It moves on meanwhile.
        const Starved meanwhile(thread);
        use_everything();
        int item = 0;
        CHECK(queue.try_dequeue(item));
    }
    until([&rounds] { return rounds > 0; });
    is_over = true;
}
#endif

TEST_CASE("a background pool that has gone leaves no thread") {
    const auto threads = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const auto before = threads();
    ThreadPool<>("B{}", in_background(1)).async(nothing).get();
    until([&] { return threads() <= before; });
    CHECK(threads() <= before);
}
