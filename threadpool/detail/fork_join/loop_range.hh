// A parallel loop's bounds, as a first position and a count, cut into chunks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <stdexcept>
#include <type_traits>

#include "../errors.hh"

namespace threadpool::detail {

// Exact for integers of any two types.
template <typename One, typename Other>
constexpr bool is_less(One one, Other other) noexcept {
    if constexpr (std::is_signed_v<One> == std::is_signed_v<Other>) {
        return one < other;
    } else if constexpr (std::is_signed_v<One>) {
        return one < 0 || static_cast<std::uint64_t>(one) < other;
    } else {
        return other > 0 && one < static_cast<std::uint64_t>(other);
    }
}

// The body chooses the type that it takes an index as.
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic push)
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wconversion")
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wsign-conversion")

// Bounds of one signedness give indices of their common type; mixed ones give std::int64_t.
template <typename First, typename Last>
class IntegerRange {
    static constexpr bool mixed = std::is_signed_v<First> != std::is_signed_v<Last>;
    static_assert(sizeof(First) <= sizeof(std::uint64_t) && sizeof(Last) <= sizeof(std::uint64_t));

public:
    using Position = std::conditional_t<mixed, std::uint64_t, std::common_type_t<First, Last>>;

    IntegerRange(First first, Last last) noexcept
        : first_(widen(first)), size_(is_less(first, last) ? widen(last) - first_ : 0) {}

    std::uint64_t size() const noexcept { return size_; }
    Position at(std::uint64_t offset) const noexcept {
        return static_cast<Position>(first_ + offset);
    }

    template <typename Function>
    static auto call(Function& function, Position position) {
        std::conditional_t<mixed, std::int64_t, Position> index = position;
        return function(index);
    }

private:
    template <typename Integer>
    static std::uint64_t widen(Integer value) noexcept {
        return value;  // NOLINT(bugprone-signed-char-misuse): a number, not a character
    }

    std::uint64_t first_;  // Modulo 2^64, so no bound overflows.
    std::uint64_t size_;
};

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)

// A function gets the element or, if it cannot take that, the iterator.
template <typename Iterator>
class IteratorRange {
    using Traits = std::iterator_traits<Iterator>;
    static_assert(
        std::is_base_of_v<std::random_access_iterator_tag, typename Traits::iterator_category>,
        "a parallel loop takes integers or random-access iterators");

public:
    using Position = Iterator;

    IteratorRange(Iterator first, Iterator last)
        : first_(first), size_(first < last ? static_cast<std::uint64_t>(last - first) : 0) {}

    std::uint64_t size() const noexcept { return size_; }
    Position at(std::uint64_t offset) const {
        return first_ + static_cast<typename Traits::difference_type>(offset);
    }

    template <typename Function>
    static auto call(Function& function, Position position) {
        if constexpr (std::is_invocable_v<Function&, typename Traits::reference>) {
            return function(*position);
        } else {
            return function(position);
        }
    }

private:
    Iterator first_;
    std::uint64_t size_;
};

inline constexpr const char* no_type_for_indices =
    "threadpool: the loop's indices do not fit one 64-bit type that its body takes";

// Returns `use(range)`, for a range whose positions go to a `Function`.
template <typename Function, typename First, typename Last, typename Use>
bool with_range(First first, Last last, Use use) {
    if constexpr (!std::is_integral_v<First> || !std::is_integral_v<Last>) {
        return use(IteratorRange<std::common_type_t<First, Last>>(first, last));
    } else {
        if constexpr (std::is_signed_v<First> && std::is_unsigned_v<Last> && sizeof(Last) == 8) {
            // The indices go beyond std::int64_t. From a narrower `first`, the loop is endless.
            if (last > Last{1} << 63U) {
                if (first < 0) detail::throw_error(std::out_of_range(no_type_for_indices));
                if constexpr (sizeof(First) == 8) {
                    if constexpr (std::is_invocable_v<Function&, Last&>) {
                        return use(IntegerRange<Last, Last>(static_cast<Last>(first), last));
                    } else {
                        detail::throw_error(std::out_of_range(no_type_for_indices));
                    }
                }
            }
        }
        return use(IntegerRange<First, Last>(first, last));
    }
}

// Equal chunks, but for the last.
class Chunks {
public:
    // At most `most` chunks, of at least `grain` positions.
    Chunks(std::uint64_t size, std::uint64_t grain, std::uint64_t most) noexcept
        : size_(size), length_((std::max)({grain, divide_up(size, most), std::uint64_t{1}})) {}

    std::uint64_t count() const noexcept { return divide_up(size_, length_); }

    // True of a loop that only an exception or a stop can end. Its later positions may not fit the
    // type of its indices, so they must never be reached.
    bool is_endless() const noexcept { return size_ > INT64_MAX / 2; }

    std::uint64_t begin(std::uint64_t chunk) const noexcept { return chunk * length_; }
    std::uint64_t end(std::uint64_t chunk) const noexcept {
        return begin(chunk) + (std::min)(length_, size_ - begin(chunk));
    }

private:
    static std::uint64_t divide_up(std::uint64_t total, std::uint64_t part) noexcept {
        return total == 0 ? 0 : (total - 1) / part + 1;
    }

    std::uint64_t size_;
    std::uint64_t length_;
};

}  // namespace threadpool::detail
