// The pipeline behind parallel_scan. A chunk is summed, learns the total before it, and is written.
// One thread usually does all three, and so reads the chunk from memory only once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "loop_range.hh"
#include "narrowing.hh"
#include "pipeline_stages.hh"

namespace threadpool::detail {

template <typename In, typename Out, typename T, typename Combine, typename = CarriedContext>
void scan(const Executor& where, const IteratorRange<In>& in, const IteratorRange<Out>& out,
          const T& identity, Combine& combine) {
    struct Part {
        std::uint64_t chunk;
        T total;
    };

    // A chunk fits a core's cache. One of numbers is also long enough to be worth a thread's time.
    constexpr std::uint64_t longest = 16'384;
    constexpr std::uint64_t shortest = std::is_arithmetic_v<T> ? 4096 : 1;
    const Chunks chunks(in.size(), std::clamp(in.size() / 256, shortest, longest), UINT64_MAX);

    // Each element is read twice, so none is moved from.
    const auto fold = [&](std::uint64_t begin, std::uint64_t end, T total, auto write) {
        auto target = out.at(begin);
        auto source = in.at(begin);
        THREADPOOL_DETAIL_UNROLL
        for (auto left = end - begin; left != 0; --left, ++source) {
            auto&& element = *source;
            detail::accumulate(total, combine, element);
            write(target, std::as_const(total));
        }
        return total;
    };
    std::uint64_t next = 0;
    T before = identity;
    auto deal = [&] { return next < chunks.count() ? std::optional(next++) : std::nullopt; };
    auto sum = [&](std::uint64_t chunk) {
        if (chunk + 1 == chunks.count()) return Part{chunk, identity};
        const std::uint64_t begin = chunks.begin(chunk);
        const auto write_nothing = [](Out&, const T&) {};
        if constexpr (is_total_of_itself<Combine, T, ReferenceOf<In>>()) {
            auto&& first = *in.at(begin);
            return Part{chunk,
                        fold(begin + 1, chunks.end(chunk), static_cast<T>(first), write_nothing)};
        } else {
            return Part{chunk, fold(begin, chunks.end(chunk), identity, write_nothing)};
        }
    };
    auto carry = [&](Part&& part) {
        Part start{part.chunk, before};
        if (part.chunk + 1 != chunks.count())
            detail::accumulate(before, combine, std::move(part.total));
        return start;
    };
    auto write = [&](Part&& part) {
        const auto write_total = [](Out& target, const T& total) {
            detail::assign(*target, total);
            ++target;
        };
        fold(chunks.begin(part.chunk), chunks.end(part.chunk), std::move(part.total), write_total);
    };
    InOrder<decltype(carry)&> carry_in_order{carry};
    constexpr bool shares_words = IteratorRange<Out>::has_packed_bits;
    const bool is_serial = shares_words || chunks.count() == 1;
    const std::size_t in_flight =
        is_serial ? 1 : 4 * (std::min<std::size_t>)(where.max_threads(), 1024) + 1;
    detail::run_stages(where, in_flight, deal, sum, carry_in_order, write);
}

}  // namespace threadpool::detail
