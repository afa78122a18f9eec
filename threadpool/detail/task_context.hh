// Makes THREADPOOL_TASK_CONTEXT travel with a task. Without it, a task is left as it is.
//
// Files may disagree on it. So each template on the way from a user's call to a task has
// CarriedContext among its arguments, and the linker takes no file's instantiation for another's.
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

// The context of the thread that constructs it. A thread that enters it must leave or destroy it.
template <typename Context>
class Carried {
public:
    void enter() { entered_.emplace(context_); }
    void leave() noexcept { entered_.reset(); }

private:
    Context context_ = Context();
    std::optional<Entered<Context>> entered_;
};

using CarriedContext = Carried<THREADPOOL_TASK_CONTEXT>;

// A task that runs once, and is destroyed on the same thread. The context stays entered until
// then, so it covers the report of an exception, and the task's destructor.
template <typename Task, typename Context = CarriedContext>
struct WithContext {
    template <typename First, typename... Rest,
              typename = std::enable_if_t<!std::is_same_v<std::decay_t<First>, WithContext>>>
    explicit WithContext(First&& first, Rest&&... rest)
        : task(std::forward<First>(first), std::forward<Rest>(rest)...) {}

    void operator()() {
        context.enter();
        static_cast<void>(task());
    }

    Context context;
    Task task;
};

template <typename Task, typename Context>
Task& without_context(WithContext<Task, Context>& carried) noexcept {
    return carried.task;
}

#else

struct NoContext {
    static void enter() noexcept {}
    static void leave() noexcept {}
};

using CarriedContext = NoContext;

template <typename Task>
using WithContext = Task;

#endif

}  // namespace threadpool::detail
