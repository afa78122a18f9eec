// Holds a user's value in a form that a queue can move by copying bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace threadpool::detail {

// A cell is the storage of one value that cannot travel inside a queue. A pool or a queue allocates
// it, and it may outlive them. See queue/arena.hh.

// Returns true if copying a T's bytes, and forgetting the original, is a valid move. Such a T, if
// it is small, needs no cell.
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

// A value of any type, in a form that is moved by copying bytes. It holds the value itself if that
// is relocatable and fits, and else the address of its cell.
//
// A move constructor is user code, and no user code may run inside a queue. So the value is
// constructed once. Like a pointer, this does not clean up: call destroy() on exactly one copy.
template <std::size_t size>
class RawValue {
public:
    template <typename T>
    static constexpr bool
        is_inline =  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
        std::conjunction_v<std::bool_constant<(sizeof(T) <= size)>,
                           std::bool_constant<(alignof(T) <= alignof(std::uint64_t))>,
                           std::bool_constant<is_relocatable<T>>>;

    // Returns the value, or null if out of memory. Then `args` are untouched.
    template <typename T, typename Cells, typename... Args>
    T* emplace([[maybe_unused]] Cells& cells, Args&&... args) {
        if constexpr (is_inline<T>) {
            return ::new (bytes_) T(std::forward<Args>(args)...);
        } else {
            // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
            CellGuard guard{cells.allocate(sizeof(T), alignof(T))};
            if (!guard.cell) return nullptr;
            T* const value = ::new (guard.cell) T(std::forward<Args>(args)...);
            guard.cell = nullptr;
            ::new (bytes_) T*(value);
            return value;
        }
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
    static void destroy(RawValue& raw) noexcept {
        T* const value = std::addressof(raw.get<T>());
        value->~T();
        if constexpr (!is_inline<T>) release_cell(value);
    }

private:
    alignas(std::uint64_t) unsigned char bytes_[size]{};
};

// An entry of a public queue.
struct Item : RawValue<2 * sizeof(void*)> {
    using Destroy = void (*)(RawValue& item) noexcept;

    std::uint64_t position = 0;  // An item that is put back finds its place by this.
};

// What a public queue knows of its item type.
struct ItemType {
    Item::Destroy destroy;
    std::size_t size;  // This many of an Item's first bytes hold the value, or its cell's address.
};

// A run of items in one cell, packed as an array would be. Those from `first` to `end` are in use.
struct ItemBlock {
    // Returns null if out of memory. release_cell() frees it.
    static ItemBlock* make(std::size_t capacity, std::size_t item_size) noexcept;

    std::size_t size() const noexcept { return end - first; }
    std::byte* at(std::size_t index) noexcept {
        return reinterpret_cast<std::byte*>(this + 1) + index * item_size;
    }

    void push(const Item& item) noexcept {
        std::memcpy(at(end), static_cast<const void*>(&item), item_size);
        ++end;
    }
    Item front() noexcept {
        Item item;
        std::memcpy(static_cast<void*>(&item), at(first), item_size);
        item.position = position;
        return item;
    }
    void pop(std::size_t count = 1) noexcept {
        first += count;
        position += count;
    }

    std::size_t first;
    std::size_t end;
    std::size_t capacity;
    std::size_t item_size;
    std::uint64_t position;  // That of the first item.
    ItemBlock* next;
};

}  // namespace threadpool::detail
