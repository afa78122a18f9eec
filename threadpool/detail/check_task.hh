// One static_assert for each way to get a task wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.
#pragma once

#include <type_traits>

#include "bound_call.hh"

namespace threadpool::detail {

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
    if constexpr (std::is_invocable_v<std::decay_t<Source>&>) {
        return check_copies<Source>();
    } else {
        static_assert(
            std::is_invocable_v<std::decay_t<Source>&>,
            "threadpool: a task must be callable with no arguments; capture them in a lambda");
        return false;
    }
}

template <typename Function, typename... Args>
constexpr bool check_call() noexcept {
    if constexpr (BoundCallOf<Function, Args...>::is_valid) {
        return check_copies<Function, Args...>();
    } else {
        static_assert(BoundCallOf<Function, Args...>::is_valid,
                      "threadpool: the function cannot be called with these arguments");
        return false;
    }
}

}  // namespace threadpool::detail
