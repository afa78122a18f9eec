/// @file
/// A thread pool that keeps strict order. Link thread.cc. The reference is
/// docs/reference.md.
#pragma once

#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "blocking_concurrent_queue.h"
#include "concurrent_queue.h"
#include "likely.h"
#include "thread.hh"
#include "threadpool/base/errors.hh"
#include "threadpool/counters.hh"
#include "threadpool/executor.hh"
#include "threadpool/options.hh"
#include "threadpool/packaged_task.hh"
#include "threadpool/pool/check_task.hh"
#include "threadpool/pool/scheduler_handle.hh"
#include "threadpool/pool/submit.hh"
#include "threadpool/stats.hh"
#include "threadpool/task_queue.hh"
#include "threadpool/task_wrapper.hh"
#include "threadpool_trace.h"

/// The workers of a ThreadPool<TaskType, policy>: how they report errors and events.
template <typename TaskType, ThreadPolicyType policy = ThreadPolicyType::regular>
class ThreadPoolThread {
public:
    /// Returns the hooks of the file that calls it. Only the library needs this.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    static threadpool::detail::PoolHooks hooks() noexcept {
        return {THREADPOOL_DETAIL_LOG_HOOK, THREADPOOL_DETAIL_TRACE_HOOK};
    }
};

/// Tasks start in order of priority, and of submission among equals. Each accepted task runs
/// exactly once or is counted as discarded. Every method may be called from any thread.
template <typename TaskType = std::function<void()>,
          ThreadPolicyType policy = ThreadPolicyType::regular>
class ThreadPool {
public:
    /// Starts all its workers now and keeps them. `format` gets a worker's index, as in "CH{:02}".
    /// The queue has no limit. It throws std::invalid_argument, or std::system_error if a thread
    /// cannot be made.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    ThreadPool(const char* format, std::size_t num_threads, std::size_t /*queue_size*/ = 1000)
        : executor_(Handle(format, num_threads, ThreadPoolThread<TaskType, policy>::hooks())) {}

    /// Starts workers on demand. It throws std::invalid_argument, naming the field.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    ThreadPool(const char* format, threadpool::Options options)
        : executor_(
              Handle(format, std::move(options), ThreadPoolThread<TaskType, policy>::hooks())) {}

    /// Makes `ThreadPool<>("W{}", {})` a pool with the default Options. The braces would otherwise
    /// be 0 threads.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    ThreadPool(const char* format, std::initializer_list<threadpool::detail::Nothing> /*empty*/)
        : ThreadPool(format, threadpool::Options()) {}

    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;

    /// A pool that was made with Options stops its stop_token(), and runs what is queued and what
    /// that
    /// submits. It drops those instead after finish(), or while an exception unwinds.
    ///
    /// A pool that was made with a number of threads calls finish(). If that drops tasks, their
    /// number is reported as an unhandled error.
    ///
    /// Both wait for running tasks however long they take. A task may destroy its pool.
    ~ThreadPool() { scheduler().shut_down(); }

    // Submitting. A bounded queue makes other threads wait for room.

