// The public queues: one strict order for any number of producers and consumers.
//
// Items travel in moodycamel's queue: small ones and smart pointers as they are, and others as the
// address of a cell. moodycamel keeps order only under one token, so producers share one, under a
// mutex. Consumers take no lock. ThreadSanitizer cannot follow moodycamel's fences, so it is told
// of each push and pop; see os/sanitizers.hh.

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "../base/cell.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../blocking.hh"
#include "../sync/backoff.hh"
#include "../sync/mutex.hh"
#include "../sync/parker.hh"
#include "../sync/primitives.hh"
#include "arena.hh"
#include "item_queue.hh"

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
        while (*place && (*place)->first->position < block.first->position) place = &(*place)->next;
        link(*place, block);
    }

    void pop() noexcept {
        --size_;
        ++first_->first;
        if (first_->first == first_->end) release_cell(&take_block());
    }

    ItemBlock& take_block() noexcept {
        assert(first_);
        ItemBlock& block = *first_;
        first_ = block.next;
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

ItemBlock* ItemBlock::make(std::size_t capacity) noexcept {
    if (capacity > std::numeric_limits<std::size_t>::max() / 2 / sizeof(Item)) return nullptr;
    static_assert(sizeof(ItemBlock) % alignof(Item) == 0 && alignof(Item) >= alignof(ItemBlock));
    void* const cell =
        Arena::allocate_alone(sizeof(ItemBlock) + capacity * sizeof(Item), alignof(Item));
    if (!cell) return nullptr;
    auto* const items = reinterpret_cast<Item*>(static_cast<ItemBlock*>(cell) + 1);
    return ::new (cell) ItemBlock{items, items, items + capacity, nullptr};
}

// What a thread has learnt from its waits for items.
struct ItemWait {
    Credit pause;
    Credit spin;
};

// From oldest to newest, the items are in `returned_`, in the ring, and in `overflow_`. Usually all
// are in the ring. Producers take the lock, which puts them in one order. Consumers take it only to
// sleep, or to reach one of the two lists.
//
// A producer does not touch the queue after unlocking, so a consumer may destroy it as soon as it
// has its item.
class ItemQueue::State {
public:
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;

    ~State() THREADPOOL_UNCHECKED {
        if (!destroy_) return;
        for (Item item; try_pop(item);) destroy_(item);
        const Lock lock(mutex_);  // This waits for a producer that has yet to unlock.
        delete ring();
        if (ItemBlock* const spare = spare_.load(std::memory_order_acquire)) release_cell(spare);
    }

    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arena_.allocate(size, alignment);
    }

    bool push(Item& item, Item::Destroy destroy) noexcept {
        Wakeups wakeups;
        const Lock lock(mutex_);
        ItemRing* const ring = open(destroy);
        item.position = next_position_++;
        const bool is_in_ring = ring && overflow_.empty() && ring->push(item);
        if (!is_in_ring && !overflow_.push(item)) return false;
        publish(1, wakeups);
        return true;
    }

    void push(ItemBlock& block, Item::Destroy destroy) noexcept {
        Wakeups wakeups;
        const Lock lock(mutex_);
        open(destroy);
        for (Item* item = block.first; item != block.end; ++item) item->position = next_position_++;
        overflow_.append(block);
        publish(static_cast<std::size_t>(block.end - block.first), wakeups);
    }

    bool try_pop(Item& item) noexcept {
        for (Backoff backoff(timing::for_lock);;) {
            if (ItemBlock* const block = take_returned()) {
                item = *block->first;
                recycle(*block);
                return true;
            }
            if (ItemRing* const items = ring(); items && items->pop(item)) return true;
            if (pop_overflow(item)) return true;
            if (size() == 0) return false;

            // The ring can hide an item until another consumer has made a few more steps.
            if (backoff.pause()) continue;
            const Blocking blocking;
            nap(timing::last_steps);
        }
    }

    ItemBlock* try_pop_in_block() {
        if (ItemBlock* const block = take_returned()) return block;
        if (size() == 0) return nullptr;
        ItemBlock* block = spare_.exchange(nullptr, std::memory_order_acquire);
        if (!block) block = ItemBlock::make(1);
        if (!block) throw_error(std::bad_alloc());
        block->end = block->limit;
        if (try_pop(*block->first)) return block;
        recycle(*block);
        return nullptr;
    }

    void put_back(ItemBlock& block) noexcept {
        Wakeups wakeups;
        const Lock lock(mutex_);
        returned_.insert(block);
        has_returned_.store(true, std::memory_order_release);
        publish(1, wakeups);
    }

    void recycle(ItemBlock& block) noexcept {
        ItemBlock* const other = spare_.exchange(&block, std::memory_order_acq_rel);
        if (other) release_cell(other);
    }

    // Calls `try_once` until it has an item or the deadline has passed.
    template <typename Try>
    auto try_until(Deadline deadline, Try try_once) {
        bool in_time = deadline != no_waiting;
        for (;;) {
            const auto result = try_once();
            if (result || !in_time) return result;
            in_time = wait_while_empty(deadline);
        }
    }

    // It is never more than the queue held during the call, and 0 only if it was empty then.
    std::size_t size() noexcept {
        const std::uint64_t before = changes_.load(std::memory_order_acquire);
        if ((before & lists_flag) != 0) {
            const Lock lock(mutex_);
            return size_under_lock();
        }
        const std::size_t count = ring_size();
        return count == 0 && changes_.load(std::memory_order_acquire) != before ? 1 : count;
    }

    void swap(State& other) noexcept THREADPOOL_UNCHECKED {
        arena_.swap(other.arena_);
        std::swap(destroy_, other.destroy_);
        std::swap(next_position_, other.next_position_);
        std::swap(returned_, other.returned_);
        std::swap(overflow_, other.overflow_);
        swap_values(changes_, other.changes_);
        swap_values(ring_, other.ring_);
        swap_values(has_returned_, other.has_returned_);
        swap_values(spare_, other.spare_);
    }

private:
    static constexpr std::uint64_t lists_flag = 1;
    static constexpr std::uint64_t one_change = 2;

    template <typename T>
    static void swap_values(Atomic<T>& one, Atomic<T>& other) noexcept {
        const T first = one.load(std::memory_order_relaxed);
        one.store(other.load(std::memory_order_relaxed), std::memory_order_relaxed);
        other.store(first, std::memory_order_relaxed);
    }

    ItemRing* ring() const noexcept { return ring_.load(std::memory_order_acquire); }

    std::size_t ring_size() const noexcept {
        const ItemRing* const items = ring();
        return items ? items->size() : 0;
    }

    std::size_t size_under_lock() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return returned_.size() + ring_size() + overflow_.size();
    }

    // Returns null if there is no memory for a ring. The queue works without one.
    ItemRing* open(Item::Destroy destroy) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (ItemRing* const items = ring()) return items;
        if (!destroy_) destroy_ = destroy;
        std::unique_ptr<ItemRing> items(new (std::nothrow) ItemRing);
        if (!items || !items->valid()) return nullptr;
        if (ItemBlock* const block = ItemBlock::make(1)) recycle(*block);
        ring_.store(items.get(), std::memory_order_release);
        return items.release();
    }

    void count_change() noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::uint64_t count = changes_.load(std::memory_order_relaxed) & ~lists_flag;
        const bool uses_lists = !returned_.empty() || !overflow_.empty();
        changes_.store(count + one_change + (uses_lists ? lists_flag : 0),
                       std::memory_order_release);
    }

    // The newest sleepers are the ones woken.
    void publish(std::size_t count, Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_) {
        count_change();
        for (; count != 0 && !sleepers_.empty(); --count) {
            wakeups.choose(sleepers_, *sleepers_.newest());
        }
    }

    ItemBlock* take_returned() noexcept {
        if (!has_returned_.load(std::memory_order_acquire)) return nullptr;
        const Lock lock(mutex_);
        if (returned_.empty()) return nullptr;
        ItemBlock& block = returned_.take_block();
        has_returned_.store(!returned_.empty(), std::memory_order_release);
        count_change();
        return &block;
    }

    // Takes the overflow's first item, if its turn has come, and refills the ring with the next.
    bool pop_overflow(Item& item) noexcept {
        if ((changes_.load(std::memory_order_acquire) & lists_flag) == 0) return false;
        const Lock lock(mutex_);
        if (overflow_.empty() || !returned_.empty() || ring_size() != 0) return false;
        item = overflow_.front();
        ItemRing* const items = ring();
        do {
            overflow_.pop();
        } while (items && !overflow_.empty() && items->push(overflow_.front()));
        count_change();
        return true;
    }

    // Returns false if the deadline passed first. It pauses, spins and sleeps, the first two only
    // while they have been paying. The pause lets a busy producer get ahead, where a consumer right
    // behind it would take each cache line as it is written.
    bool wait_while_empty(Deadline deadline) noexcept {
        ItemWait& learnt = per_thread<ItemWait>();
        if (learnt.pause.should_try()) {
            spin_for(timing::items_gather);
            const std::size_t gathered = size();
            learnt.pause.report(gathered > 1);
            if (gathered != 0) return true;
        }
        if (learnt.spin.should_try()) {
            const auto has_item = [this] { return size() != 0; };
            const bool paid = spin_until(Clock::now() + timing::item_spin, has_item);
            learnt.spin.report(paid);
            if (paid) return true;
        }
        Waiter self;
        {
            const Lock lock(mutex_);
            if (size_under_lock() != 0) return true;
            sleepers_.push(self);
        }
        return self.wait_until(deadline, mutex_, &sleepers_, {WaitReason::Kind::item});
    }

    Arena arena_;
    Mutex mutex_;
    IntrusiveList<Waiter> sleepers_ THREADPOOL_GUARDED_BY(mutex_);
    std::uint64_t next_position_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    ItemList returned_ THREADPOOL_GUARDED_BY(mutex_);
    ItemList overflow_ THREADPOOL_GUARDED_BY(mutex_);
    Item::Destroy destroy_ = nullptr;  // The first push sets it.
    [[maybe_unused]] Padding before_changes_;

    // It counts the changes made under the lock. Its flag says that one of the lists has an item.
    Atomic<std::uint64_t> changes_{0};
    Atomic<ItemBlock*> spare_{nullptr};  // With it, a lone consumer needs no memory.
    [[maybe_unused]] Padding before_ring_;

    // Consumers read these for each item. They are written under the lock, and seldom.
    Atomic<ItemRing*> ring_{nullptr};
    Atomic<bool> has_returned_{false};
};

