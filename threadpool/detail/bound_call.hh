// The tasks behind async() and package().
#pragma once

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "promise.hh"

namespace threadpool::detail {

// A function and its own copies of its arguments, to be called once. std::ref is unwrapped.
template <typename Function, typename... Args>
struct BoundCall {
    // Arguments are moved into the call, unless the function takes them only as lvalues.
    decltype(auto) operator()() {
        if constexpr (std::is_invocable_v<Function, Args...>) {
            return std::apply(std::move(function), std::move(arguments));
        } else if constexpr (std::is_invocable_v<Function&, Args...>) {
            return std::apply(function, std::move(arguments));
        } else {
            return std::apply(function, arguments);
        }
    }

    Function function;
    std::tuple<Args...> arguments;
};

template <typename Function, typename... Args>
BoundCall<std::decay_t<Function>, Args...> bind_tuple(Function&& function,
                                                      std::tuple<Args...>&& arguments) {
    return {std::forward<Function>(function), std::move(arguments)};
}

template <typename Function, typename... Args>
auto bind_call(Function&& function, Args&&... args) {
    return detail::bind_tuple(std::forward<Function>(function),
                              std::make_tuple(std::forward<Args>(args)...));
}

// Unlike a std::packaged_task, it keeps the call outside the future's state, so the call is
// destroyed on the worker and not whenever the future is.
template <typename Call>
struct PromisedCall {
    void operator()() { promise.keep_by_calling(call); }

    Call call;
    Promise<decltype(std::declval<Call&>()())> promise;
};

template <typename... Given>
auto promise_call(Given&&... function_and_args) {
    using Call = decltype(detail::bind_call(std::forward<Given>(function_and_args)...));
    return PromisedCall<Call>{detail::bind_call(std::forward<Given>(function_and_args)...), {}};
}

}  // namespace threadpool::detail
