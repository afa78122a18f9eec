#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cell.hh"
#include "errors.hh"
#include "is_null.hh"

namespace threadpool::detail {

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

}  // namespace threadpool::detail
