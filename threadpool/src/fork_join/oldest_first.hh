#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "work_deque.hh"

namespace threadpool::detail {

// Says when a thread that takes the newest fork should take the oldest instead, so that none waits
// for ever behind a task that keeps forking its successor.
//
// In a recursion the oldest fork opens a large subtree, and makes the deque grow. Then such turns
// get rarer, so that memory still follows the depth.
class OldestFirst {
public:
    // Call it for each fork that is to be taken.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool is_due(const WorkDeque& own) noexcept {
        if (--countdown_ != 0) return false;
        const std::size_t size = own.size();
        const bool has_grown = size > std::exchange(last_size_, size);
        countdown_ = period_ = std::clamp(has_grown ? 4 * period_ : period_ / 2, least, most);
        return true;
    }

private:
    static constexpr std::uint32_t least = tuned(32);
    static constexpr std::uint32_t most = std::uint32_t{1} << 24U;

    std::uint32_t period_ = least;
    std::uint32_t countdown_ = least;
    std::size_t last_size_ = 0;
};

}  // namespace threadpool::detail
