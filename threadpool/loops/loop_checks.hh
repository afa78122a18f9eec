// One static_assert for each way to get a loop wrong.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <type_traits>
#include <utility>

#include "../pool/check_task.hh"
#include "loop_range.hh"

namespace threadpool::detail {

// Finds out, at compile time, whether a number would lose digits on its way through a reduction.

// Whether a `To` cannot hold what a `From` does. An integer may go into any floating-point type,
// which is asked for in order to round.
template <typename From, typename To>
constexpr bool narrows() noexcept {
    using Source = std::decay_t<From>;
    using Target = std::decay_t<To>;
    if constexpr (!std::is_arithmetic_v<Source> || !std::is_arithmetic_v<Target>) {
        return false;
    } else if constexpr (std::is_integral_v<Source> != std::is_integral_v<Target>) {
        return std::is_integral_v<Target>;
    } else {
        return std::numeric_limits<Source>::digits > std::numeric_limits<Target>::digits;
    }
}

// These stand in for an argument, to learn the type of its parameter. They are passed in braces, so
// a parameter that is `auto` rejects them without the function's body being compiled.
struct AnyNumber {
    template <typename To, typename = std::enable_if_t<std::is_arithmetic_v<To>>>
    operator To() const;
};

template <typename From>
struct WholeNumber {
    template <typename To,
              typename = std::enable_if_t<std::is_arithmetic_v<To> && !narrows<From, To>()>>
    operator To() const;
};

template <typename Function>
struct Unreferenced {
    using Type = Function;
};
template <typename Function>
struct Unreferenced<std::reference_wrapper<Function>> {
    using Type = Function;
};

template <typename Combine>
using CombineOf = typename Unreferenced<std::decay_t<Combine>>::Type&;

template <typename Combine, typename Probe, typename Second>
using ProbeFirst =
    decltype(std::declval<CombineOf<Combine>>()({std::declval<Probe>()}, std::declval<Second>()));

template <typename Combine, typename First, typename Probe>
using ProbeSecond =
    decltype(std::declval<CombineOf<Combine>>()(std::declval<First>(), {std::declval<Probe>()}));

// Whether `combine(first, second)` would take either argument as a narrower number.
template <typename Combine, typename First, typename Second>
constexpr bool narrows_argument() noexcept {
    bool found = false;
    if constexpr (std::is_arithmetic_v<std::decay_t<First>>) {
        found = is_valid<ProbeFirst, Combine, AnyNumber, Second> &&
                !is_valid<ProbeFirst, Combine, WholeNumber<First>, Second>;
    }
    if constexpr (std::is_arithmetic_v<std::decay_t<Second>>) {
        found = found || (is_valid<ProbeSecond, Combine, First, AnyNumber> &&
                          !is_valid<ProbeSecond, Combine, First, WholeNumber<Second>>);
    }
    return found;
}

// Whether the result of `combine(total, value)` has more digits than the total can keep. The
// language makes an int of any sum of smaller types, and that alone does not count.
template <typename Combine, typename Total, typename Value>
constexpr bool outgrows_total() noexcept {
    using Result = std::decay_t<std::invoke_result_t<Combine&, Total, Value>>;
    constexpr bool is_only_promoted =
        std::is_same_v<Result, int> && sizeof(Total) < sizeof(int) && !narrows<Value, Total>();
    return narrows<Result, Total>() && !is_only_promoted;
}

// Whether a total, or a value, is cut short inside `combine`. A bool result is a test, and cuts
// nothing.
template <typename Combine, typename Total, typename Value>
constexpr bool narrows_inside() noexcept {
    using Result = std::decay_t<std::invoke_result_t<Combine&, Total, Value>>;
    return narrows_argument<Combine, Total, Value>() ||
           (narrows<Total, Result>() && !std::is_same_v<Result, bool>);
}

// Whether a `Value` can itself be the total of a chunk that has only that value. A `combine` with
// overloads may treat the two types differently.
template <typename Combine, typename Total, typename Value>
constexpr bool is_total_of_itself() noexcept {
    if constexpr (std::is_same_v<std::decay_t<Value>, Total>) {
        return true;
    } else if constexpr (std::is_arithmetic_v<Total> && std::is_arithmetic_v<std::decay_t<Value>>) {
        constexpr bool has_overloads = is_valid<ProbeSecond, Combine, Total, WholeNumber<Total>> &&
                                       !is_valid<ProbeSecond, Combine, Total, AnyNumber>;
        return !narrows<Value, Total>() && !has_overloads;
    } else {
        return false;
    }
}

// One static_assert for each way to get a loop wrong. Each check is false after it has failed, so
// that the caller can skip the code that would add pages of errors.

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
