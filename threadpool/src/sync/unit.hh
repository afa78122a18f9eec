#pragma once

#include <cstddef>
#include <cstdint>

namespace threadpool::detail {

// What the FIFO carries. An item takes one to four units, so small tasks share a cache line.
struct Unit {
    std::uint64_t low;
    std::uint64_t high;
};

// A UnitStream allocates only when it writes the first unit of a block.
inline constexpr std::size_t units_per_block = 128;

}  // namespace threadpool::detail
