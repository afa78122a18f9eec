#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace threadpool::detail {

// Fills the hole at `position` in a heap whose least entry is first, moving the hole up or down to
// where `entry` belongs. It writes each entry through `put(position, entry)`.
template <typename Entry, typename Put>
void sift(const std::vector<Entry>& heap, std::size_t position, const Entry entry,
          Put put) noexcept {
    constexpr std::size_t arity = 4;  // It has fewer levels, and so fewer cache misses, than 2.
    const Entry* const all = heap.data();
    const auto fill_from = [&](std::size_t other) {
        put(position, all[other]);
        position = other;
    };
    while (position != 0 && entry < all[(position - 1) / arity]) fill_from((position - 1) / arity);
    for (std::size_t child = 0; (child = position * arity + 1) < heap.size();) {
        const Entry* const least =
            std::min_element(all + child, all + std::min(child + arity, heap.size()));
        if (!(*least < entry)) break;
        fill_from(static_cast<std::size_t>(least - all));
    }
    put(position, entry);
}

}  // namespace threadpool::detail
