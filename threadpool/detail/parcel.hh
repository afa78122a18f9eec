#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

#include "arena.hh"
#include "scope_exit.hh"
#include "unit.hh"

namespace threadpool::detail {

// A task or a queue's item, in a form that is moved by copying bytes.
//
// A move constructor is user code, and so is the destructor of what it leaves behind; neither may
// run under our locks. So a value is constructed once, outside them: inside the Parcel if copying
// its bytes is a valid move, else in an Arena cell that the Parcel points to.
//
// Like a pointer, a Parcel does not clean up: exactly one copy of it must be destroy()ed.
class Parcel {
public:
    static constexpr std::size_t inline_size = 48;
    static constexpr std::size_t most_units = 4;

    // Both are false if out of memory, and then `source` is untouched.
    template <typename T, typename Source>
    bool pack_item(Source&& source) {
        return pack<T>(item_handler<T>, std::forward<Source>(source));
    }
    template <typename T, typename Source>
    bool pack_task(Source&& source) {
        return pack<T>(task_handler<T>, std::forward<Source>(source));
    }

    template <typename T>
    T& get() noexcept {
        if constexpr (is_inline<T>) {
            return *std::launder(reinterpret_cast<T*>(payload_.data()));
        } else {
            return *static_cast<T*>(get<void*>());
        }
    }

    void run() { handler().run(*this); }

    void destroy() noexcept {
        if (const auto destroy_value = handler().destroy) destroy_value(*this);
    }

    // A stamp is any nonzero number. It is in the last unit, so only a stamped Parcel pays for it.
    void set_stamp(std::uint64_t stamp) noexcept {
        tag_ |= extra_units_mask;
        stamp_ = stamp;
    }
    std::uint64_t stamp() const noexcept { return units() == most_units ? stamp_ : 0; }

    // How many of its units matter.
    std::size_t units() const noexcept { return (tag_ & extra_units_mask) + 1; }

    // The `low` word of unit 0 is a pointer, so a FIFO may use small numbers there as marks.
    Unit unit(std::size_t index) const noexcept {
        Unit unit{};
        std::memcpy(&unit, reinterpret_cast<const std::byte*>(this) + index * sizeof(Unit),
                    sizeof(Unit));
        return unit;
    }

    // Reads `most_units` units, of which those past the Parcel's own are ignored.
    void load(const Unit* units) noexcept {
        std::memcpy(static_cast<void*>(this), units, sizeof(Parcel));
    }

private:
    static constexpr std::uint64_t extra_units_mask = most_units - 1;

    struct alignas(most_units) alignas(void*) Handler {
        void (*run)(Parcel&);
        void (*destroy)(Parcel&) noexcept;  // Null if there is nothing to do.
    };

    template <typename T>
    static constexpr bool is_inline =
        std::conjunction_v<std::bool_constant<(sizeof(T) <= inline_size)>,
                           std::bool_constant<(alignof(T) <= alignof(std::uint64_t))>,
                           std::is_trivially_move_constructible<T>,
                           std::is_trivially_destructible<T>>;

    template <typename T>
    static void run_value(Parcel& parcel) {
        static_cast<void>(parcel.get<T>()());
    }

    template <typename T>
    static void destroy_in_cell(Parcel& parcel) noexcept {
        parcel.get<T>().~T();
        Arena::release(parcel.get<void*>());
    }

    template <typename T>
    static constexpr Handler item_handler{nullptr, is_inline<T> ? nullptr : &destroy_in_cell<T>};
    template <typename T>
    static constexpr Handler task_handler{&run_value<T>, item_handler<T>.destroy};

    template <typename T, typename Source>
    bool pack(const Handler& handler, Source&& source) {
        tag_ = reinterpret_cast<std::uintptr_t>(&handler);
        if constexpr (is_inline<T>) {
            ::new (payload_.data()) T(std::forward<Source>(source));
            // NOLINTNEXTLINE(bugprone-sizeof-expression): an item may be a pointer
            tag_ |= (sizeof(tag_) + sizeof(T) - 1) / sizeof(Unit);
        } else {
            void* cell = Arena::allocate(sizeof(T), alignof(T));
            if (!cell) return false;
            ScopeExit release_if_it_throws([cell] { Arena::release(cell); });
            ::new (cell) T(std::forward<Source>(source));
            release_if_it_throws.cancel();
            ::new (payload_.data()) void*(cell);
        }
        return true;
    }

    const Handler& handler() const noexcept {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return *reinterpret_cast<const Handler*>(
            static_cast<std::uintptr_t>(tag_ & ~extra_units_mask));
    }

    std::uint64_t tag_ = 0;  // The Handler's address, plus the number of units less one.
    alignas(std::uint64_t) std::array<std::byte, inline_size> payload_{};
    std::uint64_t stamp_ = 0;
};

static_assert(sizeof(Parcel) == Parcel::most_units * sizeof(Unit));
static_assert(std::is_trivially_copyable_v<Parcel>);

}  // namespace threadpool::detail
