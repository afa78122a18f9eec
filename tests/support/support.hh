// Ways to order events in a test without sleeping.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <numeric>
#include <ostream>
#include <string>

#include "system.hh"
#include "threadpool.hh"

// The size of a case whose point is its size. A fifth of it shows a sanitizer as much.
template <typename Count>
constexpr Count large(Count count) {
#ifdef TEST_SANITIZED
    return count / 5;
#else
    return count;
#endif
}

class Latch {
public:
    explicit Latch(std::size_t count = 1) : count_(count) {}

    // Signals under the lock, so a waiter may destroy the latch.
    void count_down() {
        const std::lock_guard lock(mutex_);
        if (--count_ == 0) opened_.notify_all();
    }
    void wait() {
        std::unique_lock lock(mutex_);
        opened_.wait(lock, [this] { return count_ == 0; });
    }
    void arrive_and_wait() {
        count_down();
        wait();
    }

private:
    std::mutex mutex_;
    std::condition_variable opened_;
    std::size_t count_;
};

// Keeps workers inside a task until it is opened or destroyed.
class Gate {
public:
    template <typename Pool>
    explicit Gate(Pool& pool, std::size_t workers = 1) {
        for (std::size_t i = 0; i < workers; ++i) {
            const auto entered = std::make_shared<Latch>();
            REQUIRE(pool.enqueue([entered, opened = opened_] {
                entered->count_down();
                opened->wait();
            }));
            entered->wait();
        }
    }
    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;
    ~Gate() { open(); }

    void open() {
        if (opened_) std::exchange(opened_, nullptr)->count_down();
    }

private:
    std::shared_ptr<Latch> opened_ = std::make_shared<Latch>();
};

// For a state that nothing signals. If it never comes, the watchdog fails the test.
template <typename Condition>
void until(Condition condition) {
    while (!condition()) std::this_thread::yield();
}

// For a pool whose workers do not retire.
template <typename Pool>
void until_all_asleep(const Pool& pool) {
    until([&pool] {
        const threadpool::Stats stats = pool.stats();
        return stats.parks - stats.wakeups == stats.workers && stats.queued + stats.running == 0;
    });
}

// Runs `body(0)` to `body(count - 1)` on as many threads, and joins them.
template <typename Body>
void on_threads(std::size_t count, Body body) {
    std::vector<std::thread> threads;
    threads.reserve(count);
    for (std::size_t i = 0; i < count; ++i) threads.emplace_back(body, i);
    for (std::thread& thread : threads) thread.join();
}

// A capture that calls `action` when its last copy is destroyed.
template <typename Action>
std::shared_ptr<void> on_destruction(Action action) {
    return {nullptr, [action](void* /*nothing*/) { action(); }};
}

template <typename T>
bool is_ready(const std::future<T>& future) {
    return future.wait_for(0s) == std::future_status::ready;
}

template <typename T>
bool is_broken(std::future<T>& future) {
    try {
        if (is_ready(future)) future.get();
    } catch (const std::future_error& error) {
        return error.code() == std::future_errc::broken_promise;
    }
    return false;
}

// The message of the `Error` that `action` throws, or nothing.
template <typename Error, typename Action>
std::string message_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return {};
}

inline bool contains(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}

inline std::vector<int> numbers_below(int count) {
    std::vector<int> numbers(static_cast<std::size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

inline threadpool::Options elastic(std::size_t max_threads, std::size_t max_queued = 0) {
    threadpool::Options options;
    options.max_threads = max_threads;
    options.max_queued = max_queued;
    return options;
}

inline void nothing() {}

// Too large for a std::function to keep inside itself, where libc++ copies in place of a move.
inline std::function<void()> task_holding(const std::shared_ptr<int>& capture) {
    return [capture, bulk = std::array<int, 16>{}] { *capture += bulk[0]; };
}

// With libc++ on glibc, pthread_exit cannot pass a `catch (...)` in any program.
#if defined(_LIBCPP_VERSION) && defined(__GLIBC__)
inline constexpr bool threads_can_exit = false;
#else
inline constexpr bool threads_can_exit = true;
#endif

// Not derived from std::exception, so no library error can pass for it.
struct Boom {
    int code = 0;
};

// It moves only when a test moves it.
struct ManualClock {
    using duration = std::chrono::milliseconds;
    using rep = duration::rep;
    using period = duration::period;
    using time_point = std::chrono::time_point<ManualClock>;
    [[maybe_unused]] static constexpr bool is_steady = false;

    static time_point now() noexcept {
        ++readings;
        return time_point(duration(ticks));
    }

    static inline std::atomic<rep> ticks{0};
    static inline std::atomic<int> readings{0};
};

// Runs `body(pool)` on that pool's one worker, whose stack a recursion through `long_chain`
// links would overflow.
inline constexpr int long_chain = 100'000;
template <typename Body>
void on_small_stack(Body body) {
    threadpool::Options options = elastic(1);
    options.stack_size = std::size_t{512} * 1024;
    ThreadPool<> pool("small", options);
    pool.async(body, std::ref(pool)).get();
}

// The code of the std::future_error that `action` throws, or none.
template <typename Action>
std::error_code future_error_of(Action action) {
    try {
        action();
    } catch (const std::future_error& error) {
        return error.code();
    }
    return {};
}
