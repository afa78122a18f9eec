/// @file
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "base/errors.hh"
#include "pool/check_task.hh"

/// Gives a pool's task types one interface. A TaskType is a callable, or a pointer to one.
template <typename TaskType>
class TaskWrapper {
public:
    TaskWrapper() = default;

    /// Makes one that holds `task`.
    template <typename Source, typename = std::enable_if_t<std::conjunction_v<
                                   std::negation<std::is_same<std::decay_t<Source>, TaskWrapper>>,
                                   std::is_constructible<TaskType, Source>>>>
    TaskWrapper(Source&& task) : task_(std::forward<Source>(task)) {}

    /// Throws std::bad_function_call if it holds no task.
    void operator()() { call(task_); }

    /// Calls the task. It throws std::bad_function_call if there is none.
    void operator()() const { call(task_); }

    /// Returns true when it holds a task.
    operator bool() const {
        if constexpr (std::is_constructible_v<bool, const TaskType&>) {
            return static_cast<bool>(task_);
        } else {
            return true;
        }
    }

private:
    template <typename Task>
    static void call(Task& task) {
        if constexpr (!std::is_invocable_v<Task&> || std::is_pointer_v<Task>) {
            if constexpr (std::is_constructible_v<bool, const TaskType&>) {
                if (!static_cast<bool>(std::as_const(task)))
                    threadpool::detail::throw_error(std::bad_function_call());
            }
        }
        if constexpr (std::is_invocable_v<Task&>) {
            if constexpr (threadpool::detail::check_not_task<decltype(task())>()) task();
        } else if constexpr (threadpool::detail::check_not_task<decltype((*task)())>()) {
            (*task)();
        }
    }

    TaskType task_{};
};
