// How the public queues hold a value of any type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "cell.hh"

namespace threadpool::detail {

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
