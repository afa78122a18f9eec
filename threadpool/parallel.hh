/// @file
/// Loops that share work between the caller and a pool's workers. See docs/loops.md.
///
/// `where` is a pool or an Executor. These may be nested, and finish even if the pool is busy, full
/// or stopped. On a limit they wait their turn, and throw std::runtime_error if the pool has
/// stopped. If the token of an until() stops them, they throw Cancelled.
///
/// The loops take integers, random-access iterators or a range of those; a reversed range is empty.
/// The first exception skips the chunks that have not begun, and is rethrown.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "base/errors.hh"
#include "loops/algorithms.hh"
#include "loops/loop_checks.hh"
#include "loops/partials.hh"
#include "loops/run_chunks.hh"
#include "loops/sort.hh"
#include "stop.hh"

namespace threadpool {

namespace detail {

template <typename... Functions>
void require_callable(std::uint64_t positions, const Functions&... functions) {
    if (positions != 0 && (detail::is_null(functions) || ...))
        detail::throw_error(std::bad_function_call());
}

// Folds `of_chunk(begin, end)` over the chunks' offsets, in order. With `may_merge`, neighbouring
// chunks may be passed as one.
template <bool may_merge, typename Range, typename T, typename OfChunk, typename Combine,
          typename = CarriedContext>
void reduce(const Executor& where, const Range& range, const LoopOptions& options, T& total,
            const OfChunk& of_chunk, Combine& combine) {
    const Chunks chunks = repeatable_chunks(range.size(), options.grain);
    Partials<decltype(of_chunk(0, 0))> partials(chunks.count());
    const auto total_at = [&](std::uint64_t chunk) {
        return of_chunk(chunks.begin(chunk), chunks.end(chunk));
    };
    const auto run_batch = [&](std::uint64_t first, std::uint64_t last, std::size_t slot) {
        if (!partials.extend_prefix(first, last, slot)) {
            for (auto chunk = first; chunk != last; ++chunk)
                partials[chunk].emplace(total_at(chunk));
        } else if constexpr (may_merge) {
            detail::accumulate(total, combine, of_chunk(chunks.begin(first), chunks.end(last - 1)));
        } else {
            T running = std::move(total);
            for (auto chunk = first; chunk != last; ++chunk) {
                detail::accumulate(running, combine, total_at(chunk));
            }
            total = std::move(running);
        }
    };
    if (!detail::run_chunks<Range>(where, chunks, options, run_batch)) {
        detail::throw_error(Cancelled());
    }
    for (std::uint64_t chunk = partials.prefix(); chunk != chunks.count(); ++chunk) {
        detail::accumulate(total, combine, std::move(*partials[chunk]));
    }
}

// Neighbours behind proxies may share a word, so those are sorted by one thread.
template <typename Iterator>
inline constexpr bool can_share_sort = std::is_reference_v<ReferenceOf<Iterator>>;

// Calls `sort(first, last)` as a task of `where`, with a sentinel turned into an iterator.
template <typename First, typename Last, typename Less, typename Sort>
void sort_within(const Executor& where, First first, Last last, const Less& less,
                 const Sort& sort) {
    const auto range = detail::make_range(first, last);
    if (range.size() < 2) return;
    detail::require_callable(range.size(), less);
    detail::within_limit(where, [&] { sort(range.at(0), range.at(range.size())); });
}

}  // namespace detail

/// Calls `body(index)` or `body(element)` once for each position, from several threads at once.
/// Returns false if `options.stop` skipped any.
template <typename First, typename Last, typename Body, typename = detail::CarriedContext>
bool parallel_for(const Executor& where, First first, Last last, Body&& body,
                  const LoopOptions& options) {
    if constexpr (detail::check_loop_body<First, Last, Body>()) {
        return detail::with_range<Body>(first, last, [&](const auto& range) {
            detail::require_callable(range.size(), body);
            const detail::Chunks chunks(
                range.size(), options.grain,
                options.grain == 0 ? detail::automatic_chunks(where) : UINT32_MAX);
            const auto run_batch = [&](std::uint64_t from, std::uint64_t to, std::size_t /*slot*/) {
                const auto end = range.at(chunks.end(to - 1));
                for (auto position = range.at(chunks.begin(from)); position != end; ++position) {
                    static_cast<void>(range.call(body, position));
                }
            };
            return detail::run_chunks<std::decay_t<decltype(range)>>(where, chunks, options,
                                                                     run_batch);
        });
    } else {
        return false;
    }
}

/// Does the same, with only a grain.
template <typename First, typename Last, typename Body, typename = detail::CarriedContext,
          typename = detail::IfBounds<First, Body>>
void parallel_for(const Executor& where, First first, Last last, Body&& body,
                  std::size_t grain = 0) {
    threadpool::parallel_for(where, first, last, body, LoopOptions{grain});
}

/// Calls `body(begin, end)` or `body(begin, end, slot)` for each chunk. A slot is below
/// `options.slots`, and no two calls under way share one. Returns false if `options.stop` skipped
/// any.
template <typename First, typename Last, typename Body, typename = detail::CarriedContext>
bool parallel_for_chunks(const Executor& where, First first, Last last, Body&& body,
                         const LoopOptions& options) {
    if constexpr (detail::check_chunk_loop_body<First, Last, Body>()) {
        using Range = detail::RangeOf<First, Last>;
        const Range range = detail::make_range(first, last);
        detail::require_callable(range.size(), body);
        const detail::Chunks chunks(range.size(), options.grain,
                                    options.grain == 0 ? detail::few_chunks(where) : UINT32_MAX);
        const auto run_batch = [&](std::uint64_t from, std::uint64_t to,
                                   [[maybe_unused]] std::size_t slot) {
            const auto begin = range.bound(chunks.begin(from));
            const auto end = range.bound(chunks.end(to - 1));
            if constexpr (detail::takes_slot<Body, typename Range::Bound>) {
                static_cast<void>(detail::call_converting(body, begin, end, slot));
            } else {
                static_cast<void>(detail::call_converting(body, begin, end));
            }
        };
        return detail::run_chunks<Range>(where, chunks, options, run_batch);
    } else {
        return false;
    }
}

/// Does the same, with only a grain.
template <typename First, typename Last, typename Body, typename = detail::CarriedContext,
          typename = detail::IfBounds<First, Body>>
void parallel_for_chunks(const Executor& where, First first, Last last, Body&& body,
                         std::size_t grain = 0) {
    threadpool::parallel_for_chunks(where, first, last, body, LoopOptions{grain});
}

/// Folds `map(position)` with `combine`, which must be associative and need not commute. If the
/// values have the type of `identity`, or both are numbers, it is used once, as a starting value.
/// Otherwise every chunk starts from it, so combining with it must change nothing.
///
/// The chunks depend only on the range and the grain, so a floating-point sum repeats exactly on
/// any pool. There are at most 256, or 65,536 with a grain. It throws Cancelled if the stop skipped
/// any.
template <typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce(const Executor& where, First first, Last last, T identity,
                                Map&& map, Combine&& combine, const LoopOptions& options) {
    if constexpr (detail::check_body<First, Last, Map>()) {
        using Value = detail::Mapped<First, Last, Map>;
        if constexpr (detail::check_combine<T, Combine, Value, T>()) {
            detail::with_range<Map>(first, last, [&](const auto& range) {
                detail::require_callable(range.size(), map, combine);
                const detail::ChunkStart<Combine, T, Value> start(identity);
                const auto of_chunk = [&](std::uint64_t begin, std::uint64_t end) {
                    auto position = range.at(begin);
                    T partial = start.total_of(range.call(map, position), combine);
                    const auto stop = range.at(end);
                    for (++position; position != stop; ++position) {
                        detail::accumulate(partial, combine, range.call(map, position));
                    }
                    return partial;
                };
                detail::reduce<detail::is_exact<T>>(where, range, options, identity, of_chunk,
                                                    combine);
                return true;
            });
        }
    }
    return identity;
}

/// Does the same, with only a grain.
template <typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext, typename = detail::IfBounds<First, Combine>>
[[nodiscard]] T parallel_reduce(const Executor& where, First first, Last last, T identity,
                                Map&& map, Combine&& combine, std::size_t grain = 0) {
    return threadpool::parallel_reduce(where, first, last, std::move(identity), map, combine,
                                       LoopOptions{grain});
}

/// Folds `map(begin, end)` of each chunk into `identity`, in order. The chunks are those of
/// parallel_reduce, so sums repeat exactly. It throws Cancelled if the stop skipped any.
template <typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce_chunks(const Executor& where, First first, Last last, T identity,
                                       Map&& map, Combine&& combine, const LoopOptions& options) {
    if constexpr (detail::check_chunk_body<First, Last, Map, false>()) {
        using Bound = typename detail::RangeOf<First, Last>::Bound;
        using Value = std::decay_t<std::invoke_result_t<Map&, Bound, Bound>>;
        if constexpr (detail::check_combine<T, Combine, Value>()) {
            const auto range = detail::make_range(first, last);
            detail::require_callable(range.size(), map, combine);
            const auto of_chunk = [&](std::uint64_t begin, std::uint64_t end) {
                return detail::call_converting(map, range.bound(begin), range.bound(end));
            };
            detail::reduce<false>(where, range, options, identity, of_chunk, combine);
        }
    }
    return identity;
}

/// Does the same, with only a grain.
template <typename First, typename Last, typename T, typename Map, typename Combine,
          typename = detail::CarriedContext, typename = detail::IfBounds<First, Combine>>
[[nodiscard]] T parallel_reduce_chunks(const Executor& where, First first, Last last, T identity,
                                       Map&& map, Combine&& combine, std::size_t grain = 0) {
    return threadpool::parallel_reduce_chunks(where, first, last, std::move(identity), map, combine,
                                              LoopOptions{grain});
}

/// Writes the running totals of the elements from `out` on, each including its own element, and
/// returns the end of those. `out` may be `first`. `identity` and `combine` are as
/// parallel_reduce's. The chunks depend only on the range's length, so sums repeat
/// exactly.
template <typename First, typename Last, typename Out, typename T, typename Combine,
          typename = detail::CarriedContext>
Out parallel_scan(const Executor& where, First first, Last last, Out out, const T& identity,
                  Combine&& combine) {
    if constexpr (detail::check_scan<First, Last, Out, T, Combine>()) {
        const auto in = detail::make_range(first, last);
        const detail::IteratorRange<Out> target(out, in.size());
        detail::require_callable(in.size(), combine);
        using Scan = detail::Scan<First, Out, T, std::remove_reference_t<Combine>>;
        if (in.size() != 0) Scan(in, target, identity, combine).run(where);
        return target.at(in.size());
    } else {
        return out;
    }
}

/// Returns the first position for which `predicate` is true, or the end, as std::find_if gives. It
/// may also try some beyond that one, and drops their exceptions.
template <typename First, typename Last, typename Predicate, typename = detail::CarriedContext>
[[nodiscard]] auto parallel_find_if(const Executor& where, First first, Last last,
                                    Predicate&& predicate) {
    if constexpr (detail::check_predicate<First, Last, Predicate>()) {
        using Range = detail::RangeOf<First, Last>;
        const Range range = detail::make_range(first, last);
        detail::require_callable(range.size(), predicate);
        const std::uint64_t found =
            detail::FindFirst<Range, std::remove_reference_t<Predicate>>(range, predicate)
                .run(where);
        if constexpr (std::is_same_v<Last, typename Range::Bound>) {
            if (found == range.size()) return last;
        }
        return range.bound(found);
    } else {
        return first;
    }
}

/// Calls each function once, even if others throw, and then rethrows the exception of the first in
/// the list that did. Any other is reported as unhandled. It neither copies them nor allocates.
template <typename First, typename... Rest, typename = detail::CarriedContext>
void parallel_invoke(const Executor& where, First&& first, Rest&&... rest) {
    if constexpr ((detail::check_awaited_task<
                       std::reference_wrapper<std::remove_reference_t<First>>>() &&
                   ... &&
                   detail::check_awaited_task<
                       std::reference_wrapper<std::remove_reference_t<Rest>>>())) {
        if ((detail::is_null(first) || ... || detail::is_null(rest)))
            detail::throw_error(std::bad_function_call());
        detail::within_limit(where, [&] { detail::invoke_all(where, first, rest...); });
    }
}

/// Behaves as std::sort. `less` is called from several threads at once.
template <typename Iterator, typename Last, typename Less = std::less<>,
          typename = detail::CarriedContext,
          typename = std::enable_if_t<detail::are_bounds<Iterator, Last>>>
void parallel_sort(const Executor& where, Iterator first, Last last, Less less = {}) {
    if constexpr (detail::check_sort<Iterator, Last, Less>()) {
        detail::sort_within(where, first, last, less, [&](Iterator begin, Iterator end) {
            if constexpr (!detail::can_share_sort<Iterator>) {
                std::sort(begin, end, less);
            } else if (!detail::sort_if_monotonic(begin, end, less)) {
                detail::Quicksort<Iterator, Less>(where, less).sort(begin, end);
            }
        });
    }
}

/// Behaves as std::stable_sort, with a buffer as long as the range. `less` is called from several
/// threads at once. After Cancelled, the range still has all its values.
template <typename Iterator, typename Last, typename Less = std::less<>,
          typename = detail::CarriedContext,
          typename = std::enable_if_t<detail::are_bounds<Iterator, Last>>>
void parallel_stable_sort(const Executor& where, Iterator first, Last last, Less less = {}) {
    if constexpr (detail::check_sort<Iterator, Last, Less>()) {
        detail::sort_within(where, first, last, less, [&](Iterator begin, Iterator end) {
            if constexpr (!detail::can_share_sort<Iterator>) {
                std::stable_sort(begin, end, less);
            } else if (!detail::sort_if_monotonic(begin, end, less)) {
                detail::MergeSort<Iterator, Less>(where, begin, end, less).sort();
            }
        });
    }
}

/// Behaves as parallel_for() with bounds and options, for a whole range.
template <typename Range, typename Body, typename = detail::IfRange<Range>,
          typename = detail::CarriedContext>
bool parallel_for(const Executor& where, Range&& range, Body&& body, const LoopOptions& options) {
    return threadpool::parallel_for(where, detail::begin_of(range), detail::end_of(range), body,
                                    options);
}

/// Behaves as parallel_for() with bounds and a grain, for a whole range.
template <typename Range, typename Body, typename = detail::IfRange<Range>,
          typename = detail::CarriedContext>
void parallel_for(const Executor& where, Range&& range, Body&& body, std::size_t grain = 0) {
    return threadpool::parallel_for(where, detail::begin_of(range), detail::end_of(range), body,
                                    grain);
}

/// Behaves as parallel_for_chunks() with bounds and options, for a whole range.
template <typename Range, typename Body, typename = detail::IfRange<Range>,
          typename = detail::CarriedContext>
bool parallel_for_chunks(const Executor& where, Range&& range, Body&& body,
                         const LoopOptions& options) {
    return threadpool::parallel_for_chunks(where, detail::begin_of(range), detail::end_of(range),
                                           body, options);
}

/// Behaves as parallel_for_chunks() with bounds and a grain, for a whole range.
template <typename Range, typename Body, typename = detail::IfRange<Range>,
          typename = detail::CarriedContext>
void parallel_for_chunks(const Executor& where, Range&& range, Body&& body, std::size_t grain = 0) {
    return threadpool::parallel_for_chunks(where, detail::begin_of(range), detail::end_of(range),
                                           body, grain);
}

/// Behaves as parallel_reduce() with bounds and options, for a whole range.
template <typename Range, typename T, typename Map, typename Combine,
          typename = detail::IfRange<Range>, typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce(const Executor& where, Range&& range, T identity, Map&& map,
                                Combine&& combine, const LoopOptions& options) {
    return threadpool::parallel_reduce(where, detail::begin_of(range), detail::end_of(range),
                                       std::move(identity), map, combine, options);
}

/// Behaves as parallel_reduce() with bounds and a grain, for a whole range.
template <typename Range, typename T, typename Map, typename Combine,
          typename = detail::IfRange<Range>, typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce(const Executor& where, Range&& range, T identity, Map&& map,
                                Combine&& combine, std::size_t grain = 0) {
    return threadpool::parallel_reduce(where, detail::begin_of(range), detail::end_of(range),
                                       std::move(identity), map, combine, grain);
}

/// Behaves as parallel_reduce_chunks() with bounds and options, for a whole range.
template <typename Range, typename T, typename Map, typename Combine,
          typename = detail::IfRange<Range>, typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce_chunks(const Executor& where, Range&& range, T identity, Map&& map,
                                       Combine&& combine, const LoopOptions& options) {
    return threadpool::parallel_reduce_chunks(where, detail::begin_of(range), detail::end_of(range),
                                              std::move(identity), map, combine, options);
}

/// Behaves as parallel_reduce_chunks() with bounds and a grain, for a whole range.
template <typename Range, typename T, typename Map, typename Combine,
          typename = detail::IfRange<Range>, typename = detail::CarriedContext>
[[nodiscard]] T parallel_reduce_chunks(const Executor& where, Range&& range, T identity, Map&& map,
                                       Combine&& combine, std::size_t grain = 0) {
    return threadpool::parallel_reduce_chunks(where, detail::begin_of(range), detail::end_of(range),
                                              std::move(identity), map, combine, grain);
}

/// Behaves as parallel_scan() with bounds, for a whole range.
template <typename Range, typename Out, typename T, typename Combine,
          typename = detail::IfRange<Range>, typename = detail::CarriedContext>
Out parallel_scan(const Executor& where, Range&& range, Out out, const T& identity,
                  Combine&& combine) {
    return threadpool::parallel_scan(where, detail::begin_of(range), detail::end_of(range), out,
                                     identity, combine);
}

/// Behaves as parallel_find_if() with bounds, for a whole range.
template <typename Range, typename Predicate, typename = detail::IfRange<Range>,
          typename = detail::CarriedContext>
[[nodiscard]] auto parallel_find_if(const Executor& where, Range&& range, Predicate&& predicate) {
    return threadpool::parallel_find_if(where, detail::begin_of(range), detail::end_of(range),
                                        predicate);
}

/// Behaves as parallel_sort() with bounds, for a whole range.
template <typename Range, typename Less = std::less<>, typename = detail::IfRange<Range>,
          typename = std::enable_if_t<!detail::are_bounds<std::decay_t<Range>, Less>>,
          typename = detail::CarriedContext>
void parallel_sort(const Executor& where, Range&& range, Less less = {}) {
    threadpool::parallel_sort(where, detail::begin_of(range), detail::end_of(range),
                              std::move(less));
}

/// Behaves as parallel_stable_sort() with bounds, for a whole range.
template <typename Range, typename Less = std::less<>, typename = detail::IfRange<Range>,
          typename = std::enable_if_t<!detail::are_bounds<std::decay_t<Range>, Less>>,
          typename = detail::CarriedContext>
void parallel_stable_sort(const Executor& where, Range&& range, Less less = {}) {
    threadpool::parallel_stable_sort(where, detail::begin_of(range), detail::end_of(range),
                                     std::move(less));
}

}  // namespace threadpool
