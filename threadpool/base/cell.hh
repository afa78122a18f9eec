// Holds a user's value in a form that a queue can move by copying bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace threadpool::detail {

// A cell is the storage of one value that cannot travel inside a queue. A pool or a queue allocates
// it, and it may outlive them. See queue/arena.hh.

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

// How the public queues hold a value of any type.

// A value in a form that is moved by copying bytes, so that no user code runs inside a queue. It
// holds the value itself if that is small and relocatable, and else the address of its cell.
//
// Like a pointer, an Item does not clean up. Call destroy() on exactly one copy of it.
class Item {
public:
    using Destroy = void (*)(Item& item) noexcept;

    // Returns false if out of memory, and then `source` is untouched.
    template <typename T, typename Cells, typename Source>
    bool emplace([[maybe_unused]] Cells& cells, Source&& source) {
        if constexpr (is_inline<T>) {
            ::new (bytes_) T(std::forward<Source>(source));
        } else {
            // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
            CellGuard guard{cells.allocate(sizeof(T), alignof(T))};
            if (!guard.cell) return false;
            ::new (bytes_) T*(::new (guard.cell) T(std::forward<Source>(source)));
            guard.cell = nullptr;
        }
        return true;
    }

    template <typename T>
    T& get() noexcept {
        if constexpr (is_inline<T>) {
            return *std::launder(reinterpret_cast<T*>(bytes_));
        } else {
            return **std::launder(reinterpret_cast<T**>(bytes_));
        }
    }

    template <typename T>
    static void destroy(Item& item) noexcept {
        T* const value = std::addressof(item.get<T>());
        value->~T();
        if constexpr (!is_inline<T>) release_cell(value);
    }

    // An item that is put back finds its place by this.
    std::uint64_t position() const noexcept { return position_; }
    void set_position(std::uint64_t position) noexcept { position_ = position; }

private:
    static constexpr std::size_t room = 2 * sizeof(void*);

    template <typename T>
    static constexpr bool is_inline =  // NOLINTNEXTLINE(bugprone-sizeof-expression)
        is_relocatable<T> && sizeof(T) <= room && alignof(T) <= alignof(std::uint64_t);

    alignas(std::uint64_t) std::byte bytes_[room]{};
    std::uint64_t position_ = 0;
};

// A run of items in one cell. The items from `first` to `end` are in use.
struct ItemBlock {
    // Returns null if out of memory. release_cell() frees it.
    static ItemBlock* make(std::size_t capacity) noexcept;

    Item* first;
    Item* end;
    Item* limit;
    ItemBlock* next;
};

}  // namespace threadpool::detail
