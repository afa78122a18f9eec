// The part of ConcurrentQueue that does not depend on the item's type.
#pragma once

#include <cstddef>
#include <mutex>
#include <type_traits>
#include <vector>

#include "../base/cell.hh"
#include "../base/deadline.hh"
#include "../base/moodycamel.hh"

namespace threadpool::detail {

// Whether the iterator is known to walk an array of that type. C++17 cannot ask in general.
template <typename Iterator, typename Value>
inline constexpr bool walks_array_of =
    std::is_same_v<Iterator, Value*> || std::is_same_v<Iterator, const Value*> ||
    (!std::is_same_v<Value, bool> &&
     (std::is_same_v<Iterator, typename std::vector<Value>::iterator> ||
      std::is_same_v<Iterator, typename std::vector<Value>::const_iterator>));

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

    // Returns false if the queue is closed, or has no room by the deadline. Otherwise the caller
    // owes a push() or a cancel() for that many items.
    bool reserve(std::size_t count, Deadline deadline) noexcept;
    void cancel(std::size_t count) noexcept;

    // Returns false if out of memory.
    bool push(Item& item, const ItemType& type) noexcept;
    bool reserve_and_push(Item& item, const ItemType& type, Deadline deadline) noexcept;

    // Takes over the block, which is not empty.
    void push(ItemBlock& block, const ItemType& type) noexcept;

    // Returns false if the queue is empty at the deadline, or is closed and empty.
    bool pop(Deadline deadline, Item& item) noexcept;

    // The same, for a caller that may have to undo it. The item comes in a block of its own, so
    // that putting it back needs no memory. Throws std::bad_alloc, and then has taken nothing.
    ItemBlock* pop_in_block(Deadline deadline, std::size_t item_size);

    // Takes some of the oldest items, and at most `most`. It may return null though there are some.
    ItemBlock* pop_run(std::size_t most, std::size_t item_size) noexcept;

    // Pass such a block to one of these.
    void put_back(ItemBlock& block) noexcept;
    void recycle(ItemBlock& block) noexcept;

    // These are as BlockingConcurrentQueue's.
    void close() noexcept;
    bool is_closed() const noexcept;
    void set_max_queued(std::size_t count) noexcept;

    std::size_t size() const noexcept;

    // No other thread may be using either.
    void swap(ItemQueue& other) noexcept;

private:
    class State;

    State& state() const noexcept;

    alignas(std::max_align_t) mutable unsigned char state_[560 + 2 * sizeof(std::mutex)];
};

}  // namespace threadpool::detail
