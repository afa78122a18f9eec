// One static_assert for each way to get a loop wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.
#pragma once

#include <cstddef>
#include <type_traits>

#include "loop_range.hh"

namespace threadpool::detail {

template <typename First, typename Last>
constexpr bool check_bounds() noexcept {
    constexpr bool valid = are_integers<First, Last> || are_iterators<First, Last>;
    static_assert(valid, "threadpool: a loop takes integers, or random-access iterators that end");
    return valid;
}

template <typename First, typename Last>
constexpr bool check_iterators() noexcept {
    constexpr bool valid = are_iterators<First, Last>;
    static_assert(valid, "threadpool: a sort or a scan takes random-access iterators that end");
    return valid;
}

template <typename First, typename Last, typename Body>
constexpr bool check_body() noexcept {
    if constexpr (check_bounds<First, Last>()) {
        constexpr bool valid = RangeOf<First, Last>::template suits<Body>();
        static_assert(valid, "threadpool: a loop's function must take one index or element");
        return valid;
    } else {
        return false;
    }
}

template <typename First, typename Last, typename Function>
using Mapped = decltype(RangeOf<First, Last>::call(
    std::declval<Function&>(), std::declval<typename RangeOf<First, Last>::Position>()));

template <typename First, typename Last, typename Predicate>
constexpr bool check_predicate() noexcept {
    if constexpr (check_body<First, Last, Predicate>()) {
        constexpr bool valid = std::is_constructible_v<bool, Mapped<First, Last, Predicate>>;
        static_assert(valid, "threadpool: a predicate must return a bool");
        return valid;
    } else {
        return false;
    }
}

template <typename Body, typename Bound>
inline constexpr bool takes_slot = std::is_invocable_v<Body&, Bound, Bound, std::size_t>;

template <typename First, typename Last, typename Body, bool may_take_slot>
constexpr bool check_chunk_body() noexcept {
    if constexpr (check_bounds<First, Last>()) {
        using Bound = typename RangeOf<First, Last>::Bound;
        using WithSlot = std::is_invocable<Body&, Bound, Bound, std::size_t>;
        constexpr bool valid =
            std::disjunction_v<std::conjunction<std::bool_constant<may_take_slot>, WithSlot>,
                               std::is_invocable<Body&, Bound, Bound>>;
        static_assert(valid,
                      "threadpool: a chunk's function must take (begin, end), or in "
                      "parallel_for_chunks (begin, end, slot)");
        return valid;
    } else {
        return false;
    }
}

template <typename Combine, typename Total, typename Value>
using Combined = decltype(std::declval<Total&>() = std::declval<Combine&>()(std::declval<Total>(),
                                                                            std::declval<Value>()));

enum class Loss : bool { fraction, any_bits };

template <Loss loss, typename Total, typename Given, typename Value = std::decay_t<Given>>
constexpr bool loses() noexcept {
    if constexpr (!std::is_arithmetic_v<Total> || !std::is_arithmetic_v<Value>) {
        return false;
    } else if constexpr (std::is_integral_v<Total> != std::is_integral_v<Value>) {
        return std::is_integral_v<Total>;
    } else {
        return loss == Loss::any_bits && sizeof(Value) > sizeof(Total);
    }
}

// With `joins_totals`, two totals must combine too.
template <typename Total, typename Value, typename Combine, Loss loss, bool joins_totals = true>
constexpr bool check_combine() noexcept {
    constexpr bool valid =
        is_valid<Combined, Combine, Total, Value> &&
        (!joins_totals ||
         is_valid<Combined, Combine, Total, std::conditional_t<joins_totals, Total, Value>>);
    static_assert(valid,
                  "threadpool: combine must take a total and a value, or two totals, and "
                  "return a total of the identity's type");
    if constexpr (valid) {
        using Result = std::invoke_result_t<Combine&, Total, Value>;
        constexpr bool is_exact = !(loses<loss, Total, Value>() && loses<loss, Total, Result>());
        static_assert(is_exact,
                      "threadpool: the identity's type would truncate the values; give "
                      "it theirs, such as 0.0 for doubles");
        return is_exact;
    } else {
        return false;
    }
}

template <typename First, typename Last, typename Out, typename Total, typename Combine>
constexpr bool check_scan() noexcept {
    if constexpr (check_iterators<std::conditional_t<is_random_access<Out>, First, Out>, Last>()) {
        using Element = std::remove_reference_t<ReferenceOf<First>>&;
        constexpr bool valid = std::is_assignable_v<ReferenceOf<Out>, const Total&>;
        static_assert(valid, "threadpool: a scan's output must take the identity's type");
        return valid && check_combine<Total, Element, Combine, Loss::any_bits>();
    } else {
        return false;
    }
}

template <typename First, typename Last, typename Less>
constexpr bool check_sort() noexcept {
    if constexpr (check_iterators<First, Last>()) {
        using Reference = ReferenceOf<First>;
        constexpr bool valid = std::is_invocable_v<Less&, Reference, Reference>;
        static_assert(valid, "threadpool: a sort's comparison must take two elements");
        return valid;
    } else {
        return false;
    }
}

}  // namespace threadpool::detail
