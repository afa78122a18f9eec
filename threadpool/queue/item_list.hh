// Holds the items of a public queue that are not in its ring.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstring>

#include "../base/cell.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// Items in order, in blocks that are freed as they empty. It is not thread-safe.
class ItemList {
public:
    std::size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }
    ItemBlock& first_block() const noexcept { return *first_; }

    // Returns false if out of memory.
    bool push(const Item& item, std::size_t item_size) noexcept {
        if (!last_ || last_->end == last_->capacity) {
            ItemBlock* const block = ItemBlock::make(block_size, item_size);
            if (!block) return false;
            block->position = item.position;
            append(*block);
        }
        last_->push(item);
        ++size_;
        return true;
    }

    void append(ItemBlock& block) noexcept { link(last_ ? last_->next : first_, block); }

    // Puts the block behind those with earlier positions.
    void insert(ItemBlock& block) noexcept {
        ItemBlock** place = &first_;
        while (*place && (*place)->position < block.position) place = &(*place)->next;
        link(*place, block);
    }

    // The first block has that many.
    void pop(std::size_t count = 1) noexcept {
        size_ -= count;
        first_->pop(count);
        if (first_->size() == 0) release_cell(&take_block());
    }

    ItemBlock& take_block() noexcept {
        assert(first_);
        ItemBlock& block = *first_;
        first_ = block.next;
        if (!first_) last_ = nullptr;
        size_ -= block.size();
        return block;
    }

    // Takes the first block, or a copy of its first `most` items. Returns null if out of memory.
    ItemBlock* take_up_to(std::size_t most) noexcept {
        if (first_->size() <= most) return &take_block();
        ItemBlock* const part = ItemBlock::make(most, first_->item_size);
        if (!part) return nullptr;
        std::memcpy(part->at(0), first_->at(first_->first), most * part->item_size);
        part->end = most;
        part->position = first_->position;
        pop(most);
        return part;
    }

private:
    static constexpr std::size_t block_size = tuned(248);  // That is at most a page.

    void link(ItemBlock*& place, ItemBlock& block) noexcept {
        block.next = place;
        place = &block;
        if (!block.next) last_ = &block;
        size_ += block.size();
    }

    ItemBlock* first_ = nullptr;
    ItemBlock* last_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace threadpool::detail
