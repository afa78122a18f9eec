// Turns a loop's bounds or its range into numbered chunks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../base/compiler.hh"
#include "../base/errors.hh"

namespace threadpool {

// What a loop's arguments may be, and how its overloads are told apart.

struct LoopOptions;

namespace detail {

template <typename Void, template <typename...> typename Expression, typename... Args>
inline constexpr bool is_valid_if = false;
template <template <typename...> typename Expression, typename... Args>
inline constexpr bool is_valid_if<std::void_t<Expression<Args...>>, Expression, Args...> = true;

// Whether `Expression<Args...>` names a type.
template <template <typename...> typename Expression, typename... Args>
inline constexpr bool is_valid = is_valid_if<void, Expression, Args...>;

// A range's ends are found as a range-for finds them.
namespace range_access {
using std::begin;
using std::end;

template <typename Range>
auto begin_of(Range& range) -> decltype(begin(range)) {
    return begin(range);
}
template <typename Range>
auto end_of(Range& range) -> decltype(end(range)) {
    return end(range);
}
}  // namespace range_access

using range_access::begin_of;
using range_access::end_of;

template <typename Range>
using EndOf = decltype(detail::end_of(std::declval<Range&>()));
template <typename First, typename Last>
using Comparison = decltype(std::declval<First&>() != std::declval<Last&>());
template <typename First, typename Last>
using Difference = decltype(std::declval<Last&>() - std::declval<First&>());
template <typename Iterator>
using ReferenceOf = decltype(*std::declval<Iterator&>());

template <typename Range>
using IfRange = std::enable_if_t<is_valid<EndOf, Range>>;

// With a grain or options, a call on a range has as many arguments as one on bounds has without.
template <typename First, typename LastArgument, typename Option = std::decay_t<LastArgument>>
using IfBounds =
    std::enable_if_t<std::is_integral_v<First> ||
                     !(std::is_arithmetic_v<Option> || std::is_same_v<Option, LoopOptions>)>;

// A sort's third argument is either a bound or a comparison.
template <typename First, typename Last>
inline constexpr bool are_bounds = !is_valid<EndOf, First> && is_valid<Comparison, First, Last>;

template <typename Iterator>
using IfLegacyRandomAccess =
    std::enable_if_t<std::is_base_of_v<std::random_access_iterator_tag,
                                       typename std::iterator_traits<Iterator>::iterator_category>>;

// A view that makes its elements has random access only by C++20's measure.
#ifdef __cpp_lib_ranges
template <typename Iterator>
inline constexpr bool is_random_access =
    is_valid<IfLegacyRandomAccess, Iterator> || std::random_access_iterator<Iterator>;
template <typename Last>
inline constexpr bool is_unreachable = std::is_same_v<Last, std::unreachable_sentinel_t>;
#else
template <typename Iterator>
inline constexpr bool is_random_access = is_valid<IfLegacyRandomAccess, Iterator>;
template <typename Last>
inline constexpr bool is_unreachable = false;
#endif

template <typename First, typename Last>
inline constexpr bool are_integers = std::is_integral_v<First>&& std::is_integral_v<Last>;

template <typename First, typename Last>
inline constexpr bool are_iterators =
    is_random_access<First>&& is_valid<Comparison, First, Last> && !is_unreachable<Last>;

// A sentinel that cannot be subtracted is found by walking to it.
template <typename Iterator, typename Last>
std::uint64_t distance_between(Iterator first, Last last) {
    if constexpr (is_valid<Difference, Iterator, Last>) {
        const auto distance = last - first;
        return distance > 0 ? static_cast<std::uint64_t>(distance) : 0;
    } else {
        std::uint64_t distance = 0;
        for (; first != last; ++first) ++distance;
        return distance;
    }
}

template <typename Reference>
using Flip = decltype(std::declval<Reference&>().flip());

// Whether it refers to a bit, as std::vector<bool>'s does. Writing one rewrites its neighbours.
template <typename Reference>
inline constexpr bool is_packed_bit =
    !std::is_reference_v<Reference> && is_valid<Flip, Reference> &&
    std::is_convertible_v<Reference, bool>;
template <typename... References>
inline constexpr bool is_packed_bit<std::tuple<References...>> = (is_packed_bit<References> || ...);
template <typename One, typename Other>
inline constexpr bool is_packed_bit<std::pair<One, Other>> = is_packed_bit<std::tuple<One, Other>>;

}  // namespace detail
}  // namespace threadpool

