// The part of ConcurrentQueue that does not depend on the item's type.
#pragma once

#include <cstddef>
#include <mutex>

#include "../base/cell.hh"
#include "../base/deadline.hh"
#include "../base/moodycamel.hh"

namespace threadpool::detail {

// The public queues, without their item type. Constructing,
// swapping and destroying an unused one allocate nothing.
class ItemQueue {
public:
    ItemQueue() noexcept;
    ItemQueue(const ItemQueue&) = delete;
    ItemQueue& operator=(const ItemQueue&) = delete;
    ~ItemQueue();

    // Makes a cell for an item's value. Returns null if out of memory.
    void* allocate(std::size_t size, std::size_t alignment) noexcept;

    // Returns false if out of memory. `destroy` is for the items that are left at the end.
    bool push(Item& item, Item::Destroy destroy) noexcept;

    // Takes over the block, which is not empty.
    void push(ItemBlock& block, Item::Destroy destroy) noexcept;

    // Returns false if the queue is empty at the deadline.
    bool pop(Deadline deadline, Item& item) noexcept;

    // The same, for a caller that may have to undo it. The item comes in a block of its own, so
    // that putting it back needs no memory. Throws std::bad_alloc, and then has taken nothing.
    ItemBlock* pop_in_block(Deadline deadline);

    // Pass that block to one of these.
    void put_back(ItemBlock& block) noexcept;
    void recycle(ItemBlock& block) noexcept;

    std::size_t size() const noexcept;

    // No other thread may be using either.
    void swap(ItemQueue& other) noexcept;

private:
    class State;

    State& state() const noexcept;

    alignas(std::max_align_t) mutable unsigned char state_[496 + 2 * sizeof(std::mutex)];
};

}  // namespace threadpool::detail
