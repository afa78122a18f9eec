#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

namespace threadpool {

class Counters;
class SharedThreads;

// Lower runs first; equals run in the order submitted. Order is exact, so a steady supply of urgent
// tasks starves the rest, unless Options::ageing is set.
struct Priority {
    std::int64_t value = 0;
};

// What a pool does with an exception that leaves an enqueued task.
enum class OnError : std::uint8_t {
    log,      // L_EXC only.
    rethrow,  // L_EXC, and the next wait() throws the first one.
    finish,   // As rethrow, and the pool finishes.
};

// What a worker does when it runs out of tasks.
enum class Waiting : std::uint8_t {
    adaptive,  // Spins, then yields if that has been paying, then sleeps.
    sleep,     // Sleeps at once.
};

// CPUs that this process may use, by its affinity mask and cgroup quota. At least 1. Not cached.
std::size_t available_cpus() noexcept;

// The calling worker's index in its own pool, whichever that is. Nothing on any other thread.
std::optional<std::size_t> worker_index() noexcept;

// For a pool that starts its workers on demand. What a thread would inherit from its creator, they
// get from the thread that made the pool.
struct Options {
    std::size_t max_threads = available_cpus();

    // Idle workers beyond this many retire after `idle_timeout`, longest idle first.
    std::size_t max_free_threads = (std::numeric_limits<std::size_t>::max)();
    std::chrono::milliseconds idle_timeout{1000};

    // 0 is unbounded. Other threads wait for room; the pool's own tasks go over the bound instead.
    std::size_t max_queued = 0;

    OnError on_error = OnError::log;
    Waiting waiting = Waiting::adaptive;

    // Bytes that a task can use; 0 is the system's.
    std::size_t stack_size = 0;

    // Called on the worker. An index is not reused until its on_worker_stop has returned.
    std::function<void(std::size_t index)> on_worker_start{};
    std::function<void(std::size_t index)> on_worker_stop{};

    Counters* parent = nullptr;

    // The pool borrows a thread when it has work, and gives it back when it has none.
    SharedThreads* threads_from = nullptr;

    // Workers beyond max_threads, one for each that is in a Blocking scope.
    std::size_t max_spare_threads = 256;

    // Started by the constructor, and never retired.
    std::size_t min_threads = 0;

    // The CPUs that workers may use. With pinning, worker i gets only the i-th, and round again.
    std::vector<int> cpus{};
    bool pin_workers = false;

    std::optional<int> nice{};
    bool block_signals = false;  // All but those that a fault raises.

    // A queued task gains one level of priority in each such time. 0 is off.
    std::chrono::nanoseconds ageing{0};

    // Called on the worker after L_EXC, when an enqueued task throws.
    std::function<void(std::exception_ptr error)> on_exception{};
};

}  // namespace threadpool
