#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

#include "../../detail/task_block.hh"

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

}  // namespace threadpool::detail