namespace threadpool::detail {

// A parallel loop's bounds, as a first position and a count, cut into chunks.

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
    using Bound = std::conditional_t<mixed, std::int64_t, Position>;
    static constexpr bool has_packed_bits = false;

    IntegerRange(First first, Last last) noexcept
        : first_(widen(first)), size_(is_less(first, last) ? widen(last) - first_ : 0) {}

    std::uint64_t size() const noexcept { return size_; }
    Position at(std::uint64_t offset) const noexcept {
        const std::uint64_t wrapped = first_ + offset;
        return static_cast<Position>(wrapped);
    }

    Bound bound(std::uint64_t offset) const noexcept { return static_cast<Bound>(at(offset)); }
    std::uint64_t offset_of(Position position) const noexcept { return widen(position) - first_; }

    template <typename Function>
    static constexpr bool suits() noexcept {
        return std::is_invocable_v<Function&, Bound&>;
    }

    template <typename Function>
    static auto call(Function& function, Position position) {
        Bound index = position;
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

// So do a chunk's function, and the owner of a total.
template <typename Function, typename... Args>
auto call_converting(Function& function, Args... args) {
    return function(std::move(args)...);
}

template <typename Target, typename Value>
void assign(Target&& target, Value&& value) {
    std::forward<Target>(target) = std::forward<Value>(value);
}

template <typename Total, typename Combine, typename Value>
void accumulate(Total& total, Combine& combine, Value&& value) {
    total = combine(std::move(total), std::forward<Value>(value));
}

THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)

// A function gets the element or, if it cannot take that, the iterator.
template <typename Iterator>
class IteratorRange {
    using Reference = ReferenceOf<Iterator>;

public:
    using Position = Iterator;
    using Bound = Iterator;
    static constexpr bool has_packed_bits = is_packed_bit<Reference>;

    IteratorRange(Iterator first, std::uint64_t size) : first_(std::move(first)), size_(size) {}

    std::uint64_t size() const noexcept { return size_; }
    Position at(std::uint64_t offset) const {
        return first_ + static_cast<Difference<Iterator, Iterator>>(offset);
    }
    Bound bound(std::uint64_t offset) const { return at(offset); }
    std::uint64_t offset_of(const Position& position) const {
        return static_cast<std::uint64_t>(position - first_);
    }

    template <typename Function>
    static constexpr bool suits() noexcept {
        return std::disjunction_v<std::is_invocable<Function&, Reference>,
                                  std::is_invocable<Function&, std::remove_reference_t<Reference>&>,
                                  std::is_invocable<Function&, Iterator&>>;
    }

    // A function that takes `auto&` gets the element too, even if the iterator makes a temporary.
    template <typename Function>
    static auto call(Function& function, Position position) {
        if constexpr (std::is_invocable_v<Function&, Reference>) {
            return std::invoke(function, *position);
        } else if constexpr (std::is_invocable_v<Function&, std::remove_reference_t<Reference>&>) {
            auto&& element = *position;
            return std::invoke(function, element);
        } else {
            return std::invoke(function, position);
        }
    }

private:
    Iterator first_;
    std::uint64_t size_;
};

inline constexpr const char* no_type_for_indices =
    "threadpool: the loop's indices do not fit one 64-bit type that its body takes";

template <typename First, typename Last>
auto make_range(First first, Last last) {
    if constexpr (!are_integers<First, Last>) {
        return IteratorRange<First>(first, detail::distance_between(first, last));
    } else {
        if constexpr (std::is_signed_v<First> && std::is_unsigned_v<Last> && sizeof(Last) == 8) {
            if (last >= Last{1} << 63U) detail::throw_error(std::out_of_range(no_type_for_indices));
        }
        return IntegerRange<First, Last>(first, last);
    }
}

template <typename First, typename Last>
using RangeOf = decltype(detail::make_range(std::declval<First>(), std::declval<Last>()));

// As make_range(), for a loop whose end need not fit the type of its indices.
// Returns `use(range)`, for a range whose positions go to a `Function`.
template <typename Function, typename First, typename Last, typename Use>
bool with_range(First first, Last last, Use use) {
    if constexpr (!are_integers<First, Last>) {
        return use(detail::make_range(first, last));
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
        : size_(size),
          length_((std::max)({grain, divide_up(size, most), std::uint64_t{1}})),
          count_(divide_up(size, length_)) {}

    std::uint64_t count() const noexcept { return count_; }

    // The number of chunks that it takes to hold so many positions.
    std::uint64_t covering(std::uint64_t positions) const noexcept {
        return divide_up(positions, length_);
    }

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
    std::uint64_t count_;
};

}  // namespace threadpool::detail
