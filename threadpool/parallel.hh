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
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "../threadpool.hh"
#include "base/errors.hh"
#include "loops/algorithms.hh"
#include "loops/loop_checks.hh"
#include "loops/run_chunks.hh"
#include "loops/sort.hh"
#include "stop.hh"

namespace threadpool {

/// The optional last argument of a loop.
struct LoopOptions {
    std::size_t grain = 0;  ///< A chunk has at least this many positions; 0 chooses for you.
    StopToken stop{};       ///< It skips the chunks that have not begun.

    /// At most this many chunks are under way at once. 0 stands for `where.max_threads() + 1`, as
    /// of the call.
    std::size_t slots = 0;
};

namespace detail {

template <typename... Functions>
void require_callable(std::uint64_t positions, const Functions&... functions) {
    if (positions != 0 && (detail::is_null(functions) || ...))
        detail::throw_error(std::bad_function_call());
}

// The total of a chunk's first value. Where it can, it leaves the identity out, so that one which
// is really a starting value is not counted once for each chunk.
template <typename Value, typename T, typename Combine>
T total_of(Value&& value, [[maybe_unused]] const T& identity, [[maybe_unused]] Combine& combine) {
    if constexpr (is_total_of_itself<Combine, T, Value>()) {
        return static_cast<T>(std::forward<Value>(value));
    } else {
        T total = identity;
        detail::accumulate(total, combine, std::forward<Value>(value));
        return total;
    }
}

// Folds `of_chunk(begin, end)` over the chunks' offsets, in order.
template <typename Range, typename T, typename OfChunk, typename Combine, typename = CarriedContext>
void reduce(const Executor& where, const Range& range, const LoopOptions& options, T& total,
            const OfChunk& of_chunk, Combine& combine) {
    const Chunks chunks(range.size(), options.grain, options.grain == 0 ? 256 : 65'536);
    std::vector<std::optional<decltype(of_chunk(0, 0))>> partials(
        static_cast<std::size_t>(chunks.count()));
    const auto run_chunk = [&](std::uint64_t chunk, std::size_t /*slot*/) {
        partials[static_cast<std::size_t>(chunk)].emplace(
            of_chunk(chunks.begin(chunk), chunks.end(chunk)));
    };
    if (!detail::run_chunks<Range>(where, chunks, options.stop, options.slots, run_chunk))
        detail::throw_error(Cancelled());
    for (auto& partial : partials) detail::accumulate(total, combine, std::move(*partial));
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
            const auto run_chunk = [&](std::uint64_t chunk, std::size_t /*slot*/) {
                const auto end = range.at(chunks.end(chunk));
                for (auto position = range.at(chunks.begin(chunk)); position != end; ++position) {
                    static_cast<void>(range.call(body, position));
                }
            };
            return detail::run_chunks<std::decay_t<decltype(range)>>(where, chunks, options.stop,
                                                                     options.slots, run_chunk);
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
        const auto run_chunk = [&](std::uint64_t chunk, [[maybe_unused]] std::size_t slot) {
            const auto begin = range.bound(chunks.begin(chunk));
            const auto end = range.bound(chunks.end(chunk));
            if constexpr (detail::takes_slot<Body, typename Range::Bound>) {
                static_cast<void>(detail::call_converting(body, begin, end, slot));
            } else {
                static_cast<void>(detail::call_converting(body, begin, end));
            }
        };
        return detail::run_chunks<Range>(where, chunks, options.stop, options.slots, run_chunk);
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
                const auto of_chunk = [&](std::uint64_t begin, std::uint64_t end) {
                    auto position = range.at(begin);
                    T partial = detail::total_of(range.call(map, position), std::as_const(identity),
                                                 combine);
                    const auto stop = range.at(end);
                    for (++position; position != stop; ++position) {
                        detail::accumulate(partial, combine, range.call(map, position));
                    }
                    return partial;
                };
                detail::reduce(where, range, options, identity, of_chunk, combine);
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
            detail::reduce(where, range, options, identity, of_chunk, combine);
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
/// parallel_reduce's. The chunks depend only on the range's length and on T, so sums repeat
/// exactly.
template <typename First, typename Last, typename Out, typename T, typename Combine,
          typename = detail::CarriedContext>
Out parallel_scan(const Executor& where, First first, Last last, Out out, const T& identity,
                  Combine&& combine) {
    if constexpr (detail::check_scan<First, Last, Out, T, Combine>()) {
        const auto in = detail::make_range(first, last);
        const detail::IteratorRange<Out> target(out, in.size());
        detail::require_callable(in.size(), combine);
        if (in.size() != 0) detail::scan(where, in, target, identity, combine);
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
            } else if (!std::is_sorted(begin, end, std::ref(less))) {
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
            } else if (!std::is_sorted(begin, end, std::ref(less))) {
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