ItemQueue::ItemQueue() noexcept {
    static_assert(sizeof(State) <= sizeof(state_) && alignof(State) <= alignof(ItemQueue));
    ::new (state_) State;
}

ItemQueue::~ItemQueue() {
    state().~State();
}

ItemQueue::State& ItemQueue::state() const noexcept {
    return *std::launder(reinterpret_cast<State*>(state_));
}

void* ItemQueue::allocate(std::size_t size, std::size_t alignment) noexcept {
    return state().allocate(size, alignment);
}

bool ItemQueue::push(Item& item, Item::Destroy destroy) noexcept {
    return state().push(item, destroy);
}

void ItemQueue::push(ItemBlock& block, Item::Destroy destroy) noexcept {
    assert(block.first != block.end);
    state().push(block, destroy);
}

bool ItemQueue::pop(Deadline deadline, Item& item) noexcept {
    return state().try_until(deadline, [this, &item] { return state().try_pop(item); });
}

ItemBlock* ItemQueue::pop_in_block(Deadline deadline) {
    return state().try_until(deadline, [this] { return state().try_pop_in_block(); });
}

void ItemQueue::put_back(ItemBlock& block) noexcept {
    state().put_back(block);
}

void ItemQueue::recycle(ItemBlock& block) noexcept {
    state().recycle(block);
}

std::size_t ItemQueue::size() const noexcept {
    return state().size();
}

void ItemQueue::swap(ItemQueue& other) noexcept {
    state().swap(other.state());
}

}  // namespace threadpool::detail
