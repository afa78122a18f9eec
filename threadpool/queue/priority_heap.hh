// Orders tasks that have any number of priorities.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "../base/errors.hh"
#include "../sync/primitives.hh"
#include "ageing.hh"
#include "erased_task.hh"
#include "sift.hh"

namespace threadpool::detail {

struct DestroyBlock {
    void operator()(TaskBlock* block) const noexcept { TaskBlock::destroy(block); }
};
using OwnedBlock = std::unique_ptr<TaskBlock, DestroyBlock>;

// Blocks of tasks, best rank first. It is a leftist heap linked through the blocks, so it never
// allocates. Not thread-safe.
class BlockHeap {
public:
    bool empty() const noexcept { return root_ == nullptr; }
    Rank best_rank() const noexcept { return root_->rank_; }

    void push(Rank rank, TaskBlock& block) noexcept {
        assert(!block.empty());
        block.rank_ = rank;
        root_ = merge(root_, &block);
    }

    // Returns the block if that was its last task.
    OwnedBlock pop(QueuedTask& task) noexcept {
        task = *root_->begin();
        root_->pop();
        if (!root_->empty()) return nullptr;
        return OwnedBlock(std::exchange(root_, merge(root_->left_, root_->right_)));
    }

private:
    // The length of the rightmost path, which is the shortest. So merge() recurses log n deep.
    static std::size_t spine(const TaskBlock* block) noexcept { return block ? block->spine_ : 0; }

    static TaskBlock* merge(TaskBlock* one, TaskBlock* other) noexcept {
        if (!one || !other) return one ? one : other;
        if (other->rank_ < one->rank_) std::swap(one, other);
        one->right_ = merge(one->right_, other);
        if (spine(one->left_) < spine(one->right_)) std::swap(one->left_, one->right_);
        one->spine_ = spine(one->right_) + 1;
        return one;
    }

    TaskBlock* root_ = nullptr;
};

// Tasks of any number of keys, lowest first, oldest first among equals. Not thread-safe.
//
// Tasks of one priority come in the order in which they are to leave, with ageing or without. So
// they are linked into a *run*, and the heap orders only the runs, by their first tasks. A push or
// a pop then touches about one cache line, however long the backlog is. Priorities that share a
// place in the table of open runs only make the runs shorter. Whole blocks have a heap of their
// own.
class PriorityHeap {
public:
    // The caller owns its memory.
    struct Node {
        Node* next;
        std::int64_t key;
        QueuedTask task;
    };

    bool empty() const noexcept { return size_ == 0; }
    std::size_t size() const noexcept { return size_; }

    // These two need a heap that is not empty.

    std::int64_t best_key() const noexcept {
        return (best_is_in_block() ? blocks_.best_rank() : runs_.front().rank).key;
    }
    bool best_is_in_block() const noexcept {
        return !blocks_.empty() && (runs_.empty() || blocks_.best_rank() < runs_.front().rank);
    }

    // It does not read the node, whose `next` is null. Returns false if out of memory.
    bool push(Urgency urgency, Node& node) noexcept {
        THREADPOOL_DETAIL_TRY {
            if (ends_.empty()) ends_.resize(open_runs);
            const std::size_t place = place_of(urgency.priority);
            End& end = ends_[place];
            const bool was_overtaken = end.last && urgency.key < end.key && urgency.is_new &&
                                       urgency.priority == end.priority;
            if (was_overtaken) node.key = urgency.key = end.key;
            if (end.last && end.key <= urgency.key) {
                end.last->next = &node;
            } else {
                runs_.emplace_back();
                settle(runs_.size() - 1, {{urgency.key, arrivals_++}, &node, place});
            }
            end = {urgency, &node};
            ++size_;
            return true;
        }
        THREADPOOL_DETAIL_CATCH(const std::exception&) {
            return false;
        }
    }

    // The rest need no memory.

    // It closes its priority's run, whose later tasks would otherwise go before the block.
    void push(Urgency urgency, TaskBlock& block) noexcept {
        if (!ends_.empty()) ends_[place_of(urgency.priority)].last = nullptr;
        size_ += block.size();
        blocks_.push({urgency.key, arrivals_++}, block);
    }

    // Returns the block that it has emptied, if any, so that the caller can free it after its lock.
    OwnedBlock pop_from_block(QueuedTask& task) noexcept {
        assert(best_is_in_block());
        --size_;
        return blocks_.pop(task);
    }

    Node& pop_node() noexcept {
        assert(!empty() && !best_is_in_block());
        --size_;
        Node& node = *runs_.front().first;
        Run run = runs_.front();
        if (node.next && node.next->key == node.key) {
            runs_.front().first = node.next;
        } else if (node.next) {
            settle(0, {{node.next->key, run.rank.arrival}, node.next, run.place});
        } else {
            if (ends_[run.place].last == &node) ends_[run.place].last = nullptr;
            run = runs_.back();
            runs_.pop_back();
            if (!runs_.empty()) settle(0, run);
            if (runs_.empty() && runs_.capacity() > open_runs) std::vector<Run>().swap(runs_);
        }
        return node;
    }

private:
    // It is prime, so that priorities in steps of ten or of a power of two are spread too.
    static constexpr std::size_t open_runs = tuned(251);

    // Only the newest run of a priority grows. So between two that have equal keys, the run that
    // began first has the older task.
    struct Run {
        bool operator<(const Run& other) const noexcept { return rank < other.rank; }

        Rank rank;
        Node* first;
        std::size_t place;  // In `ends_`.
    };
    struct End : Urgency {
        Node* last;  // It is null if no run is open here.
    };

    void settle(std::size_t hole, const Run& run) noexcept {
        sift(runs_, hole, run, [this](std::size_t at, const Run& moved) { runs_[at] = moved; });
    }

    static std::size_t place_of(std::int64_t priority) noexcept {
        constexpr std::uint64_t middle = std::uint64_t{1} << 63U;
        return static_cast<std::size_t>((static_cast<std::uint64_t>(priority) ^ middle) %
                                        open_runs);
    }

    std::size_t size_ = 0;
    BlockHeap blocks_;
    std::vector<Run> runs_;
    std::uint64_t arrivals_ = 0;
    std::vector<End> ends_;
};

}  // namespace threadpool::detail
