// The search behind parallel_find_if. Chunks begin in order, so once one has a match, every chunk
// that could have an earlier one is under way.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>

#include "../errors.hh"
#include "run_chunks.hh"

namespace threadpool::detail {

// An exception counts as a match, so one from beyond the first match is dropped.
template <typename Range, typename Predicate, typename = CarriedContext>
class FindFirst {
public:
    FindFirst(const Range& range, Predicate& predicate) noexcept
        : range_(range), predicate_(predicate), found_(range.size()) {}

    // The offset of the first match, or the range's size.
    std::uint64_t run(const Executor& where) {
        const std::uint64_t share = range_.size() / automatic_chunks(where);
        const Chunks chunks(range_.size(), (std::min)(share, longest_chunk), UINT32_MAX);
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

}  // namespace threadpool::detail
