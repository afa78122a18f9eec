// Loops shared between the caller and a pool's workers. See docs/groups.md.
//
// Both take integers or random-access iterators; a reversed range is empty. They may be nested, and
// finish even if the pool is busy, full or stopped. The first exception skips the chunks that have
// not begun, and is rethrown. `grain` is the number of positions in a chunk; 0 chooses one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "../threadpool.hh"
#include "detail/loop_range.hh"
#include "detail/run_chunks.hh"

namespace threadpool {

// Calls `body(index)` or `body(element)` once for each position, from several threads at once.
template <typename Pool, typename First, typename Last, typename Body>
void parallel_for(Pool& pool, First first, Last last, Body&& body, std::size_t grain = 0) {
    const auto range = detail::make_range(first, last);
    if (range.size() != 0 && detail::is_null(body)) throw std::bad_function_call();
    const std::uint64_t automatic = 16 * std::clamp<std::uint64_t>(pool.max_threads(), 16, 4096);
    const detail::Chunks chunks(range.size(), grain, grain == 0 ? automatic : UINT32_MAX);
    detail::run_chunks(scheduler_of(pool.executor()), chunks.count(), [&](std::uint64_t chunk) {
        const auto end = range.at(chunks.end(chunk));
        for (auto position = range.at(chunks.begin(chunk)); position != end; ++position) {
            static_cast<void>(range.call(body, position));
        }
    });
}

// Folds `map(position)` with `combine`, which must be associative and need not commute. The chunks
// depend only on the range and the grain, so a floating-point sum repeats exactly on any pool.
template <typename Pool, typename First, typename Last, typename T, typename Map, typename Combine>
T parallel_reduce(Pool& pool, First first, Last last, T identity, Map&& map, Combine&& combine,
                  std::size_t grain = 0) {
    const auto range = detail::make_range(first, last);
    if (range.size() != 0 && (detail::is_null(map) || detail::is_null(combine))) {
        throw std::bad_function_call();
    }
    const detail::Chunks chunks(range.size(), grain, grain == 0 ? 256 : 65'536);
    std::vector<std::optional<T>> partials(static_cast<std::size_t>(chunks.count()));
    detail::run_chunks(scheduler_of(pool.executor()), chunks.count(), [&](std::uint64_t chunk) {
        T partial = std::as_const(identity);
        const auto end = range.at(chunks.end(chunk));
        for (auto position = range.at(chunks.begin(chunk)); position != end; ++position) {
            partial = combine(std::move(partial), range.call(map, position));
        }
        partials[static_cast<std::size_t>(chunk)].emplace(std::move(partial));
    });
    for (auto& partial : partials) identity = combine(std::move(identity), std::move(*partial));
    return identity;
}

}  // namespace threadpool
