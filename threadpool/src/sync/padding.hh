#pragma once

#include <array>
#include <cstddef>

namespace threadpool::detail {

// Two 64-byte lines: x86 prefetches them in pairs, and Apple's lines are this long.
inline constexpr std::size_t false_sharing_range = 128;

// Keeps the members before it and after it apart. Unlike alignas, it asks nothing of the allocator
// that a user's enclosing class comes from.
using Padding = std::array<std::byte, false_sharing_range>;

}  // namespace threadpool::detail
