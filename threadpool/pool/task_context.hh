// Makes THREADPOOL_TASK_CONTEXT travel with a task. Without it, a task is left as it is.
//
// Files may disagree on it. So each template on the way from a user's call to a task has
// CarriedContext among its arguments, and the linker takes no file's instantiation for another's.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "../../threadpool_trace.h"
#include "../base/errors.hh"
#include "../base/hooks.hh"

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

    // For a task that is destroyed without having run. That may be on any thread, so a context that
    // cannot be left again is not entered.
    void enter_to_drop() noexcept {
        if constexpr (!std::is_trivially_destructible_v<Entered<Context>>) {
            THREADPOOL_DETAIL_TRY {
                if (!entered_) enter();
            }
            THREADPOOL_DETAIL_CATCH(...) {
                report_caught_exception(THREADPOOL_DETAIL_LOG_HOOK);
            }
        }
    }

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
    WithContext(const WithContext&) = delete;
    WithContext& operator=(const WithContext&) = delete;
    ~WithContext() { context.enter_to_drop(); }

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
    static void enter_to_drop() noexcept {}
};

using CarriedContext = NoContext;

template <typename Task>
using WithContext = Task;

#endif

// A function that its owner calls inside the context. It is destroyed inside that too.
template <typename Function, typename = CarriedContext>
struct CallInContext {
    template <typename... Given>
    explicit CallInContext(std::in_place_t /*tag*/, Given&&... given)
        : function(std::forward<Given>(given)...) {}
    CallInContext(const CallInContext&) = delete;
    CallInContext& operator=(const CallInContext&) = delete;
    ~CallInContext() { context.enter_to_drop(); }

    CarriedContext context;
    Function function;
};

}  // namespace threadpool::detail
