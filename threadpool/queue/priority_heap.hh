// Orders tasks that have any number of priorities.
#pragma once

#include <algorithm>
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

namespace threadpool::detail {

struct DestroyBlock {
    void operator()(TaskBlock* block) const noexcept { TaskBlock::destroy(block); }
};
using OwnedBlock = std::unique_ptr<TaskBlock, DestroyBlock>;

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
        return best_is_in_block() ? blocks_.top()->rank().key : runs_.front().rank.key;
    }
    bool best_is_in_block() const noexcept {
        const Heap::Node* const block = blocks_.top();
        return block && (runs_.empty() || block->rank() < runs_.front().rank);
    }

    // Returns null unless the best task is a node's.
    const Node* best_node() const noexcept {
        return empty() || best_is_in_block() ? nullptr : runs_.front().first;
    }

    // It does not read the node, whose `next` is null. Returns false if out of memory.
    bool push(Urgency urgency, Node& node) noexcept {
        THREADPOOL_DETAIL_TRY {
            if (ends_.empty()) ends_.resize(open_runs);
            const std::size_t place = place_of(urgency.priority);
            End& end = ends_[place];
            const bool was_overtaken = end.last && urgency.key < end.key && urgency.is_new &&
                                       urgency.priority == end.priority;
            if (was_overtaken) {
                urgency.key = end.key;
                node.key = end.key;
            }
            if (end.last && end.key <= urgency.key) {
                end.last->next = &node;
            } else {
                runs_.push_back({{urgency.key, arrivals_++}, &node, place});
                std::push_heap(runs_.begin(), runs_.end(), GoesLater());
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
        blocks_.add(block, {urgency.key, arrivals_++});
    }

    // Returns the block that it has emptied, if any, so that the caller can free it after its lock.
    OwnedBlock pop_from_block(QueuedTask& task) noexcept {
        assert(best_is_in_block());
        --size_;
        auto& block = static_cast<TaskBlock&>(*blocks_.top());
        task = *block.begin();
        block.pop();
        if (!block.empty()) return nullptr;
        blocks_.remove(block);
        return OwnedBlock(&block);
    }

    Node& pop_node() noexcept {
        assert(!empty() && !best_is_in_block());
        --size_;
        Node& node = *runs_.front().first;
        if (node.next && node.next->key == node.key) {
            runs_.front().first = node.next;
            return node;
        }
        std::pop_heap(runs_.begin(), runs_.end(), GoesLater());
        Run& run = runs_.back();
        if (node.next) {
            run.first = node.next;
            run.rank.key = node.next->key;
            std::push_heap(runs_.begin(), runs_.end(), GoesLater());
            return node;
        }
        if (ends_[run.place].last == &node) ends_[run.place].last = nullptr;
        runs_.pop_back();
        if (runs_.empty() && runs_.capacity() > open_runs) std::vector<Run>().swap(runs_);
        return node;
    }

private:
    // It is prime, so that priorities in steps of ten or of a power of two are spread too.
    static constexpr std::size_t open_runs = tuned(251);

    // Only the newest run of a priority grows. So between two that have equal keys, the run that
    // began first has the older task.
    struct Run {
        Rank rank;
        Node* first;
        std::size_t place;  // In `ends_`.
    };
    struct End : Urgency {
        Node* last;  // It is null if no run is open here.
    };

    struct GoesLater {
        bool operator()(const Run& one, const Run& other) const noexcept {
            return other.rank < one.rank;
        }
    };

    static std::size_t place_of(std::int64_t priority) noexcept {
        constexpr std::uint64_t middle = std::uint64_t{1} << 63U;
        return static_cast<std::size_t>((static_cast<std::uint64_t>(priority) ^ middle) %
                                        open_runs);
    }

    std::size_t size_ = 0;
    Heap blocks_;
    std::vector<Run> runs_;
    std::uint64_t arrivals_ = 0;
    std::vector<End> ends_;
};

}  // namespace threadpool::detail
