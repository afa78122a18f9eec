// Makes THREADPOOL_TASK_CONTEXT travel with a task. Without it, a task is left as it is.
#pragma once

#include <type_traits>
#include <utility>

#include "../../threadpool_trace.h"

namespace threadpool::detail {

// A base for a task that only stands in for another, which has a context of its own.
struct NeedsNoContext {};

template <typename Task>
const Task& without_context(const Task& task) noexcept {
    return task;
}

#ifdef THREADPOOL_TASK_CONTEXT

using TaskContext = THREADPOOL_TASK_CONTEXT;

template <typename Task, typename Context = TaskContext>
struct ContextAndTask {
    template <typename Source,
              typename = std::enable_if_t<!std::is_same_v<std::decay_t<Source>, ContextAndTask>>>
    explicit ContextAndTask(Source&& source) : context(), task(std::forward<Source>(source)) {}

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
const Task& without_context(const ContextAndTask<Task>& carried) noexcept {
    return carried.task;
}

template <typename Task>
using WithContext =
    std::conditional_t<std::is_base_of_v<NeedsNoContext, Task>, Task, ContextAndTask<Task>>;

#else

template <typename Task>
using WithContext = Task;

#endif

}  // namespace threadpool::detail
