#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

#include "../../detail/item.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// Items in order, in blocks that are freed as they empty. It is not thread-safe.
class ItemList {
public:
    std::size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }
    const Item& front() const noexcept { return *first_->first; }

    // Returns false if out of memory.
    bool push(const Item& item) noexcept {
        if (!last_ || last_->end == last_->limit) {
            ItemBlock* const block = ItemBlock::make(block_size);
            if (!block) return false;
            append(*block);
        }
        *last_->end++ = item;
        ++size_;
        return true;
    }

    void append(ItemBlock& block) noexcept { link(last_ ? last_->next : first_, block); }

    // Puts the block behind those with earlier positions.
    void insert(ItemBlock& block) noexcept {
        ItemBlock** place = &first_;
        while (*place && (*place)->first->position() < block.first->position())
            place = &(*place)->next;
        link(*place, block);
    }

    void pop() noexcept {
        --size_;
        if (++first_->first == first_->end) release_cell(&take_block());
    }

    ItemBlock& take_block() noexcept {
        assert(first_);
        ItemBlock& block = *std::exchange(first_, first_->next);
        if (!first_) last_ = nullptr;
        size_ -= static_cast<std::size_t>(block.end - block.first);
        return block;
    }

private:
    static constexpr std::size_t block_size = tuned(160);  // That is just under a page.

    void link(ItemBlock*& place, ItemBlock& block) noexcept {
        block.next = std::exchange(place, &block);
        if (!block.next) last_ = &block;
        size_ += static_cast<std::size_t>(block.end - block.first);
    }

    ItemBlock* first_ = nullptr;
    ItemBlock* last_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace threadpool::detail
