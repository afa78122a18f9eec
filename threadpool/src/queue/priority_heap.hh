#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>
#include <vector>

#include "../../detail/errors.hh"
#include "../os/intrinsics.hh"
#include "block_heap.hh"

namespace threadpool::detail {

// Tasks of any number of priorities, lowest first, oldest first among equals. Not thread-safe.
//
// A sequence heap, after Sanders: new tasks go into a small heap, which when full is sorted into a
// run; a second heap orders the runs by their best task. Both heaps stay in cache however long the
// backlog, no step copies the whole backlog, and memory goes back as each run drains. Whole blocks
// wait in a heap of their own.
class PriorityHeap {
public:
    bool empty() const noexcept { return size_ == 0; }
    std::size_t size() const noexcept { return size_; }

    // Must not be empty.
    std::int64_t best_priority() const noexcept {
        return (best_is_in_block() ? blocks_.best_rank() : best_entry_rank()).priority;
    }

    // False if out of memory.
    bool push(std::int64_t priority, const QueuedTask& task) noexcept {
        THREADPOOL_DETAIL_TRY {
            if (fresh_.size() == run_length) make_run();
            fresh_.push_back({{priority, arrivals_++}, task});
            std::push_heap(fresh_.begin(), fresh_.end(), Later{});
            ++size_;
            return true;
        }
        THREADPOOL_DETAIL_CATCH(const std::exception&) {
            return false;
        }
    }

    // The rest need no memory.

    void push(std::int64_t priority, TaskBlock& block) noexcept {
        size_ += block.size();
        blocks_.push({priority, arrivals_++}, block);
    }

    // Returns the block that it has emptied, if any, so that the caller can free it after its lock.
    OwnedBlock pop(QueuedTask& task) noexcept {
        assert(!empty());
        --size_;
        if (best_is_in_block()) return blocks_.pop(task);
        if (best_entry_is_fresh()) {
            std::pop_heap(fresh_.begin(), fresh_.end(), Later{});
            task = fresh_.back().task;
            fresh_.pop_back();
        } else {
            pop_from_run(task);
        }
        return nullptr;
    }

private:
    static constexpr std::size_t run_length = 256;

    struct Entry {
        Rank rank;
        QueuedTask task;
    };
    struct Run {
        Rank rank;                   // Of entries.back().
        std::vector<Entry> entries;  // Worst first; never empty.
    };
    struct Later {
        template <typename Ranked>
        bool operator()(const Ranked& one, const Ranked& other) const noexcept {
            return other.rank < one.rank;
        }
    };

    bool best_entry_is_fresh() const noexcept {
        return runs_.empty() || (!fresh_.empty() && fresh_.front().rank < runs_.front().rank);
    }
    Rank best_entry_rank() const noexcept {
        return best_entry_is_fresh() ? fresh_.front().rank : runs_.front().rank;
    }
    bool best_is_in_block() const noexcept {
        if (blocks_.empty()) return false;
        return (fresh_.empty() && runs_.empty()) || blocks_.best_rank() < best_entry_rank();
    }

    // If it throws, nothing has changed.
    void make_run() {
        std::vector<Entry> next;
        next.reserve(run_length);
        Run& run = runs_.emplace_back();
        std::sort(fresh_.begin(), fresh_.end(), Later{});
        run.rank = fresh_.back().rank;
        run.entries = std::exchange(fresh_, std::move(next));
        std::push_heap(runs_.begin(), runs_.end(), Later{});
    }

    void pop_from_run(QueuedTask& task) noexcept {
        std::pop_heap(runs_.begin(), runs_.end(), Later{});
        Run& run = runs_.back();
        task = run.entries.back().task;
        run.entries.pop_back();
        if (run.entries.empty()) {
            runs_.pop_back();
            if (runs_.empty()) std::vector<Run>().swap(runs_);
            return;
        }

        // A starved task must not keep its whole run. If there is no memory this does nothing.
        if (run.entries.size() == run.entries.capacity() / 16) run.entries.shrink_to_fit();
        run.rank = run.entries.back().rank;
        std::push_heap(runs_.begin(), runs_.end(), Later{});

        // The next two pops read the ends of the top three runs, which are cold in a long backlog.
        // Inline, because g++ drops a call to a function that only prefetches.
        for (std::size_t i = 0; i < std::min<std::size_t>(3, runs_.size()); ++i) {
            const std::vector<Entry>& entries = runs_[i].entries;
            if (entries.size() < 2) continue;
            os::prefetch(&entries.back().task);
            os::prefetch(entries.data() + entries.size());
            os::prefetch(&entries[entries.size() - 2].rank);
        }
    }

    std::size_t size_ = 0;
    std::vector<Entry> fresh_;
    std::vector<Run> runs_;
    BlockHeap blocks_;
    std::uint64_t arrivals_ = 0;
};

}  // namespace threadpool::detail
