// A cell is the storage of one value that cannot travel inside a queue. A pool or a queue allocates
// it, and it may outlive them. See src/queue/arena.hh.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace threadpool::detail {

// True if copying a T's bytes, and forgetting the original, is a valid move. Such a T, if it is
// small, needs no cell.
template <typename T>
inline constexpr bool is_relocatable =
    std::conjunction_v<std::is_trivially_move_constructible<T>, std::is_trivially_destructible<T>>;
template <typename Pointee>
inline constexpr bool is_relocatable<std::shared_ptr<Pointee>> = true;
template <typename Pointee>
inline constexpr bool is_relocatable<std::unique_ptr<Pointee>> = true;

// Any thread may call it.
void release_cell(void* cell) noexcept;

// Releases a cell whose value's constructor has thrown.
struct CellGuard {
    ~CellGuard() {
        if (cell) release_cell(cell);
    }

    void* cell;
};

// The largest value that the library puts on a caller's stack.
inline constexpr std::size_t largest_temporary = 256;

// A refused value is moved from and destroyed, even when there is no memory to move it into. One
// that is too large for the stack stays with the caller.
template <typename T, typename Source>
void consume([[maybe_unused]] Source&& source) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    if constexpr (sizeof(T) <= largest_temporary) {
        [[maybe_unused]] const T consumed(std::forward<Source>(source));
    }
}

// The loop of a bulk call: `store(std::move(*item))` for each item while there is memory, and
// consume() for the rest. False if memory ran out, or had already.
template <typename T, typename Iterator, typename Store>
bool store_each(Iterator item, std::size_t count, bool has_memory, Store store) {
    for (std::size_t i = 0; i < count; ++i) {
        if (i != 0) ++item;
        auto&& source = *item;
        // NOLINTBEGIN(bugprone-use-after-move,bugprone-move-forwarding-reference)
        has_memory = has_memory && store(std::move(source));
        if (!has_memory) detail::consume<T>(std::move(source));
        // NOLINTEND(bugprone-use-after-move,bugprone-move-forwarding-reference)
    }
    return has_memory;
}

}  // namespace threadpool::detail
