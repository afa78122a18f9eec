// Binds a function to its arguments, and checks that the result is a valid task.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../base/cell.hh"
#include "../base/errors.hh"

template <typename TaskType>
class TaskWrapper;

namespace threadpool::detail {

// Whether a callable is one that cannot be called.

template <typename Task>
bool is_null([[maybe_unused]] const Task& task) noexcept {
    if constexpr (std::is_pointer_v<Task> || std::is_member_pointer_v<Task>) {
        return task == nullptr;
    } else {
        return false;
    }
}

template <typename Signature>
bool is_null(const std::function<Signature>& function) noexcept {
    return !function;
}

template <typename TaskType>
bool is_null(const TaskWrapper<TaskType>& task) {
    return !task;
}

template <typename Task>
bool is_null(const std::reference_wrapper<Task>& reference) {
    return detail::is_null(reference.get());
}

// The result of a call that is not valid.
struct NoResult {
    using type = void;
};

// A function and its own copies of its arguments, to be called once. The arguments are moved into
// the call.
template <typename Function, typename... Args>
class BoundCall {
    using Callee = std::conditional_t<std::is_invocable_v<Function, Args...>, Function, Function&>;

public:
    static constexpr bool is_valid = std::is_invocable_v<Callee, Args...>;
    using Result =
        typename std::conditional_t<is_valid, std::invoke_result<Callee, Args...>, NoResult>::type;

    // It explains why a call is not valid.
    using TakesLvalues = std::is_invocable<Function&, Args&...>;

    template <typename Source, typename... Given>
    BoundCall(std::in_place_t /*tag*/, Source&& function, Given&&... args)
        : function_(std::forward<Source>(function)), arguments_(std::forward<Given>(args)...) {}

    Result operator()() {
        if (detail::is_null(function_)) detail::throw_error(std::bad_function_call());
        return std::apply(static_cast<Callee&&>(function_), std::move(arguments_));
    }

private:
    Function function_;
    std::tuple<Args...> arguments_;
};

template <typename T>
struct Unwrapped {
    using Type = T;
};
template <typename T>
struct Unwrapped<std::reference_wrapper<T>> {
    using Type = T&;
};

template <typename Function, typename... Args>
struct Binding {
    using Type = BoundCall<std::decay_t<Function>, typename Unwrapped<std::decay_t<Args>>::Type...>;
};

// The call that copies or moves what it is given, and unwraps std::ref.
template <typename... Given>
using BoundCallOf = typename Binding<Given...>::Type;

// A callable to return by value. A large call goes on the heap, and never on the stack.
template <typename... Given>
auto bind_call(Given&&... function_and_args) {
    using Call = BoundCallOf<Given...>;
    if constexpr (sizeof(Call) <= largest_temporary) {
        return Call(std::in_place, std::forward<Given>(function_and_args)...);
    } else {
        auto large =
            std::make_unique<Call>(std::in_place, std::forward<Given>(function_and_args)...);
        return [call = std::move(large)]() -> decltype(auto) { return (*call)(); };
    }
}

// One static_assert for each way to get a task wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.

template <typename... Types>
inline constexpr bool is_never = false;

// Only task.hh declares Task, since many programs have a class of that name.
template <typename Result>
inline constexpr bool is_task = false;

// Whether a result stands for work that goes on after the function has returned.
template <typename Result>
inline constexpr bool is_unfinished = false;
template <typename T>
inline constexpr bool is_unfinished<std::future<T>> = true;
template <typename T>
inline constexpr bool is_unfinished<std::shared_future<T>> = true;

template <typename Result>
constexpr bool check_not_task() noexcept {
    constexpr bool valid = !is_task<std::remove_cv_t<Result>>;
    static_assert(valid,
                  "threadpool: the function returns a Task, which would never start; pass the "
                  "function to spawn, or return spawn(where, task)");
    return valid;
}

// For the result of a function that the caller waits for, and that is then thrown away.
template <typename Result>
constexpr bool check_finished() noexcept {
    constexpr bool valid = !is_unfinished<std::remove_cv_t<Result>>;
    static_assert(valid,
                  "threadpool: the function returns a future, which the wait would not cover; "
                  "call get() on what spawn or async gives, inside the function");
    return valid && check_not_task<Result>();
}

template <typename... Given>
constexpr bool check_copies() noexcept {
    constexpr bool valid = (std::is_constructible_v<std::decay_t<Given>, Given> && ...);
    static_assert(valid,
                  "threadpool: the task or an argument cannot be copied; pass it with std::move");
    return valid;
}

// For a callable that is kept as it is.
template <typename Source>
constexpr bool check_task() noexcept {
    using Task = std::decay_t<Source>;
    if constexpr (std::is_invocable_v<Task&>) {
        return check_copies<Source>() && check_not_task<std::invoke_result_t<Task&>>();
    } else if constexpr (is_task<Task>) {
        static_assert(is_never<Task>, "threadpool: a Task is started with spawn(where, task)");
        return false;
    } else {
        static_assert(
            is_never<Task>,
            "threadpool: a task must be callable with no arguments; capture them in a lambda");
        return false;
    }
}

// The same for a task whose return is what a wait waits for.
template <typename Source>
constexpr bool check_awaited_task() noexcept {
    if constexpr (check_task<Source>()) {
        return check_finished<std::invoke_result_t<std::decay_t<Source>&>>();
    } else {
        return false;
    }
}

template <typename Function, typename... Args>
constexpr bool check_call() noexcept {
    using Call = BoundCallOf<Function, Args...>;
    if constexpr (Call::is_valid) {
        return check_copies<Function, Args...>() && check_not_task<typename Call::Result>();
    } else if constexpr (Call::TakesLvalues::value) {
        static_assert(is_never<Call>,
                      "threadpool: the function takes a reference, and would change a hidden copy "
                      "of the argument; pass std::ref(argument)");
        return false;
    } else {
        static_assert(is_never<Call>,
                      "threadpool: the function cannot be called with these arguments");
        return false;
    }
}

}  // namespace threadpool::detail
