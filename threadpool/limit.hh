/// @file
/// Executors that run only a few of their tasks at once. See docs/limit.md.
#pragma once

#include <cstddef>

#include "../threadpool.hh"
#include "blocking.hh"

namespace threadpool {

namespace detail {

// A handle of a new limit, inside any that `where` has.
SchedulerHandle make_limit(const SchedulerHandle& where, std::size_t count);

}  // namespace detail

/// Returns an executor that runs at most `count` of its tasks at once. They start in the order
/// submitted, and hold no worker while they wait. Copies share the limit, and its tasks still run
/// when the last copy has gone. As many may wait as the pool's `max_queued` allows. `where` may be
/// a limit too. It throws std::invalid_argument for 0.
[[nodiscard]] inline Executor limit(const Executor& where, std::size_t count) {
    return Executor(detail::make_limit(scheduler_of(where), count)).with(where.priority());
}

/// Returns an executor that runs one task at a time. Each sees the writes of the one before, and
/// starts after that is destroyed.
[[nodiscard]] inline Executor strand(const Executor& where) {
    return limit(where, 1);
}

}  // namespace threadpool
