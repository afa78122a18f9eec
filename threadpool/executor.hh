#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "detail/scheduler_handle.hh"
#include "detail/submit.hh"
#include "options.hh"

namespace threadpool {

// A copyable handle for submitting any callable to a pool, from ThreadPool::executor(). It may
// outlive the pool, and then refuses everything. Its methods behave as ThreadPool's do.
class Executor {
public:
    explicit Executor(const detail::SchedulerHandle& scheduler) noexcept : scheduler_(scheduler) {}
    Executor(const Executor&) = default;  // Moves copy too, so that no Executor is ever empty.
    Executor& operator=(const Executor&) = default;
    ~Executor() = default;

    template <typename Function>
    bool enqueue(Function&& task) const {
        return enqueue(Priority{}, std::forward<Function>(task));
    }

    template <typename Function>
    bool enqueue(Priority priority, Function&& task) const {
        return detail::enqueue<Task>(scheduler_, priority, std::forward<Function>(task));
    }

    template <typename Function>
    bool try_enqueue(Function&& task) const {
        return try_enqueue(Priority{}, std::forward<Function>(task));
    }

    template <typename Function>
    bool try_enqueue(Priority priority, Function&& task) const {
        return try_enqueue_until(detail::no_waiting, priority, std::forward<Function>(task));
    }

    template <typename Function>
    bool try_enqueue_until(std::chrono::steady_clock::time_point deadline, Priority priority,
                           Function&& task) const {
        return detail::try_enqueue<Task>(scheduler_, deadline, priority,
                                         std::forward<Function>(task));
    }

    template <typename Duration, typename Function>
    bool try_enqueue_until(std::chrono::time_point<std::chrono::steady_clock, Duration> deadline,
                           Priority priority, Function&& task) const {
        return try_enqueue_until(detail::deadline_at(deadline), priority,
                                 std::forward<Function>(task));
    }

    bool accepting() const noexcept { return scheduler_.accepting(); }
    bool finished() const noexcept { return scheduler_.finished(); }
    std::size_t max_threads() const noexcept { return scheduler_.max_threads(); }

private:
    friend const detail::SchedulerHandle& scheduler_of(const Executor& executor) noexcept {
        return executor.scheduler_;
    }

    using Task = std::function<void()>;

    detail::SchedulerHandle scheduler_;
};

}  // namespace threadpool
