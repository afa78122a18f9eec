#pragma once

#include "../executor.hh"
#include "function_ref.hh"
#include "task_context.hh"

namespace threadpool::detail {

// Calls both, even if one throws, and then rethrows the first one's exception or else the second's.
// Defined in src/fork_join/invoke.ipp.
void invoke_both(const Executor& where, FunctionRef<void()> first, FunctionRef<void()> second);

template <typename Only>
void invoke_all(const Executor& /*where*/, Only& only) {
    static_cast<void>(only());
}

template <typename First, typename... Rest>
void invoke_all(const Executor& where, First& first, Rest&... rest) {
    const auto call_rest = [&] { detail::invoke_all(where, rest...); };
    auto&& offered = detail::in_context(call_rest);
    invoke_both(
        where, [&first] { static_cast<void>(first()); }, [&offered] { offered(); });
}

}  // namespace threadpool::detail
