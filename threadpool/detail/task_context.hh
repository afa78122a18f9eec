// Makes THREADPOOL_TASK_CONTEXT travel with a task. Without it, a task is left as it is.
#pragma once

#include <optional>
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

// Holds what enter() returns, which may be a reference, immovable or void.
template <typename Context, typename Result = decltype(std::declval<Context&>().enter())>
struct Entered {
    explicit Entered(Context& context) : result(context.enter()) {}

    Result result;
};

template <typename Context>
struct Entered<Context, void> {
    explicit Entered(Context& context) { context.enter(); }
};

// A task that runs once, and is destroyed on the same thread. The context stays entered until
// then, so it covers the report of an exception, and the task's destructor.
template <typename Task, typename Context = TaskContext>
struct WithContext {
    template <typename First, typename... Rest,
              typename = std::enable_if_t<!std::is_same_v<std::decay_t<First>, WithContext>>>
    explicit WithContext(First&& first, Rest&&... rest)
        : context(), task(std::forward<First>(first), std::forward<Rest>(rest)...) {}

    void operator()() {
        entered.emplace(context);
        static_cast<void>(task());
    }

    Context context;
    std::optional<Entered<Context>> entered;
    Task task;
};

// The same for a call that its submitter destroys.
template <typename Function>
auto in_context(const Function& function) {
    struct Call {
        void operator()() {
            [[maybe_unused]] const Entered<TaskContext> entered(context);
            function();
        }

        const Function& function;
        TaskContext context = TaskContext();
    };
    return Call{function};
}

template <typename Task>
Task& without_context(WithContext<Task>& carried) noexcept {
    return carried.task;
}

#else

template <typename Task>
using WithContext = Task;

template <typename Function>
const Function& in_context(const Function& function) noexcept {
    return function;
}

#endif

}  // namespace threadpool::detail
