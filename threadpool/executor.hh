/// @file
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "options.hh"
#include "pool/scheduler_handle.hh"
#include "pool/submit.hh"

namespace threadpool {

class StopToken;

/// A copyable handle for submitting any callable to a pool. A ThreadPool converts to one.
/// It may outlive the pool, and then refuses everything. Its methods behave as ThreadPool's do.
class Executor {
public:
    /// Makes a handle that refuses everything.
    Executor() noexcept = default;

    /// Only the library makes an Executor in this way.
    explicit Executor(const detail::SchedulerHandle& scheduler) noexcept : scheduler_(scheduler) {}
    Executor(const Executor&) = default;  ///< Moves copy too, so a moved-from Executor still works.

    /// Makes this a copy of the other handle.
    Executor& operator=(const Executor&) = default;
    ~Executor() = default;

    /// Returns a handle whose tasks get `priority`, unless a call gives its own.
    [[nodiscard]] Executor with(Priority priority) const noexcept {
        Executor changed = *this;
        changed.priority_ = priority;
        return changed;
    }

    /// Returns the priority of the tasks that are given none.
    Priority priority() const noexcept { return priority_; }

    // These two need threadpool/stop.hh, and may throw std::bad_alloc.

    /// Returns a handle whose tasks are discarded, and not started, once `token` stops. Their
    /// futures then fail with Cancelled, and its groups and loops are cancelled.
    [[nodiscard]] Executor until(const StopToken& token) const;

    /// Stops when the pool finishes or is being destroyed, or when a token that was given to
    /// until() does.
    [[nodiscard]] StopToken stop_token() const;

    /// Two are equal if they submit to the same place, at the same priority and on the same
    /// conditions.
    friend bool operator==(const Executor& one, const Executor& other) noexcept {
        return one.scheduler_ == other.scheduler_ && one.priority_.value == other.priority_.value;
    }

    /// Returns the opposite of operator==.
    friend bool operator!=(const Executor& one, const Executor& other) noexcept {
        return !(one == other);
    }

    /// Submits `task`, and waits for room in a bounded queue. Returns false if the pool has
    /// stopped, or is out of memory or threads; the task is then destroyed.
    template <typename Function, typename = detail::CarriedContext>
    bool enqueue(Function&& task) const {
        return enqueue(priority_, std::forward<Function>(task));
    }

    /// Behaves as enqueue(task), at that priority.
    template <typename Function, typename = detail::CarriedContext>
    bool enqueue(Priority priority, Function&& task) const {
        return detail::enqueue<Task>(scheduler_, priority, std::forward<Function>(task));
    }

    /// Submits `task` if there is room. If it is false, the caller's task is untouched.
    template <typename Function, typename = detail::CarriedContext>
    [[nodiscard]] bool try_enqueue(Function&& task) const {
        return try_enqueue(priority_, std::forward<Function>(task));
    }

    /// Behaves as try_enqueue(task), at that priority.
    template <typename Function, typename = detail::CarriedContext>
    [[nodiscard]] bool try_enqueue(Priority priority, Function&& task) const {
        return detail::try_enqueue<Task>(scheduler_, detail::no_waiting, priority,
                                         std::forward<Function>(task));
    }

    /// Behaves as try_enqueue(), but waits for room until the deadline.
    template <typename Function, typename = detail::CarriedContext>
    [[nodiscard]] bool try_enqueue_until(std::chrono::steady_clock::time_point deadline,
                                         Priority priority, Function&& task) const {
        return try_enqueue_until<std::chrono::steady_clock::duration, Function>(
            deadline, priority, std::forward<Function>(task));
    }

    /// Does the same, for a deadline of any precision.
    template <typename Duration, typename Function, typename = detail::CarriedContext>
    [[nodiscard]] bool try_enqueue_until(
        std::chrono::time_point<std::chrono::steady_clock, Duration> deadline, Priority priority,
        Function&& task) const {
        const detail::Deadline own = detail::deadline_at(deadline, scheduler_.time_base());
        return detail::try_enqueue<Task>(scheduler_, own, priority, std::forward<Function>(task));
    }

    /// Does the same, at this handle's priority.
    template <typename Duration, typename Function, typename = detail::CarriedContext>
    [[nodiscard]] bool try_enqueue_until(
        std::chrono::time_point<std::chrono::steady_clock, Duration> deadline,
        Function&& task) const {
        return try_enqueue_until(deadline, priority_, std::forward<Function>(task));
    }

    /// Submits `function(args...)`, and returns a std::future of its result. It throws
    /// std::runtime_error where enqueue() would be false.
    template <typename Function, typename... Args,
              typename = std::enable_if_t<!std::is_same_v<std::decay_t<Function>, Priority>>,
              typename = detail::CarriedContext>
    [[nodiscard]] auto async(Function&& function, Args&&... args) const {
        return async(priority_, std::forward<Function>(function), std::forward<Args>(args)...);
    }

    /// Behaves as async(function, args...), at that priority.
    template <typename Function, typename... Args, typename = detail::CarriedContext>
    [[nodiscard]] auto async(Priority priority, Function&& function, Args&&... args) const {
        return detail::async(scheduler_, priority, std::forward<Function>(function),
                             std::forward<Args>(args)...);
    }

    /// Returns whether the pool still takes tasks from the calling thread.
    bool accepting() const noexcept { return scheduler_.accepting(); }

    /// Returns whether the pool has been finished or destroyed.
    bool finished() const noexcept { return scheduler_.finished(); }

    /// Returns the most tasks that may run here at once, apart from those on spare workers.
    std::size_t max_threads() const noexcept { return scheduler_.max_threads(); }

    /// Returns the calling thread's index, if it is a worker of this pool.
    std::optional<std::size_t> worker_index() const noexcept { return scheduler_.worker_index(); }

private:
    friend const detail::SchedulerHandle& scheduler_of(const Executor& executor) noexcept {
        return executor.scheduler_;
    }

    using Task = std::function<void()>;

    detail::SchedulerHandle scheduler_;
    Priority priority_;
};

}  // namespace threadpool
