#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "load.hh"

namespace threadpool::detail {

// QueuedTasks by priority, lowest first, oldest first among equals. Not thread-safe.
//
// A sequence heap, after Sanders: new parcels go into a small heap, which when full is sorted into
// a run; a second heap orders the runs by their best parcel. Both heaps stay in cache however long
// the backlog, no step copies the whole backlog, and memory goes back as each run drains.
class PriorityHeap {
public:
    PriorityHeap() = default;
    PriorityHeap(const PriorityHeap&) = delete;
    PriorityHeap& operator=(const PriorityHeap&) = delete;
    ~PriorityHeap() {
        for (QueuedTask parcel; !empty(); parcel.task.destroy()) pop(parcel);
    }

    bool empty() const noexcept { return size_ == 0; }
    std::size_t size() const noexcept { return size_; }

    // Must not be empty.
    std::int64_t best_priority() const noexcept {
        return best_is_fresh() ? fresh_.front().rank.priority : runs_.front().rank.priority;
    }

    // Both are false if out of memory, and then the load is still the caller's.
    bool push(std::int64_t priority, const QueuedTask& parcel) noexcept try {
        if (fresh_.size() == run_length) {
            std::sort(fresh_.begin(), fresh_.end(), Later{});  // Worst first.
            add_run_from_fresh();
        }
        fresh_.push_back({{priority, arrivals_++}, parcel});
        std::push_heap(fresh_.begin(), fresh_.end(), Later{});
        ++size_;
        return true;
    } catch (const std::exception&) {
        std::make_heap(fresh_.begin(), fresh_.end(), Later{});
        return false;
    }

    bool push(std::int64_t priority, TaskBlock& batch) noexcept try {
        const std::size_t count = batch.size();
        std::vector<Entry> entries;
        entries.reserve(count);
        for (std::size_t i = count; i-- != 0;) {
            entries.push_back({{priority, arrivals_ + i}, batch.begin()[i]});
        }
        add_run(entries);
        std::free(&batch);
        arrivals_ += count;
        size_ += count;
        return true;
    } catch (const std::exception&) {
        return false;
    }

    // Must not be empty. Needs no memory.
    void pop(QueuedTask& parcel) noexcept {
        if (best_is_fresh()) {
            std::pop_heap(fresh_.begin(), fresh_.end(), Later{});
            parcel = fresh_.back().parcel;
            fresh_.pop_back();
        } else {
            pop_from_run(parcel);
        }
        --size_;
    }

    void swap(PriorityHeap& other) noexcept {
        fresh_.swap(other.fresh_);
        runs_.swap(other.runs_);
        std::swap(arrivals_, other.arrivals_);
        std::swap(size_, other.size_);
    }

private:
    static constexpr std::size_t run_length = 512;

    struct Rank {
        std::int64_t priority;
        std::uint64_t arrival;
    };
    struct Entry {
        Rank rank;
        QueuedTask parcel;
    };
    struct Run {
        Rank rank;                   // Of entries.back().
        std::vector<Entry> entries;  // Worst first; never empty.
    };
    struct Later {
        template <typename One, typename Other>
        bool operator()(const One& one, const Other& other) const noexcept {
            return std::tie(one.rank.priority, one.rank.arrival) >
                   std::tie(other.rank.priority, other.rank.arrival);
        }
    };

    bool best_is_fresh() const noexcept {
        return runs_.empty() || (!fresh_.empty() && Later{}(runs_.front(), fresh_.front()));
    }

    void add_run_from_fresh() {
        std::vector<Entry> next;
        next.reserve(run_length);
        add_run(fresh_);
        fresh_.swap(next);
    }

    // Takes the entries, unless it throws.
    void add_run(std::vector<Entry>& entries) {
        runs_.push_back({entries.back().rank, {}});
        runs_.back().entries.swap(entries);
        std::push_heap(runs_.begin(), runs_.end(), Later{});
    }

    void pop_from_run(QueuedTask& parcel) noexcept {
        std::pop_heap(runs_.begin(), runs_.end(), Later{});
        Run& run = runs_.back();
        parcel = run.entries.back().parcel;
        run.entries.pop_back();
        if (run.entries.empty()) {
            runs_.pop_back();
            if (runs_.empty()) std::vector<Run>().swap(runs_);
            return;
        }
        // A starved parcel must not keep its whole run. If there is no memory this does nothing.
        if (run.entries.size() == run.entries.capacity() / 16) run.entries.shrink_to_fit();
        run.rank = run.entries.back().rank;
        std::push_heap(runs_.begin(), runs_.end(), Later{});

        // The next two pops read the ends of the top three runs, which are cold in a long backlog.
        // Inline, because g++ drops a call to a function that only prefetches.
        for (std::size_t i = 0; i < std::min<std::size_t>(3, runs_.size()); ++i) {
            const std::vector<Entry>& entries = runs_[i].entries;
            __builtin_prefetch(&entries.back().parcel);
            __builtin_prefetch(entries.data() + entries.size());
            if (entries.size() > 1) __builtin_prefetch(&entries[entries.size() - 2].rank);
        }
    }

    std::size_t size_ = 0;
    std::uint64_t arrivals_ = 0;
    std::vector<Entry> fresh_;
    std::vector<Run> runs_;
};

}  // namespace threadpool::detail
