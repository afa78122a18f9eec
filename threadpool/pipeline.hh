/// @file
/// Takes a stream of items through stages, with bounded memory. See docs/graph.md.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "../threadpool.hh"
#include "graph/pipeline.hh"
#include "stop.hh"

namespace threadpool {

/// Marks a stage that takes one item at a time, in the source's order. Each call sees the writes of
/// the one before. The result refers to `function` if that is an lvalue, and otherwise owns it.
template <typename Function>
[[nodiscard]] detail::InOrder<Function> in_order(Function&& function) {
    return {std::forward<Function>(function)};
}

/// Calls `source()`, one call at a time, until it gives an empty std::optional. Each item goes to
/// the first stage, its result to the second, and so on. A plain function runs on many items at
/// once. At most `in_flight` items exist, and 0 is a std::invalid_argument.
///
/// The caller takes part, and no function is copied. If the source or a stage throws, the items
/// before that one still finish, as in a plain loop, and no later one goes further. The exception
/// is rethrown once every item has been destroyed. If the token of an until() stops, this throws
/// Cancelled.
template <typename Source, typename... Stages, typename = detail::CarriedContext>
void parallel_pipeline(const Executor& where, std::size_t in_flight, Source&& source,
                       Stages&&... stages) {
    detail::run_stages(where, in_flight, detail::function_of(source), stages...);
}

}  // namespace threadpool
