// The parallel search and the parallel scan.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <type_traits>
#include <utility>

#include "../base/errors.hh"
#include "loop_checks.hh"
#include "loop_range.hh"
#include "partials.hh"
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
        const auto search_batch = [&](std::uint64_t first, std::uint64_t last,
                                      std::size_t /*slot*/) {
            const bool is_cheap = last - first > 1;
            return search(chunks.begin(first), chunks.end(last - 1), is_cheap ? longest_look : 1);
        };
        const StopToken no_stop;
        if (chunks.count() != 0) {
            share_chunks(
                where, {chunks.count(), true, true, 0, search_batch, &no_stop, pack_loop_helper<>});
        }
        if (error_) std::rethrow_exception(error_);
        return found_.load(std::memory_order_relaxed);
    }

private:
    static constexpr std::uint64_t longest_chunk = 16'384;

    static constexpr std::uint64_t longest_look = 1024;

    // It looks for another thread's match after `length` elements, and then after twice as many.
    // That at most doubles the wait for a costly predicate. Returns false if the search is over.
    bool search(std::uint64_t begin, std::uint64_t end, std::uint64_t length) {
        auto position = range_.at(begin);
        std::exception_ptr error;
        THREADPOOL_DETAIL_TRY {
            for (;; length = (std::min)(2 * length, longest_look)) {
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

// The scan behind parallel_scan. The first pass writes the prefix (partials.hh), and only sums the
// other chunks. Each of those then learns the total before it, and the second pass writes them. So
// a scan that nobody joins has one pass. An element may be read twice, so none is moved from.
template <typename In, typename Out, typename T, typename Combine, typename = CarriedContext>
class Scan {
public:
    Scan(const IteratorRange<In>& in, const IteratorRange<Out>& out, const T& identity,
         Combine& combine)
        : in_(in), out_(out), combine_(combine), start_(identity), before_(identity) {}

    void run(const Executor& where) {
        share(where, chunks_.count(), [this](auto first, auto last, std::size_t slot) {
            if (partials_.extend_prefix(first, last, slot)) {
                write_prefix(first, last);
            } else {
                for (auto chunk = first; chunk != last; ++chunk)
                    partials_[chunk].emplace(sum(chunk));
            }
        });
        const std::uint64_t prefix = partials_.prefix();
        if (prefix == chunks_.count()) return;

        for (std::uint64_t chunk = prefix; chunk != chunks_.count(); ++chunk) {
            T own = std::exchange(*partials_[chunk], before_);
            detail::accumulate(before_, combine_, std::move(own));
        }
        share(where, chunks_.count() - prefix, [&](auto first, auto last, std::size_t /*slot*/) {
            for (auto chunk = prefix + first; chunk != prefix + last; ++chunk) {
                write(chunks_.begin(chunk), chunks_.end(chunk), std::move(*partials_[chunk]));
            }
        });
    }

private:
    // The chunks' totals are combined by one thread, so shorter ones would gain little.
    static constexpr std::uint64_t shortest_chunk = 32;

    // Bits that share a word are written by one thread.
    template <typename Function>
    static void share(const Executor& where, std::uint64_t count, const Function& function) {
        const auto run_batch = [&](std::uint64_t first, std::uint64_t last, std::size_t slot) {
            function(first, last, slot);
            return true;
        };
        constexpr std::size_t slots = IteratorRange<Out>::has_packed_bits ? 1 : 0;
        const StopToken no_stop;
        share_chunks(where, {count, false, true, slots, run_batch, &no_stop, pack_loop_helper<>});
    }

    T sum(std::uint64_t chunk) const {
        In source = in_.at(chunks_.begin(chunk));
        const In end = in_.at(chunks_.end(chunk));
        auto&& first = *source;
        T total = start_.total_of(first, combine_);
        for (++source; source != end; ++source) {
            auto&& element = *source;
            detail::accumulate(total, combine_, element);
        }
        return total;
    }

    // Returns the last total that it has written.
    T write(std::uint64_t begin, std::uint64_t end, T total) const {
        In source = in_.at(begin);
        Out target = out_.at(begin);
        THREADPOOL_DETAIL_UNROLL
        for (auto left = end - begin; left != 0; --left, ++source, ++target) {
            auto&& element = *source;
            detail::accumulate(total, combine_, element);
            detail::assign(*target, std::as_const(total));
        }
        return total;
    }

    // Unless totals are exact, they must be grouped as a helper would have grouped them.
    void write_prefix(std::uint64_t first, std::uint64_t last) {
        if (is_exact<T> || chunks_.count() == 1) {
            before_ = write(chunks_.begin(first), chunks_.end(last - 1), std::move(before_));
        } else {
            T before = std::move(before_);
            for (std::uint64_t chunk = first; chunk != last; ++chunk) {
                detail::accumulate(before, combine_, write_and_sum(chunk, before));
            }
            before_ = std::move(before);
        }
    }

    // The two totals do not depend on each other, so a CPU works on both at once.
    T write_and_sum(std::uint64_t chunk, T running) const {
        In source = in_.at(chunks_.begin(chunk));
        const In end = in_.at(chunks_.end(chunk));
        Out target = out_.at(chunks_.begin(chunk));
        auto&& first = *source;
        T own = start_.total_of(first, combine_);
        detail::accumulate(running, combine_, first);
        detail::assign(*target, std::as_const(running));
        for (++source, ++target; source != end; ++source, ++target) {
            auto&& element = *source;
            detail::accumulate(own, combine_, element);
            detail::accumulate(running, combine_, element);
            detail::assign(*target, std::as_const(running));
        }
        return own;
    }

    const IteratorRange<In> in_;
    const IteratorRange<Out> out_;
    Combine& combine_;
    const ChunkStart<Combine, T, ReferenceOf<In>> start_;
    const Chunks chunks_{in_.size(), shortest_chunk, 256};
    Partials<T> partials_{chunks_.count()};
    T before_;  // It is the total of the prefix.
};

}  // namespace threadpool::detail
