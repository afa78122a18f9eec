/// @file
/// A pool for unit tests, with no thread and a clock of its own. See docs/testing.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>

#include "../threadpool.hh"
#include "testing/manual_handle.hh"
#include "timers.hh"

namespace threadpool {

/// What a wait throws on a ManualPool's thread, if nothing is left that could end it.
class Deadlock : public std::logic_error {
public:
    Deadlock()
        : std::logic_error(
              "threadpool: deadlock: no task is ready and no timer is set, so this wait on a "
              "ManualPool's thread would never end; a pool starts no task while 256 more than its "
              "workers are waiting") {}
};

/// A ThreadPool whose tasks run on the thread that made it, when that thread asks or waits.
/// Any wait of that thread's runs tasks, and moves the clock to the next timer when none is ready.
///
/// `Timers timers(pool)` follows its clock. Destroy the pool on the thread that made it.
class ManualPool : public detail::ManualHandle, public ThreadPool<> {
public:
    /// With one worker, tasks start in a real pool's order. With more, `seed` picks one of the
    /// orders in which that many could have run them. No workers is a std::invalid_argument.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    explicit ManualPool(std::size_t workers = 1, std::uint64_t seed = 0)
        : ManualHandle(workers, seed, ThreadPoolThread<std::function<void()>>::hooks()),
          ThreadPool(manual_scheduler()) {}

    /// Runs tasks, and the timers that are due, until none is ready. It returns how many tasks
    /// it ran. It throws std::logic_error on another thread, and rethrows the first exception
    /// that nobody could read, as wait() does.
    std::size_t run_until_idle() { return run_for(0); }

    /// Does the same, while it moves the clock on. Each timer runs at its own time. A task may call
    /// it, to stand for work that takes that long. A negative length is a std::invalid_argument.
    template <typename Rep, typename Period>
    std::size_t advance(std::chrono::duration<Rep, Period> length) {
        return run_for(detail::to_ticks(length, true));
    }

    /// Returns the time on its clock. That starts at the steady clock's time, and moves only in
    /// advance() and in waits.
    std::chrono::steady_clock::time_point now() const noexcept { return manual_now(); }
};

}  // namespace threadpool
