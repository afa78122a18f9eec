// The parallel sorts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#include "run_chunks.hh"

namespace threadpool::detail {

// Returns true if the range was in order, or in strictly the opposite order. It is then sorted. Any
// other range usually shows itself within a few values.
template <typename Iterator, typename Less>
bool sort_if_monotonic(Iterator first, Iterator last, Less& less) {
    if (std::is_sorted(first, last, std::ref(less))) return true;
    const auto does_not_fall = [&less](auto&& one, auto&& next) { return !less(next, one); };
    if (std::adjacent_find(first, last, does_not_fall) != last) return false;
    std::reverse(first, last);
    return true;
}

// The sort behind parallel_sort: quicksort while the parts are worth sharing, and then std::sort.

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
        if (size < shortest_shared_part) {
            sort_left();
            sort_right();
        } else {
            detail::invoke_all(where_, sort_left, sort_right);
        }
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

// The sort behind parallel_stable_sort. Threads sort runs, and then merge them in pairs, to and fro
// between the range and a buffer. Each merge is cut into pieces, so every pass uses every thread.

template <typename Iterator, typename Less, typename = CarriedContext>
class MergeSort {
    using Value = typename std::iterator_traits<Iterator>::value_type;
    using Index = std::ptrdiff_t;

public:
    MergeSort(const Executor& where, Iterator first, Iterator last, Less& less)
        : where_(where), first_(first), size_(static_cast<Index>(last - first)), less_(less) {
        // The passes must end in the range. Values that are not cheap start from the buffer.
        const auto threads = static_cast<Index>((std::min<std::size_t>)(where.max_threads(), 1024));
        runs_ = is_cheap ? 1 : 2;
        while (runs_ < 2 * (threads + 1) && size_ / (4 * runs_) >= shortest_run) runs_ *= 4;
    }

    // The calling thread may work for `where`. It heeds a stop, and needs memory, only while every
    // value is in the range.
    void sort() {
        if (size_ < 2 * shortest_run)
            return std::stable_sort(first_, at(first_, size_), std::ref(less_));
        pieces_.resize(static_cast<std::size_t>(runs_));
        if constexpr (is_cheap) {
            const std::unique_ptr<Value[]> buffer(new Value[static_cast<std::size_t>(size_)]);
            sort_runs([&](Index begin, Index end) {
                sort_into<true>(at(first_, begin), buffer.get() + begin, end - begin);
            });
            merge_runs(first_, buffer.get());
        } else {
            sort_runs([this](Index begin, Index end) {
                std::stable_sort(at(first_, begin), at(first_, end), std::ref(less_));
            });
            std::vector<Value> buffer(std::make_move_iterator(first_),
                                      std::make_move_iterator(at(first_, size_)));
            merge_runs(buffer.data(), first_);
        }
    }

private:
    struct Piece {
        Index left, left_end, right, right_end;
    };

    // Moving such a value costs less than a mispredicted branch.
    static constexpr bool is_cheap = std::is_trivial_v<Value> && sizeof(Value) <= 16 &&
                                     std::is_copy_constructible_v<Value> &&
                                     std::is_copy_assignable_v<Value>;
    static constexpr Index shortest_run = 512;
    static constexpr int stride = 8;

    template <typename Any>
    static Any at(Any first, Index offset) {
        return first + static_cast<typename std::iterator_traits<Any>::difference_type>(offset);
    }

    Index start_of(Index run) const noexcept {
        return size_ / runs_ * run + (std::min)(run, size_ % runs_);
    }

    template <typename Function>
    void for_each_run(const StopToken* stop, const Function& function) const {
        const auto call = [&](std::uint64_t run, std::uint64_t /*last*/, std::size_t /*slot*/) {
            function(static_cast<Index>(run));
            return true;
        };
        share_chunks(where_, {static_cast<std::uint64_t>(runs_), false, false, 0, call, stop,
                              pack_loop_helper<>});
    }

    template <typename Sort>
    void sort_runs(const Sort& sort_run) const {
        const StopToken no_stop;
        for_each_run(&no_stop, [&](Index run) { sort_run(start_of(run), start_of(run + 1)); });
    }

