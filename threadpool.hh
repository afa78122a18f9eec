// A thread pool that keeps strict order. Link thread.cc. The reference is docs/reference.md.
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
#include "threadpool/counters.hh"
#include "threadpool/detail/bound_call.hh"
#include "threadpool/detail/errors.hh"
#include "threadpool/detail/scheduler_handle.hh"
#include "threadpool/detail/submit.hh"
#include "threadpool/executor.hh"
#include "threadpool/options.hh"
#include "threadpool/packaged_task.hh"
#include "threadpool/stats.hh"
#include "threadpool/task_queue.hh"
#include "threadpool/task_wrapper.hh"
#include "threadpool_trace.h"

// The workers of a ThreadPool<TaskType, policy>: how they report errors and events.
template <typename TaskType, ThreadPolicyType policy = ThreadPolicyType::regular>
class ThreadPoolThread {
public:
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    static threadpool::detail::PoolHooks hooks() noexcept {
        const auto log_exception = []() noexcept {
            THREADPOOL_DETAIL_TRY {
                L_EXC("ERROR: A task or hook on a pool's worker threw an exception");
            }
            THREADPOOL_DETAIL_CATCH(...) {
                // The logger threw as well, and there is nowhere left to say so.
            }
        };
        return {log_exception, THREADPOOL_DETAIL_TRACE_HOOK};
    }
};

// Tasks start in order of priority, and of submission among equals. Each accepted task runs exactly
// once or is counted as discarded. Every method may be called from any thread.
template <typename TaskType = std::function<void()>,
          ThreadPolicyType policy = ThreadPolicyType::regular>
class ThreadPool {
public:
    // Starts all its workers now and keeps them. `format` gets a worker's index, as in "CH{:02}".
    // The queue has no limit. Throws std::invalid_argument, or std::system_error if a thread cannot
    // be made.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    ThreadPool(const char* format, std::size_t num_threads, std::size_t /*queue_size*/ = 1000)
        : executor_(Handle(format, num_threads, ThreadPoolThread<TaskType, policy>::hooks())) {}

    // Starts workers on demand. Throws std::invalid_argument, naming the field.
    template <std::uint32_t = THREADPOOL_DETAIL_HOOKS_ID>
    ThreadPool(const char* format, threadpool::Options options)
        : executor_(
              Handle(format, std::move(options), ThreadPoolThread<TaskType, policy>::hooks())) {}

    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;

    // finish(), then waits for running tasks however long they take. A task may destroy its pool.
    ~ThreadPool() { scheduler().shut_down(); }

    // Submitting. A bounded queue makes other threads wait for room.

