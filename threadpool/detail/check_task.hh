// One static_assert for each way to get a task wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.
#pragma once

#include <future>
#include <type_traits>

#include "bound_call.hh"

namespace threadpool::detail {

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