    template <typename One, typename Other>
    void merge_runs(One one, Other other) {
        for (Index width = 1; width < runs_; width *= 4) {
            merge_pass(one, other, width);
            if (2 * width < runs_) merge_pass(other, one, 2 * width);
        }
    }

    // Merges each two neighbours of `width` runs. A piece gives one run of the output. All the cuts
    // are found first, since the pieces move values that a search would read.
    template <typename From, typename To>
    void merge_pass(From from, To to, Index width) {
        for (Index run = 0, left = 0, right = 0; run < runs_; ++run) {
            const Index first_run = run - run % (2 * width);
            const Index middle = start_of(first_run + width);
            if (run == first_run) {
                left = start_of(run);
                right = middle;
            }
            const Index length = start_of(run + 1) - start_of(run);
            const Index taken = cut(at(from, left), middle - left, at(from, right),
                                    start_of(first_run + 2 * width) - right, length);
            pieces_[static_cast<std::size_t>(run)] = {left, left + taken, right,
                                                      right + length - taken};
            left += taken;
            right += length - taken;
        }
        for_each_run(nullptr, [&](Index run) {
            const Piece& piece = pieces_[static_cast<std::size_t>(run)];
            merge(at(from, piece.left), at(from, piece.left_end), at(from, piece.right),
                  at(from, piece.right_end), at(to, start_of(run)));
        });
    }

    // How many of a merge's first `length` values come from the left.
    template <typename From>
    Index cut(From left, Index left_size, From right, Index right_size, Index length) const {
        Index low = (std::max)(length - right_size, Index{0});
        for (Index high = (std::min)(length, left_size); low < high;) {
            const Index taken = low + (high - low) / 2;
            if (less_(*at(right, length - taken - 1), *at(left, taken))) {
                high = taken;
            } else {
                low = taken + 1;
            }
        }
        return low;
    }

    template <typename From, typename To>
    void merge(From left, From left_end, From right, From right_end, To to) const {
        const auto step = [&] {
            const bool takes_right = static_cast<bool>(less_(*right, *left));
            *to = std::move(takes_right ? *right : *left);
            ++to;
            right += static_cast<int>(takes_right);
            left += static_cast<int>(!takes_right);
        };
        const auto take_stride = [&to](From& side) {
            to = std::move(side, side + stride, to);
            side += stride;
        };
        if (left != left_end && right != right_end && less_(*right, *(left_end - 1))) {
            // A step has no branch, and so gains nothing from input that is partly in order.
            while (is_cheap && left_end - left >= stride && right_end - right >= stride) {
                if (!less_(*right, *(left + (stride - 1)))) {
                    take_stride(left);
                } else if (less_(*(right + (stride - 1)), *left)) {
                    take_stride(right);
                } else {
                    for (int i = 0; i < stride; ++i) step();
                }
            }
            while (left != left_end && right != right_end) step();
        }
        std::move(right, right_end, std::move(left, left_end, to));
    }

    // The values start in `range`, and end there or in `scratch`. Depth first keeps to the caches.
    template <bool ends_in_range>
    void sort_into(Iterator range, Value* scratch, Index size) const {
        if (size <= 4) {
            return ends_in_range ? insert_each(range, range, size)
                                 : insert_each(range, scratch, size);
        }
        const Index half = size / 2;
        sort_into<!ends_in_range>(range, scratch, half);
        sort_into<!ends_in_range>(at(range, half), scratch + half, size - half);
        if constexpr (ends_in_range) {
            merge(scratch, scratch + half, scratch + half, scratch + size, range);
        } else {
            merge(range, at(range, half), at(range, half), at(range, size), scratch);
        }
    }

    template <typename To>
    void insert_each(Iterator from, To to, Index size) const {
        for (Index next = 0; next < size; ++next) {
            Value value = *at(from, next);
            Index hole = next;
            for (; hole != 0 && less_(value, *at(to, hole - 1)); --hole)
                *at(to, hole) = *at(to, hole - 1);
            *at(to, hole) = value;
        }
    }

    const Executor& where_;
    const Iterator first_;
    const Index size_;
    Less& less_;
    Index runs_;  // It is a power of two.
    std::vector<Piece> pieces_;
};

}  // namespace threadpool::detail