    // False if the pool has stopped, or is out of memory or threads; the task is then destroyed.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool enqueue(Function&& task) {
        return enqueue(threadpool::Priority{}, std::forward<Function>(task));
    }
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool enqueue(threadpool::Priority priority, Function&& task) {
        return threadpool::detail::enqueue<TaskType>(scheduler(), priority,
                                                     std::forward<Function>(task));
    }

    // Moves from the iterator (copies from a const one), and takes all of the tasks or none.
    template <typename Iterator, typename = threadpool::detail::CarriedContext>
    bool enqueue_bulk(Iterator first, std::size_t count) {
        return enqueue_bulk(threadpool::Priority{}, std::move(first), count);
    }
    template <typename Iterator, typename = threadpool::detail::CarriedContext>
    bool enqueue_bulk(threadpool::Priority priority, Iterator first, std::size_t count) {
        return threadpool::detail::enqueue_bulk<TaskType>(scheduler(), priority, std::move(first),
                                                          count);
    }

    // False if the queue is full or the pool has stopped; the caller's task is then untouched.
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool try_enqueue(Function&& task) {
        return try_enqueue(threadpool::Priority{}, std::forward<Function>(task));
    }
    template <typename Function, typename = threadpool::detail::CarriedContext>
    bool try_enqueue(threadpool::Priority priority, Function&& task) {
        return threadpool::detail::try_enqueue<TaskType>(
            scheduler(), threadpool::detail::no_waiting, priority, std::forward<Function>(task));
    }
    template <typename Rep, typename Period, typename Function,
              typename = threadpool::detail::CarriedContext>
    bool try_enqueue_for(std::chrono::duration<Rep, Period> timeout, Function&& task) {
        return try_enqueue_for(timeout, threadpool::Priority{}, std::forward<Function>(task));
    }
    template <typename Rep, typename Period, typename Function,
              typename = threadpool::detail::CarriedContext>
    bool try_enqueue_for(std::chrono::duration<Rep, Period> timeout, threadpool::Priority priority,
                         Function&& task) {
        return threadpool::detail::try_enqueue<TaskType>(
            scheduler(), threadpool::detail::deadline_after(timeout), priority,
            std::forward<Function>(task));
    }

    // Returns a std::future of `function(args...)`. Throws std::runtime_error where enqueue would
    // be false. Waiting for the future inside a task can deadlock; see threadpool/task_group.hh.
    template <
        typename Function, typename... Args,
        typename = std::enable_if_t<!std::is_same_v<std::decay_t<Function>, threadpool::Priority>>,
        typename = threadpool::detail::CarriedContext>
    auto async(Function&& function, Args&&... args) {
        return async(threadpool::Priority{}, std::forward<Function>(function),
                     std::forward<Args>(args)...);
    }
    template <typename Function, typename... Args, typename = threadpool::detail::CarriedContext>
    auto async(threadpool::Priority priority, Function&& function, Args&&... args) {
        return threadpool::detail::async(scheduler(), priority, std::forward<Function>(function),
                                         std::forward<Args>(args)...);
    }

    // Returns a PackagedTask of `function(args...)`, without submitting it.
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

    threadpool::Executor executor() const noexcept { return executor_; }
    operator const threadpool::Executor&() const noexcept { return executor_; }

    // These are as Executor's, and need threadpool/stop.hh.
    threadpool::Executor until(const threadpool::StopToken& token) const {
        return executor_.until(token);
    }
    template <typename Where = threadpool::Executor>
    auto stop_token() const {
        return static_cast<const Where&>(executor_).stop_token();
    }

    // Waiting until nothing is queued or running, and finished tasks are destroyed. These throw
    // std::logic_error on the pool's own worker, and what Options::on_error has kept.

    void wait() { scheduler().wait(threadpool::detail::no_deadline); }
    template <typename Rep, typename Period>
    bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().wait(threadpool::detail::deadline_after(timeout));
    }
    template <typename Clock, typename Duration>
    bool wait_until(std::chrono::time_point<Clock, Duration> time) {
        return threadpool::detail::wait_by_clock(
            time, [pool = scheduler()](auto deadline) { return pool.wait(deadline); });
    }

    // Stopping.

    // Runs what is queued, and what those tasks submit; then the workers leave. Returns at once.
    void end() noexcept { scheduler().end(); }

    // No more tasks start. A leaving worker or join() drops the queued ones. Returns at once.
    void finish() noexcept { scheduler().finish(); }

    // True once every worker has ended. It stops nothing. Any duration's max() waits for ever.
    bool join(std::chrono::milliseconds timeout = 60s) {
        return scheduler().join(threadpool::detail::deadline_after(timeout));
    }
    template <typename Rep, typename Period>
    bool join(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().join(threadpool::detail::deadline_after(timeout));
    }

    // end(), then finish() if tasks are left after `timeout`, then a join with no timeout. Returns
    // how many tasks were discarded meanwhile. Throws std::logic_error where wait() would.
    template <typename Rep, typename Period>
    std::size_t shutdown(std::chrono::duration<Rep, Period> timeout) {
        return scheduler().drain(threadpool::detail::deadline_after(timeout));
    }

    // Destroys the queued tasks, which breaks their futures.
    void clear() noexcept { scheduler().clear(); }

    // Controls. None interrupts a running task.

    void pause() noexcept { scheduler().set_paused(true); }
    void resume() noexcept { scheduler().set_paused(false); }
    void set_max_threads(std::size_t count) { scheduler().set_max_threads(count); }
    void set_max_free_threads(std::size_t count) noexcept {
        scheduler().set_max_free_threads(count);
    }
    void set_max_queued(std::size_t count) noexcept { scheduler().set_max_queued(count); }

    // Queries. None takes a lock.

    std::size_t size() const noexcept { return scheduler().queued(); }
    std::size_t running_size() const noexcept { return scheduler().running(); }
    std::size_t threadpool_size() const noexcept { return max_threads(); }
    std::size_t threadpool_capacity() const noexcept { return max_threads(); }
    std::size_t threadpool_workers() const noexcept { return scheduler().workers(); }
    std::size_t max_threads() const noexcept { return scheduler().max_threads(); }
    std::size_t max_free_threads() const noexcept { return scheduler().max_free_threads(); }
    std::size_t max_queued() const noexcept { return scheduler().max_queued(); }
    bool paused() const noexcept { return scheduler().paused(); }
    bool finished() const noexcept { return scheduler().finished(); }
    bool accepting() const noexcept { return scheduler().accepting(); }  // From the calling thread.
    threadpool::Stats stats() const noexcept { return scheduler().stats(); }

    // The calling thread's index, if it is a worker of this pool.
    std::optional<std::size_t> worker_index() const noexcept { return scheduler().worker_index(); }

protected:
    explicit ThreadPool(const threadpool::detail::SchedulerHandle& made) noexcept
        : executor_(made) {}

private:
    using Handle = threadpool::detail::SchedulerHandle;

    const Handle& scheduler() const noexcept { return scheduler_of(executor_); }

    threadpool::Executor executor_;
};
