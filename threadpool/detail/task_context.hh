// Makes THREADPOOL_TASK_CONTEXT travel with a task. Without it, a task is left as it is.
#pragma once

#include <type_traits>
#include <utility>

#include "../../threadpool_trace.h"

namespace threadpool::detail {

template <typename Task>
Task& without_context(Task& task) noexcept {
    return task;
}

#ifdef THREADPOOL_TASK_CONTEXT

using TaskContext = THREADPOOL_TASK_CONTEXT;

template <typename Task, typename Context = TaskContext>
struct WithContext {
    template <typename First, typename... Rest,
              typename = std::enable_if_t<!std::is_same_v<std::decay_t<First>, WithContext>>>
    explicit WithContext(First&& first, Rest&&... rest)
        : context(), task(std::forward<First>(first), std::forward<Rest>(rest)...) {}

    void operator()() {
        if constexpr (std::is_void_v<decltype(context.enter())>) {
            context.enter();
            static_cast<void>(task());
        } else {
            [[maybe_unused]] auto&& entered = context.enter();
            static_cast<void>(task());
        }
    }

    Context context;
    Task task;
};

template <typename Task>
Task& without_context(WithContext<Task>& carried) noexcept {
    return carried.task;
}

#else

template <typename Task>
using WithContext = Task;

#endif

}  // namespace threadpool::detail
