// The sort behind parallel_sort: quicksort while the parts are worth sharing, and then std::sort.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <type_traits>

#include "invoke_both.hh"

namespace threadpool::detail {

template <typename Iterator, typename Less, typename = CarriedContext>
class Quicksort {
    using Traits = std::iterator_traits<Iterator>;
    using Value = typename Traits::value_type;

public:
    Quicksort(const Executor& where, Less& less) noexcept : where_(where), less_(less) {}

    // After `bad_splits` uneven splits on one path, std::sort takes over. So no input is quadratic.
    void sort(Iterator first, Iterator last, int bad_splits = 8) const {
        const auto size = last - first;
        if (size <= shortest_part || bad_splits == 0)
            return std::sort(first, last, std::ref(less_));

        std::iter_swap(first, choose_pivot(first, last));
        const Iterator pivot =
            partition(first + 1, last, [&](auto&& value) { return less_(value, *first); }) - 1;
        if (pivot != first) std::iter_swap(first, pivot);

        // A short left part is the sign of many values equal to the pivot. Those need no sorting.
        Iterator right = pivot + 1;
        if (pivot - first < size / 8) {
            right = partition(right, last, [&](auto&& value) { return !less_(*pivot, value); });
        }
        if ((std::max)(pivot - first, last - right) > size - size / 8) --bad_splits;

        const auto sort_left = [&] { sort(first, pivot, bad_splits); };
        const auto sort_right = [&] { sort(right, last, bad_splits); };
        if (size < shortest_shared_part) return sort_left(), sort_right();
        detail::invoke_all(where_, sort_left, sort_right);
    }

private:
    // Moving such a value costs less than a mispredicted branch.
    static constexpr bool is_cheap = std::is_trivial_v<Value> && sizeof(Value) <= 16;

    static constexpr std::ptrdiff_t shortest_shared_part = 1024;
    static constexpr std::ptrdiff_t shortest_part = is_cheap ? 32 : shortest_shared_part;

    Iterator median(Iterator a, Iterator b, Iterator c) const {
        if (less_(*b, *a)) std::swap(a, b);
        if (!less_(*c, *b)) return b;
        return less_(*c, *a) ? a : c;
    }

    // Tukey's ninther.
    Iterator choose_pivot(Iterator first, Iterator last) const {
        const auto step = (last - first) / 9;
        const auto of_three = [&](int i) {
            const Iterator one = first + step / 2 + i * step;
            return median(one, one + 3 * step, one + 6 * step);
        };
        return median(of_three(0), of_three(1), of_three(2));
    }

    // For cheap values it is Lomuto's, with no branch on the comparison.
    template <typename GoesLeft>
    static Iterator partition(Iterator first, Iterator last, GoesLeft goes_left) {
        if constexpr (is_cheap) {
            for (Iterator next = first; next != last; ++next) {
                const bool left = static_cast<bool>(goes_left(*next));
                std::iter_swap(first, next);
                first += left ? 1 : 0;
            }
            return first;
        } else {
            return std::partition(first, last, goes_left);
        }
    }

    const Executor& where_;
    Less& less_;
};

}  // namespace threadpool::detail
