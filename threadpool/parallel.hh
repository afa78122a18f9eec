// Work shared between the caller and a pool's workers. See docs/groups.md.
//
// `where` is a pool or an Executor. These may be nested, and finish even if the pool is busy, full
// or stopped. On a limit they wait their turn, and throw std::runtime_error if the pool has
// stopped. If the token of an until() stops them, those that cannot return false throw Cancelled.
//
// The loops take integers or random-access iterators; a reversed range is empty. The first
// exception skips the chunks that have not begun, and is rethrown.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "../threadpool.hh"
#include "detail/errors.hh"
#include "detail/fork_join/invoke_both.hh"
#include "detail/fork_join/loop_range.hh"
#include "detail/fork_join/quicksort.hh"
#include "detail/fork_join/run_chunks.hh"
#include "detail/fork_join/within_limit.hh"
#include "stop.hh"

namespace threadpool {

struct LoopOptions {
    std::size_t grain = 0;  // The least number of positions in a chunk; 0 chooses one.
    StopToken stop{};       // Skips the chunks that have not begun.
};

namespace detail {

// The loops also take any class that has an executor().
template <typename Where>
decltype(auto) executor_of(Where& where) {
    if constexpr (std::is_convertible_v<Where&, const Executor&>) {
        const Executor& executor = where;
        return executor;
    } else {
        return where.executor();
    }
}

}  // namespace detail

// Calls `body(index)` or `body(element)` once for each position, from several threads at once.
// False if the stop skipped any.
template <typename Where, typename First, typename Last, typename Body,
          typename = detail::CarriedContext>
bool parallel_for(Where&& where, First first, Last last, Body&& body, const LoopOptions& options) {
    const Executor& executor = detail::executor_of(where);
    return detail::with_range<Body>(first, last, [&](const auto& range) {
        if (range.size() != 0 && detail::is_null(body))
            detail::throw_error(std::bad_function_call());
        const auto automatic = 16 * std::clamp<std::uint64_t>(executor.max_threads(), 16, 4096);
        const detail::Chunks chunks(range.size(), options.grain,
                                    options.grain == 0 ? automatic : UINT32_MAX);
        return detail::run_chunks(executor, chunks, options.stop, [&](std::uint64_t chunk) {
            const auto end = range.at(chunks.end(chunk));
            for (auto position = range.at(chunks.begin(chunk)); position != end; ++position) {
                static_cast<void>(range.call(body, position));
            }
        });
    });
}

template <typename Where, typename First, typename Last, typename Body,
          typename = detail::CarriedContext>
void parallel_for(Where&& where, First first, Last last, Body&& body, std::size_t grain = 0) {
    if (!threadpool::parallel_for(where, first, last, body, LoopOptions{grain}))
        detail::throw_error(Cancelled());
}

// Folds `map(position)` with `combine`, which must be associative and need not commute. Every chunk
// starts from `identity`, so combining with it must change nothing.
//
// The chunks depend only on the range and the grain, so a floating-point sum repeats exactly on any
// pool. There are at most 256, or 65,536 with a grain. Throws Cancelled if the stop skipped any.
template <typename Where, typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext>
T parallel_reduce(Where&& where, First first, Last last, T identity, Map&& map, Combine&& combine,
                  const LoopOptions& options) {
    const Executor& executor = detail::executor_of(where);
    std::vector<std::optional<T>> partials;
    const bool complete = detail::with_range<Map>(first, last, [&](const auto& range) {
        if (range.size() != 0 && (detail::is_null(map) || detail::is_null(combine))) {
            detail::throw_error(std::bad_function_call());
        }
        const detail::Chunks chunks(range.size(), options.grain, options.grain == 0 ? 256 : 65'536);
        partials = decltype(partials)(static_cast<std::size_t>(chunks.count()));
        return detail::run_chunks(executor, chunks, options.stop, [&](std::uint64_t chunk) {
            T partial = std::as_const(identity);
            const auto end = range.at(chunks.end(chunk));
            for (auto position = range.at(chunks.begin(chunk)); position != end; ++position) {
                partial = combine(std::move(partial), range.call(map, position));
            }
            partials[static_cast<std::size_t>(chunk)].emplace(std::move(partial));
        });
    });
    if (!complete) detail::throw_error(Cancelled());
    for (auto& partial : partials) identity = combine(std::move(identity), std::move(*partial));
    return identity;
}

template <typename Where, typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext>
T parallel_reduce(Where&& where, First first, Last last, T identity, Map&& map, Combine&& combine,
                  std::size_t grain = 0) {
    return threadpool::parallel_reduce(where, first, last, std::move(identity), map, combine,
                                       LoopOptions{grain});
}

// Calls each function once, even if others throw, and then rethrows the exception of the first in
// the list that did. It neither copies them nor allocates.
template <typename First, typename... Rest, typename = detail::CarriedContext>
void parallel_invoke(const Executor& where, First&& first, Rest&&... rest) {
    if constexpr ((detail::check_task<std::reference_wrapper<std::remove_reference_t<First>>>() &&
                   ... &&
                   detail::check_task<std::reference_wrapper<std::remove_reference_t<Rest>>>())) {
        if ((detail::is_null(first) || ... || detail::is_null(rest)))
            detail::throw_error(std::bad_function_call());
        detail::within_limit(where, [&] { detail::invoke_all(where, first, rest...); });
    }
}

// As std::sort. `less` is called from several threads at once.
template <typename Iterator, typename Less = std::less<>, typename = detail::CarriedContext>
void parallel_sort(const Executor& where, Iterator first, Iterator last, Less less = {}) {
    if (last - first < 2) return;
    if (detail::is_null(less)) detail::throw_error(std::bad_function_call());
    detail::within_limit(where, [&] {
        if constexpr (!std::is_reference_v<typename std::iterator_traits<Iterator>::reference>) {
            std::sort(first, last, less);  // Neighbours behind proxies may share a word.
        } else if (!std::is_sorted(first, last, std::ref(less))) {
            detail::Quicksort<Iterator, Less>(where, less).sort(first, last);
        }
    });
}

}  // namespace threadpool
