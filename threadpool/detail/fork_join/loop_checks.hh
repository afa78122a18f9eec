// One static_assert for each way to get a loop wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../check_task.hh"
#include "loop_range.hh"
#include "narrowing.hh"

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

// For parallel_for, which throws its body's result away.
template <typename First, typename Last, typename Body>
constexpr bool check_loop_body() noexcept {
    if constexpr (check_body<First, Last, Body>()) {
        return check_finished<Mapped<First, Last, Body>>();
    } else {
        return false;
    }
}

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

// For parallel_for_chunks, which throws its body's result away.
template <typename First, typename Last, typename Body>
constexpr bool check_chunk_loop_body() noexcept {
    if constexpr (check_chunk_body<First, Last, Body, true>()) {
        using Bound = typename RangeOf<First, Last>::Bound;
        using Call = std::conditional_t<takes_slot<Body, Bound>,
                                        std::invoke_result<Body&, Bound, Bound, std::size_t>,
                                        std::invoke_result<Body&, Bound, Bound>>;
        return check_finished<typename Call::type>();
    } else {
        return false;
    }
}

template <typename Combine, typename Total, typename Value>
using Combined = decltype(std::declval<Total&>() = std::declval<Combine&>()(std::declval<Total>(),
                                                                            std::declval<Value>()));

// `combine` gets a total and each of `Values`.
template <typename Total, typename Combine, typename... Values>
constexpr bool check_combine() noexcept {
    if constexpr (!(is_valid<Combined, Combine, Total, Values> && ...)) {
        static_assert(is_never<Combine>,
                      "threadpool: combine must take a total and a value, or two totals, and "
                      "return a total of the identity's type");
        return false;
    } else if constexpr ((outgrows_total<Combine, Total, Values>() || ...)) {
        static_assert(is_never<Combine>,
                      "threadpool: the identity's type would truncate the values; give "
                      "it theirs, such as 0LL for long longs or 0.0 for doubles");
        return false;
    } else if constexpr ((narrows_inside<Combine, Total, Values>() || ...)) {
        static_assert(
            is_never<Combine>,
            "threadpool: combine would truncate a total or a value; it also joins two totals, so "
            "give both its parameters and its result the identity's type");
        return false;
    } else {
        return true;
    }
}

template <typename First, typename Last, typename Out, typename Total, typename Combine>
constexpr bool check_scan() noexcept {
    if constexpr (check_iterators<std::conditional_t<is_random_access<Out>, First, Out>, Last>()) {
        using Element = std::remove_reference_t<ReferenceOf<First>>&;
        constexpr bool valid = std::is_assignable_v<ReferenceOf<Out>, const Total&>;
        static_assert(valid, "threadpool: a scan's output must take the identity's type");
        constexpr bool is_exact = !narrows<Total, ReferenceOf<Out>>();
        static_assert(
            is_exact,
            "threadpool: a scan's output would truncate the totals; give it the identity's type");
        return valid && is_exact && check_combine<Total, Combine, Element, Total>();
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
