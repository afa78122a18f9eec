// Finds out, at compile time, whether a number would lose digits on its way through a reduction.
#pragma once

#include <functional>
#include <limits>
#include <type_traits>
#include <utility>

#include "loop_bounds.hh"

namespace threadpool::detail {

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

}  // namespace threadpool::detail
