#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <type_traits>
#include <utility>

#include "cell.hh"
#include "deadline.hh"
#include "moodycamel.hh"

namespace threadpool::detail {

// The start of the cell that holds a queue's item. With these fields, an item that has been taken
// can go back to its place without any memory.
struct Item {
    void (*destroy)(Item* item) noexcept;  // Destroys the value, and releases the cell.
    Item* next = nullptr;
    std::uint64_t position = 0;  // Set when it is first taken; counts from 1.
};

template <typename T>
struct ItemOf : Item {
    template <typename Source>
    ItemOf(std::in_place_t /*tag*/, Source&& source)
        : Item{&destroy_item}, value(std::forward<Source>(source)) {}

    static void destroy_item(Item* item) noexcept {
        auto* const whole = static_cast<ItemOf*>(item);
        whole->~ItemOf();
        release_cell(whole);
    }

    std::remove_cv_t<T> value;
};

// The items of one call, in order. Destroys those that no queue has taken.
struct ItemChain {
    ItemChain() = default;
    ItemChain(const ItemChain&) = delete;
    ItemChain& operator=(const ItemChain&) = delete;
    ~ItemChain() {
        while (Item* item = first) {
            first = item->next;
            item->destroy(item);
        }
    }

    void append(Item* item) noexcept {
        (last ? last->next : first) = item;
        last = item;
        ++size;
    }

    Item* first = nullptr;
    Item* last = nullptr;
    std::size_t size = 0;
};

// The public queues, without their item type. Defined in src/queue/item_queue.ipp. Constructing,
// swapping and destroying an unused one allocate nothing.
class ItemQueue {
public:
    ItemQueue() noexcept;
    ItemQueue(const ItemQueue&) = delete;
    ItemQueue& operator=(const ItemQueue&) = delete;
    ~ItemQueue();

    // Adds an item to the chain. False if out of memory, and then `source` is untouched.
    template <typename T, typename Source>
    bool emplace(ItemChain& chain, Source&& source) {
        CellGuard guard{allocate(sizeof(ItemOf<T>), alignof(ItemOf<T>))};
        if (!guard.cell) return false;
        chain.append(::new (guard.cell) ItemOf<T>(std::in_place, std::forward<Source>(source)));
        guard.cell = nullptr;
        return true;
    }

    // Takes the whole chain, or none of it if out of memory.
    bool push(ItemChain& chain) noexcept;

    // Null if the queue is empty at the deadline.
    Item* pop(Deadline deadline) noexcept;

    // Undoes a pop.
    void put_back(Item* item) noexcept;

    std::size_t size() const noexcept;

    // No other thread may be using either.
    void swap(ItemQueue& other) noexcept;

private:
    class State;

    void* allocate(std::size_t size, std::size_t alignment) noexcept;
    State& state() const noexcept;

    alignas(std::max_align_t) mutable unsigned char state_[496 + 2 * sizeof(std::mutex)];
};

}  // namespace threadpool::detail
