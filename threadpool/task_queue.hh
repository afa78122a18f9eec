/// @file
#pragma once

#include <cstddef>
#include <future>
#include <stdexcept>
#include <utility>

#include "../concurrent_queue.h"
#include "base/errors.hh"

template <typename Task>
class TaskQueue;

/// Keeps callbacks to be run later, oldest first, by whoever calls. It is thread-safe, except
/// for moving and swapping. A callback may enqueue or call again. An unused TaskQueue allocates
/// nothing.
template <typename Result, typename... Args>
class TaskQueue<std::packaged_task<Result(Args...)>> {
    using Task = std::packaged_task<Result(Args...)>;

public:
    /// Adds `task` at the back, and returns its future. Out of memory, it throws
    /// std::runtime_error.
    std::future<Result> enqueue(Task&& task) {
        std::future<Result> future = task.get_future();
        if (!tasks_.enqueue(std::move(task))) {
            threadpool::detail::throw_error(
                std::runtime_error("threadpool: no memory to queue the callback"));
        }
        return future;
    }

    /// Runs the oldest callback with those arguments. Returns false if there is none.
    bool call(Args&&... args) { return call<Args...>(std::forward<Args>(args)...); }

    /// Does the same, for arguments that convert.
    template <typename... Given>
    bool call(Given&&... args) {
        Task task;
        if (!tasks_.try_dequeue(task)) return false;
        task(std::forward<Given>(args)...);
        return true;
    }

    /// Breaks the futures of the callbacks that are queued now, and returns how many there were.
    std::size_t clear() {
        std::size_t cleared = 0;
        for (const std::size_t queued = tasks_.size(); cleared < queued; ++cleared) {
            Task task;
            if (!tasks_.try_dequeue(task)) break;
        }
        return cleared;
    }

    /// Exchanges the two queues' callbacks.
    void swap(TaskQueue& other) noexcept { tasks_.swap(other.tasks_); }

    /// Exchanges the two queues' callbacks.
    friend void swap(TaskQueue& one, TaskQueue& other) noexcept { one.swap(other); }

private:
    ConcurrentQueue<Task> tasks_;
};
