// The parallel search and the parallel scan.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include "../base/errors.hh"
#include "../graph/pipeline.hh"
#include "loop_checks.hh"
#include "loop_range.hh"
#include "run_chunks.hh"

namespace threadpool::detail {

// The search behind parallel_find_if. Chunks begin in order, so once one has a match, every chunk
// that could have an earlier one is under way.

// An exception counts as a match, so one from beyond the first match is dropped.
template <typename Range, typename Predicate, typename = CarriedContext>
class FindFirst {
public:
    FindFirst(const Range& range, Predicate& predicate) noexcept
        : range_(range), predicate_(predicate), found_(range.size()) {}

    // The offset of the first match, or the range's size.
    std::uint64_t run(const Executor& where) {
        const std::uint64_t even_part = range_.size() / automatic_chunks(where);
        const Chunks chunks(range_.size(), (std::min)(even_part, longest_chunk), UINT32_MAX);
        const auto search_chunk = [&](std::uint64_t chunk, std::size_t /*slot*/) {
            return search(chunks.begin(chunk), chunks.end(chunk));
        };
        const StopToken never;
        if (chunks.count() != 0) {
            share_chunks(where,
                         {chunks.count(), true, 0, search_chunk, &never, pack_loop_helper<>});
        }
        if (error_) std::rethrow_exception(error_);
        return found_.load(std::memory_order_relaxed);
    }

private:
    static constexpr std::uint64_t longest_chunk = 16'384;

    // It looks for another thread's match after 1, 2, 4... elements. That costs a cheap predicate
    // nothing, and at most doubles the wait for a costly one. Returns false if the search is over.
    bool search(std::uint64_t begin, std::uint64_t end) {
        auto position = range_.at(begin);
        std::exception_ptr error;
        THREADPOOL_DETAIL_TRY {
            for (std::uint64_t length = 1;; length *= 2) {
                if (begin == end) return true;
                if (found_.load(std::memory_order_relaxed) < begin) return false;
                const std::uint64_t count = (std::min)(length, end - begin);
                if (finds_match(position, count)) break;
                begin += count;
            }
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error = caught_exception();
        }
        record(range_.offset_of(position), error);
        return false;
    }

    template <typename Position>
    bool finds_match(Position& position, std::uint64_t count) const {
        THREADPOOL_DETAIL_UNROLL
        for (; count != 0; --count, ++position) {
            if (range_.call(predicate_, position)) return true;
        }
        return false;
    }

    // `error` gets the one that is to be destroyed, under no lock.
    void record(std::uint64_t offset, std::exception_ptr& error) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (offset > found_.load(std::memory_order_relaxed)) return;
        found_.store(offset, std::memory_order_relaxed);
        std::swap(error, error_);
    }

    const Range& range_;
    Predicate& predicate_;
    std::atomic<std::uint64_t> found_;
    std::mutex mutex_;
    std::exception_ptr error_;
};

// The pipeline behind parallel_scan. A chunk is summed, learns the total before it, and is written.
// One thread usually does all three, and so reads the chunk from memory only once.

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