    /// Submits `task`. Returns false if the pool has stopped, or is out of memory or threads; the
    /// task is then destroyed.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool enqueue(Function&& task) {
        return enqueue(threadpool::Priority{}, std::forward<Function>(task));
    }

    /// Behaves as enqueue(task), at that priority.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool enqueue(threadpool::Priority priority, Function&& task) {
        return threadpool::detail::enqueue<TaskType>(scheduler(), priority,
                                                     std::forward<Function>(task));
    }

    /// Moves from the iterator (copies from a const one), and takes all of the tasks or none.
    template <typename Iterator, typename = threadpool::detail::CarriedContext>
    bool enqueue_bulk(Iterator first, std::size_t count) {
        return enqueue_bulk(threadpool::Priority{}, std::move(first), count);
    }

    /// Behaves as enqueue_bulk(first, count), at that priority.
    template <typename Iterator, typename = threadpool::detail::CarriedContext>
    bool enqueue_bulk(threadpool::Priority priority, Iterator first, std::size_t count) {
        return threadpool::detail::enqueue_bulk<TaskType>(scheduler(), priority, std::move(first),
                                                          count);
    }

    /// Submits `task` if there is room. Returns false if the queue is full or the pool has stopped,
    /// and the caller's task is then untouched.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    [[nodiscard]] bool try_enqueue(Function&& task) {
        return try_enqueue(threadpool::Priority{}, std::forward<Function>(task));
    }

    /// Behaves as try_enqueue(task), at that priority.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    [[nodiscard]] bool try_enqueue(threadpool::Priority priority, Function&& task) {
        return threadpool::detail::try_enqueue<TaskType>(
            scheduler(), threadpool::detail::no_waiting, priority, std::forward<Function>(task));
    }

    /// Behaves as try_enqueue(task), but waits that long for room.
    template <typename Rep, typename Period, typename Function,
              typename = threadpool::detail::CarriedContext>
    [[nodiscard]] bool try_enqueue_for(std::chrono::duration<Rep, Period> timeout,
                                       Function&& task) {
        return try_enqueue_for(timeout, threadpool::Priority{}, std::forward<Function>(task));
    }

    /// Does the same, at that priority.
    template <typename Rep, typename Period, typename Function,
              typename = threadpool::detail::CarriedContext>
    [[nodiscard]] bool try_enqueue_for(std::chrono::duration<Rep, Period> timeout,
                                       threadpool::Priority priority, Function&& task) {
        return threadpool::detail::try_enqueue<TaskType>(
            scheduler(), threadpool::detail::deadline_after(timeout), priority,
            std::forward<Function>(task));
    }

    /// Returns a std::future of `function(args...)`. It throws std::runtime_error where enqueue
    /// would be false. Waiting for the future inside a task can deadlock; see
    /// threadpool/task_group.hh.
    template <
        typename Function, typename... Args,
        typename = std::enable_if_t<!std::is_same_v<std::decay_t<Function>, threadpool::Priority>>,
        typename = threadpool::detail::CarriedContext>
    auto async(Function&& function, Args&&... args) {
        return async(threadpool::Priority{}, std::forward<Function>(function),
                     std::forward<Args>(args)...);
    }

    /// Behaves as async(function, args...), at that priority.
    template <typename Function, typename... Args, typename = threadpool::detail::CarriedContext>
    [[nodiscard]] auto async(threadpool::Priority priority, Function&& function, Args&&... args) {
        return threadpool::detail::async(scheduler(), priority, std::forward<Function>(function),
                                         std::forward<Args>(args)...);
    }

    /// Returns a PackagedTask of `function(args...)`, without submitting it.
    template <typename Function, typename... Args>
    auto package(Function&& function, Args&&... args) {
        if constexpr (threadpool::detail::check_call<Function, Args...>()) {
            auto call = threadpool::detail::bind_call(std::forward<Function>(function),
                                                      std::forward<Args>(args)...);
            return PackagedTask<decltype(call())()>(std::move(call));
        } else {
            return PackagedTask<void()>();
        }
    }

    /// Returns a handle that submits to this pool, and may outlive it.
    [[nodiscard]] threadpool::Executor executor() const noexcept { return executor_; }

    /// Lets the pool stand wherever an Executor is wanted.
    operator const threadpool::Executor&() const noexcept { return executor_; }

    /// Behaves as Executor::until(), and needs threadpool/stop.hh.
    [[nodiscard]] threadpool::Executor until(const threadpool::StopToken& token) const {
        return executor_.until(token);
    }

    /// Behaves as Executor::stop_token(), and needs threadpool/stop.hh.
    template <typename Where = threadpool::Executor>
    [[nodiscard]] auto stop_token() const {
        return static_cast<const Where&>(executor_).stop_token();
    }

    // Waiting.

    /// Waits until no task is queued or running, and those that have run are destroyed. It throws
    /// std::logic_error on the pool's own worker, and any error that Options::on_error has kept.
    void wait() { scheduler().wait(threadpool::detail::no_deadline); }

    /// Behaves as wait(), and is false if the time runs out first.
    template <typename Rep, typename Period>
    [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().wait(threadpool::detail::deadline_after(timeout));
    }

    /// Behaves as wait_for(), until that time on its own clock.
    template <typename Clock, typename Duration>
    [[nodiscard]] bool wait_until(std::chrono::time_point<Clock, Duration> time) {
        return threadpool::detail::wait_by_clock(
            time, scheduler().time_base(),
            [pool = scheduler()](auto deadline) { return pool.wait(deadline); });
    }

    // Stopping.

    /// Runs what is queued, and what those tasks submit; then the workers leave. It returns at
    /// once.
    void end() noexcept { scheduler().end(); }

    /// Stops the pool, so that no more tasks start, and returns at once. A leaving worker or join()
    /// drops the queued ones.
    void finish() noexcept { scheduler().finish(); }

    /// Returns true once every worker has ended. It stops nothing. Any duration's max() waits for
    /// ever.
    bool join(std::chrono::milliseconds timeout = 60s) {
        return scheduler().join(threadpool::detail::deadline_after(timeout));
    }

    /// Does the same, for a timeout in any unit.
    template <typename Rep, typename Period>
    bool join(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().join(threadpool::detail::deadline_after(timeout));
    }

    /// Calls end(), then finish() if tasks are left after `timeout`, and then waits for the
    /// workers. It returns how many tasks were discarded meanwhile. It throws std::logic_error
    /// where wait() would.
    template <typename Rep, typename Period>
    std::size_t shutdown(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().drain(threadpool::detail::deadline_after(timeout));
    }

    /// Destroys the queued tasks, which breaks their futures.
    void clear() noexcept { scheduler().clear(); }

    // Controls. None interrupts a running task.

    /// Keeps the workers from starting tasks, until resume() or end(). Tasks are still accepted.
    void pause() noexcept { scheduler().set_paused(true); }

    /// Ends a pause.
    void resume() noexcept { scheduler().set_paused(false); }

    /// Changes Options::max_threads. It throws std::invalid_argument for 0, or a count below
    /// `min_threads`.
    void set_max_threads(std::size_t count) { scheduler().set_max_threads(count); }

    /// Changes Options::max_free_threads.
    void set_max_free_threads(std::size_t count) noexcept {
        scheduler().set_max_free_threads(count);
    }

    /// Changes Options::max_queued. No queued task is dropped.
    void set_max_queued(std::size_t count) noexcept { scheduler().set_max_queued(count); }

    // Queries. None takes a lock.

    /// Returns the number of queued tasks.
    std::size_t size() const noexcept { return scheduler().queued(); }

    /// Returns the number of running tasks.
    std::size_t running_size() const noexcept { return scheduler().running(); }

    /// Returns max_threads().
    std::size_t threadpool_size() const noexcept { return max_threads(); }

    /// Returns max_threads().
    std::size_t threadpool_capacity() const noexcept { return max_threads(); }

    /// Returns the number of workers that are alive.
    std::size_t threadpool_workers() const noexcept { return scheduler().workers(); }

    /// Returns the most workers that may run tasks at once, apart from spares.
    std::size_t max_threads() const noexcept { return scheduler().max_threads(); }

    /// Returns the most idle workers that are kept.
    std::size_t max_free_threads() const noexcept { return scheduler().max_free_threads(); }

    /// Returns the queue's bound, or 0 if it has none.
    std::size_t max_queued() const noexcept { return scheduler().max_queued(); }

    /// Returns whether the pool is paused.
    bool paused() const noexcept { return scheduler().paused(); }

    /// Returns true only after finish().
    bool finished() const noexcept { return scheduler().finished(); }
    /// Returns whether the pool still takes tasks from the calling thread.
    bool accepting() const noexcept { return scheduler().accepting(); }

    /// Returns the pool's counters.
    threadpool::Stats stats() const noexcept { return scheduler().stats(); }

    /// The calling thread's index, if it is a worker of this pool.
    std::optional<std::size_t> worker_index() const noexcept { return scheduler().worker_index(); }

protected:
    /// Used by ManualPool, which makes its own scheduler.
    explicit ThreadPool(const threadpool::detail::SchedulerHandle& made) noexcept
        : executor_(made) {}

private:
    using Handle = threadpool::detail::SchedulerHandle;

    const Handle& scheduler() const noexcept { return scheduler_of(executor_); }

    threadpool::Executor executor_;
};
