// What a loop's arguments may be, and how its overloads are told apart.
#pragma once

#include <cstdint>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../compiler.hh"

namespace threadpool {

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
