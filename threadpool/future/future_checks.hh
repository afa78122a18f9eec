// One static_assert for each way to get a future's call wrong. Each check is false after it has
// failed, so that the caller can skip the code that would add pages of errors.
#pragma once

#include <exception>
#include <type_traits>
#include <vector>

#include "../pool/check_task.hh"
#include "future_step.hh"

namespace threadpool {

template <typename T>
class SharedFuture;

namespace detail {

template <typename T>
inline constexpr bool is_unfinished<Future<T>> = true;
template <typename T>
inline constexpr bool is_unfinished<SharedFuture<T>> = true;

template <typename T>
inline constexpr bool is_future = false;
template <typename T>
inline constexpr bool is_future<Future<T>> = true;

template <typename... Given>
inline constexpr bool is_vector_of_futures = false;
template <typename T>
inline constexpr bool is_vector_of_futures<std::vector<Future<T>>> = true;

// Whether when_all() takes arguments of these types. An lvalue's type is a reference.
template <typename... Given>
inline constexpr bool are_inputs = (is_future<Given> && ...) || is_vector_of_futures<Given...>;

// For when_all(), when_any() and timeout(), when no other overload takes the arguments.
template <typename Result, typename... Given>
Result refuse_inputs() {
    if constexpr (are_inputs<std::decay_t<Given>...> && !are_inputs<Given...>) {
        static_assert(are_inputs<Given...>,
                      "threadpool: this call uses its futures up; pass them with std::move");
    } else {
        static_assert(is_never<Given...>,
                      "threadpool: when_all takes Futures or a vector of them, when_any a vector, "
                      "and timeout one Future; a SharedFuture gives one with future()");
    }
    return {};
}

// For a step's function that takes `Args`.
template <typename Function, typename... Args>
constexpr bool check_step() noexcept {
    using Result = std::invoke_result_t<std::decay_t<Function>, Args...>;
    return check_copies<Function>() && check_not_task<Result>();
}

template <typename Value, typename Function>
constexpr bool check_then() noexcept {
    using Callable = std::decay_t<Function>;
    if constexpr (std::is_void_v<Value>) {
        constexpr bool valid = std::is_invocable_v<Callable>;
        static_assert(valid,
                      "threadpool: the future has no value, so then's function takes nothing");
        if constexpr (valid) return check_step<Function>();
    } else {
        constexpr bool valid = std::is_invocable_v<Callable, Value>;
        static_assert(valid,
                      "threadpool: then's function must take the future's value, by value or by a "
                      "const reference");
        if constexpr (valid) return check_step<Function, Value>();
    }
    return false;
}

template <typename Value, typename Function>
constexpr bool check_recover() noexcept {
    using Callable = std::decay_t<Function>;
    if constexpr (!std::is_invocable_v<Callable, std::exception_ptr>) {
        static_assert(std::is_invocable_v<Callable, std::exception_ptr>,
                      "threadpool: recover's function must take a std::exception_ptr");
        return false;
    } else if constexpr (check_step<Function, std::exception_ptr>()) {
        using Result = std::invoke_result_t<Callable, std::exception_ptr>;
        constexpr bool valid =
            Unwrap<Result>::is_future
                ? std::is_same_v<typename Unwrap<Result>::Type, Value>
                : std::is_void_v<Value> || std::is_constructible_v<Stored<Value>, Result>;
        static_assert(valid,
                      "threadpool: recover's function must return the future's type, or a Future "
                      "of that");
        return valid;
    } else {
        return false;
    }
}

}  // namespace detail
}  // namespace threadpool
