/// @file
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

/// A lower priority runs first, and equals run in the order submitted. Order is exact, so a steady
/// supply of urgent tasks starves the rest, unless Options::ageing is set.
struct Priority {
    /// Any value is valid.
    std::int64_t value = 0;
};

/// What a pool does with an unhandled exception, which is one that nobody can read.
enum class OnError : std::uint8_t {
    log,      ///< It reports it to L_EXC and on_exception, or with neither, on the standard error.
    rethrow,  ///< It reports it, and the next wait() throws the first such exception.
    finish,   ///< It does as `rethrow`, and the pool finishes.
};

/// What a worker does when it runs out of tasks.
enum class Waiting : std::uint8_t {
    adaptive,  ///< It spins, then yields if that has been paying, then sleeps.
    sleep,     ///< It sleeps at once.
};

/// Returns how many CPUs this process may use now, by its affinity mask and cgroup quota. That is
/// at least 1.
std::size_t available_cpus() noexcept;

/// Returns the calling worker's index in its own pool, or nothing on any other thread.
std::optional<std::size_t> worker_index() noexcept;

/// Settings for a pool that starts its workers on demand. What a thread would inherit from its
/// creator, they get from the thread that made the pool.
struct Options {
    /// At most this many workers run tasks at once, apart from spares. It is at least 1.
    std::size_t max_threads = available_cpus();

    /// Idle workers beyond this many retire after `idle_timeout`, longest idle first.
    std::size_t max_free_threads = (std::numeric_limits<std::size_t>::max)();

    /// A worker beyond `max_free_threads` stays this long. With `milliseconds::max()` it stays for
    /// ever.
    std::chrono::milliseconds idle_timeout{1000};

    /// At most this many tasks wait, and 0 is no bound. Other threads wait for room; the pool's own
    /// tasks go over the bound instead.
    std::size_t max_queued = 0;

    /// What happens at an unhandled exception.
    OnError on_error = OnError::log;

    /// Whether an idle worker may spin before it sleeps.
    Waiting waiting = Waiting::adaptive;

    /// A task can use this many bytes of stack. With 0, it has the system's default, or 2 MB if
    /// that is more.
    std::size_t stack_size = 0;

    /// A worker calls this as it starts. An index is not reused until its on_worker_stop has
    /// returned.
    std::function<void(std::size_t index)> on_worker_start{};

    /// A worker calls this as it leaves. An exception from either hook is unhandled.
    std::function<void(std::size_t index)> on_worker_stop{};

    /// The pool's counts are added to these, unless this is null.
    Counters* parent = nullptr;

    /// The pool borrows a thread when it has work, and gives it back when it has none.
    SharedThreads* threads_from = nullptr;

    /// There may be this many workers beyond max_threads, one for each that is in a Blocking scope.
    std::size_t max_spare_threads = 256;

    /// The constructor starts this many workers, and they never retire.
    std::size_t min_threads = 0;

    /// Workers may use these CPUs. If it is empty, they inherit the constructing thread's.
    std::vector<int> cpus{};

    /// If it is true, worker i runs only on the i-th of the CPUs, and round again.
    bool pin_workers = false;

    /// Workers get this nice value, from -20 to 19. By default they inherit it.
    std::optional<int> nice{};
    bool block_signals = false;  ///< Workers block all signals but those that a fault raises.

    /// A queued task gains one level of priority in each such time. 0 is off.
    std::chrono::nanoseconds ageing{0};

    /// Gets each unhandled exception, after L_EXC. It is called on the thread that finds that
    /// nobody can read the exception, which may be any.
    std::function<void(std::exception_ptr error)> on_exception{};

    /// Workers run in the system's lowest class for CPU and I/O, so any other thread takes a core
    /// from them at once. They never spin. It cannot be used with `nice` or `threads_from`. See
    /// docs/guides/background.md.
    bool background = false;
};

}  // namespace threadpool
