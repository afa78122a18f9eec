#pragma once

#include "../../executor.hh"
#include "../function_ref.hh"
#include "../scope_exit.hh"
#include "../task_context.hh"

namespace threadpool::detail {

// Calls both, even if one throws, and then rethrows the first one's exception or else the second's.
// It throws Cancelled, and calls neither, if the handle's token has stopped.
// Defined in src/fork_join/invoke.ipp.
void invoke_both(const Executor& where, FunctionRef<void()> first, FunctionRef<void()> second);

template <typename Only>
void invoke_all(const Executor& /*where*/, Only& only) {
    static_cast<void>(only());
}

template <typename First, typename... Rest, typename = CarriedContext>
void invoke_all(const Executor& where, First& first, Rest&... rest) {
    CarriedContext context;
    const auto call_rest = [&] {
        context.enter();
        const ScopeExit leave([&context] { context.leave(); });
        detail::invoke_all(where, rest...);
    };
    invoke_both(
        where, [&first] { static_cast<void>(first()); }, call_rest);
}

}  // namespace threadpool::detail
