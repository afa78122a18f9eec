// The public queues: one strict order for any number of producers and consumers.
//
// Items travel in moodycamel's queue: small ones and smart pointers as they are, and others as the
// address of a cell. moodycamel keeps order only under one token, so producers share one, under a
// mutex. Consumers take no lock. ThreadSanitizer cannot follow moodycamel's fences, so it is told
// of each push and pop; see os/sanitizers.hh.
//
// A bulk call fills a block outside the lock, and links that in whole. A bulk consumer takes such a
// block whole too, or a run of items in one call of moodycamel's.

#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "../base/cell.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../blocking.hh"
#include "../os/background.hh"
#include "../sync/backoff.hh"
#include "../sync/mutex.hh"
#include "../sync/parker.hh"
#include "../sync/primitives.hh"
#include "arena.hh"
#include "item_list.hh"
#include "item_queue.hh"

namespace threadpool::detail {

ItemBlock* ItemBlock::make(std::size_t capacity, std::size_t item_size) noexcept {
    if (capacity > std::numeric_limits<std::size_t>::max() / 2 / sizeof(Item)) return nullptr;
    static_assert(sizeof(ItemBlock) % alignof(Item) == 0 && alignof(Item) >= alignof(ItemBlock));
    void* const cell =
        Arena::allocate_alone(sizeof(ItemBlock) + capacity * item_size, alignof(Item));
    return cell ? ::new (cell) ItemBlock{0, 0, capacity, item_size, 0, nullptr} : nullptr;
}

// What a thread has learnt from its waits for items.
struct ItemWait {
    Credit pause;
    Credit spin;
};

// From oldest to newest, the items are in `returned_`, in the ring, and in `overflow_`. Usually all
// are in the ring. Producers take the lock, which puts them in one order. Consumers take it only to
// sleep, to reach one of the two lists, or to let a producer in.
//
// An item is made outside the lock, and making it may change its source. So such a producer first
// *reserves* its place, and only that can be refused. A closed queue is *drained* only when it has
// no item and no reservation, or a consumer could leave before an item that was accepted.
//
// A producer does not touch the queue after unlocking, so a consumer may destroy it as soon as it
// has its item.
class ItemQueue::State {
public:
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;

    ~State() THREADPOOL_UNCHECKED {
        if (!type_) return;
        Item item;
        while (try_pop(item)) type_->destroy(item);
        const Lock lock(mutex_);  // This waits for a producer that has yet to unlock.
        delete ring();
        if (ItemBlock* const spare = spare_.load(std::memory_order_acquire)) release_cell(spare);
    }

    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arena_.allocate(size, alignment);
    }

    // Producing.

    // The count shares a word with the flags, so a close() either sees it or is seen.
    bool reserve(std::size_t count, Deadline deadline) noexcept {
        if (!has_flag(closed_flag | bounded_flag)) {
            const std::uint64_t before =
                reserved_.fetch_add(count * one_reservation, std::memory_order_relaxed);
            if (before % one_reservation == 0) return true;
            cancel(count);
        }
        return await_room(count, deadline);
    }

    void cancel(std::size_t count) noexcept {
        with_lock([this, count](Wakeups& wakeups) THREADPOOL_UNCHECKED {
            used_reservations_ += count;
            admit_producers(wakeups);
            publish(0, wakeups);
        });
    }

    // Without a reservation, the result is empty if the queue has been closed or bounded.
    std::optional<bool> push(Item& item, const ItemType& type, bool has_reserved) noexcept {
        return with_lock([&](Wakeups& wakeups) THREADPOOL_UNCHECKED -> std::optional<bool> {
            if (!has_reserved && has_flag(closed_flag | bounded_flag)) return std::nullopt;
            if (has_reserved) ++used_reservations_;
            ItemRing* const ring = open(type);
            item.position = next_position_;
            const bool is_in =
                (ring && overflow_.empty() && ring->push(item)) || overflow_.push(item, type.size);
            if (is_in) {
                ++next_position_;
            } else {
                admit_producers(wakeups);
            }
            publish(is_in ? 1 : 0, wakeups);
            return is_in;
        });
    }

    void push(ItemBlock& block, const ItemType& type) noexcept {
        with_lock([&](Wakeups& wakeups) THREADPOOL_UNCHECKED {
            const std::size_t count = block.size();
            used_reservations_ += count;
            open(type);
            block.position = next_position_;
            next_position_ += count;
            overflow_.append(block);
            publish(count, wakeups);
        });
    }

    void close() noexcept {
        with_lock([this](Wakeups& wakeups) THREADPOOL_UNCHECKED {
            reserved_.fetch_or(closed_flag, std::memory_order_relaxed);
            is_closed_.store(true, std::memory_order_release);
            while (!producers_.empty()) wakeups.choose(producers_, *producers_.oldest());
            publish(0, wakeups);
        });
    }

    bool is_closed() const noexcept { return is_closed_.load(std::memory_order_acquire); }

    void set_max_queued(std::size_t count) noexcept {
        with_lock([this, count](Wakeups& wakeups) THREADPOOL_UNCHECKED {
            if ((count != 0) != (max_queued_ != 0)) {
                reserved_.fetch_xor(bounded_flag, std::memory_order_relaxed);
            }
            max_queued_ = count;
            admit_producers(wakeups);
        });
    }

    // Consuming.

    bool try_pop(Item& item) noexcept {
        for (Backoff backoff(timing::for_lock);;) {
            if (pop_returned(item)) return true;
            if (ItemRing* const items = ring(); items && items->pop(item)) return true;
            if (pop_overflow(item)) return true;
            if (size() == 0) return false;

            // The ring can hide an item until another consumer has made a few more steps.
            if (backoff.pause()) continue;
            const Blocking blocking;
            nap(timing::last_steps);
        }
    }

    ItemBlock* try_pop_in_block(std::size_t item_size) {
        if (ItemBlock* const block = take_returned(1)) return block;
        if (size() == 0) return nullptr;
        ItemBlock* block = spare_.exchange(nullptr, std::memory_order_acquire);
        if (!block) block = ItemBlock::make(1, item_size);
        if (!block) throw_error(std::bad_alloc());
        Item item;
        if (!try_pop(item)) {
            recycle(*block);
            return nullptr;
        }
        block->first = 0;
        block->end = 0;
        block->position = item.position;
        block->push(item);
        return block;
    }

    ItemBlock* pop_run(std::size_t most, std::size_t item_size) noexcept {
        if (has_returned_.load(std::memory_order_acquire)) return take_returned(most);
        const std::size_t in_ring = ring_size();
        if (in_ring == 0) return take_overflow(most);

        return take_from_ring(std::min(most, in_ring), item_size);
    }

    // It is apart, so that only this call pays for the array.
    THREADPOOL_DETAIL_NOINLINE ItemBlock* take_from_ring(std::size_t most,
                                                         std::size_t item_size) noexcept {
        // For a few items, the block would cost more than it saves.
        constexpr std::size_t shortest_run = tuned(4);
        constexpr std::size_t longest_run = tuned(64);
        const std::size_t wanted = std::min(most, longest_run);
        ItemBlock* const block =
            wanted >= shortest_run ? ItemBlock::make(wanted, item_size) : nullptr;
        if (!block) return nullptr;
        std::array<Item, longest_run> items;
        const std::size_t count = ring()->pop_bulk(items.data(), wanted);
        if (count == 0) {
            release_cell(block);
            return nullptr;
        }
        block->position = items[0].position;
        for (std::size_t i = 0; i < count; ++i) block->push(items[i]);
        return block;
    }

    void put_back(ItemBlock& block) noexcept {
        Wakeups wakeups;
        const Lock lock(mutex_);
        returned_.insert(block);
        has_returned_.store(true, std::memory_order_release);
        publish(block.size(), wakeups);
    }

    void recycle(ItemBlock& block) noexcept {
        ItemBlock* const unneeded =
            block.capacity == 1 ? spare_.exchange(&block, std::memory_order_acq_rel) : &block;
        if (unneeded) release_cell(unneeded);
    }

    // Call it after each try for an item. A producer sets `has_producers_` and then counts the
    // items, and a consumer takes one and then reads the flag. So one of them sees the other.
    void on_room() noexcept {
        fence_after_update();
        if (!has_producers_.load(std::memory_order_relaxed)) return;
        Wakeups wakeups;
        const Lock lock(mutex_);
        admit_producers(wakeups);
    }

    // Calls `try_once` until it has an item, the deadline has passed or the queue is drained.
    template <typename Try>
    auto try_until(Deadline deadline, Try try_once) {
        bool may_wait = deadline != no_waiting;
        for (;;) {
            const auto result = try_once();
            on_room();
            if (result || !may_wait) return result;
            may_wait = wait_while_empty(deadline);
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
        std::swap(type_, other.type_);
        std::swap(next_position_, other.next_position_);
        std::swap(returned_, other.returned_);
        std::swap(overflow_, other.overflow_);
        std::swap(max_queued_, other.max_queued_);
        std::swap(used_reservations_, other.used_reservations_);
        swap_values(reserved_, other.reserved_);
        swap_values(changes_, other.changes_);
        swap_values(ring_, other.ring_);
        swap_values(has_returned_, other.has_returned_);
        swap_values(is_closed_, other.is_closed_);
        swap_values(spare_, other.spare_);
    }

private:
    // These are in `changes_`.
    static constexpr std::uint64_t lists_flag = 1;
    static constexpr std::uint64_t one_change = 2;

    // These are in `reserved_`.
    static constexpr std::uint64_t closed_flag = 1;
    static constexpr std::uint64_t bounded_flag = 2;
    static constexpr std::uint64_t one_reservation = 4;

    struct WaitingProducer : Waiter {
        explicit WaitingProducer(std::size_t items) noexcept : count(items) {}

        const std::size_t count;
        bool has_room = false;
    };

    template <typename T>
    static void swap_values(Atomic<T>& one, Atomic<T>& other) noexcept {
        const T first = one.load(std::memory_order_relaxed);
        one.store(other.load(std::memory_order_relaxed), std::memory_order_relaxed);
        other.store(first, std::memory_order_relaxed);
    }

    // A background producer leaves this to its deputy, or it could hold every other one up.
    template <typename Action>
    std::invoke_result_t<Action, Wakeups&> with_lock(const Action& action) noexcept {
        return os::in_foreground([&] {
            Wakeups wakeups;
            const Lock lock(mutex_);
            return action(wakeups);
        });
    }

    bool has_flag(std::uint64_t flags) const noexcept {
        return (reserved_.load(std::memory_order_relaxed) & flags) != 0;
    }

    ItemRing* ring() const noexcept { return ring_.load(std::memory_order_acquire); }

    std::size_t ring_size() const noexcept {
        const ItemRing* const items = ring();
        return items ? items->size() : 0;
    }

    std::size_t size_under_lock() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return returned_.size() + ring_size() + overflow_.size();
    }

    std::size_t reservations() const noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::uint64_t made = reserved_.load(std::memory_order_relaxed);
        return static_cast<std::size_t>((made - used_reservations_ * one_reservation) /
                                        one_reservation);
    }

    // Whether no more items will come.
    bool is_sealed() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return has_flag(closed_flag) && reservations() == 0;
    }

    bool await_room(std::size_t count, Deadline deadline) noexcept {
        WaitingProducer self(count);
        const bool must_wait = with_lock([&](Wakeups& wakeups) THREADPOOL_UNCHECKED {
            if (has_flag(closed_flag)) return false;
            admit_producers(wakeups);
            self.has_room = producers_.empty() && try_reserve(count);
            if (self.has_room || deadline == no_waiting) return false;
            producers_.push(self);
            has_producers_.store(true, std::memory_order_relaxed);
            full_fence();
            admit_producers(wakeups);
            return true;
        });
        if (must_wait &&
            !self.wait_until(deadline, mutex_, &producers_, {WaitReason::Kind::item_room})) {
            on_room();  // The next may need less room than this one did.
        }
        return self.has_room;
    }

    // A batch above the bound fits an empty queue.
    bool try_reserve(std::size_t count) noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::size_t taken = size_under_lock() + reservations();
        if (max_queued_ != 0 && taken != 0 && taken + count > max_queued_) return false;
        reserved_.fetch_add(count * one_reservation, std::memory_order_relaxed);
        return true;
    }

    // The oldest go first.
    void admit_producers(Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_) {
        while (auto* const oldest = static_cast<WaitingProducer*>(producers_.oldest())) {
            if (!try_reserve(oldest->count)) return;
            oldest->has_room = true;
            wakeups.choose(producers_, *oldest);
        }
        store_if_changed(has_producers_, false);
    }

    // Returns null if there is no memory for a ring. The queue works without one.
    ItemRing* open(const ItemType& type) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (ItemRing* const items = ring()) return items;
        if (!type_) type_ = type;
        std::unique_ptr<ItemRing> items(new (std::nothrow) ItemRing);
        if (!items || !items->valid()) return nullptr;
        if (ItemBlock* const block = ItemBlock::make(1, type.size)) recycle(*block);
        ring_.store(items.get(), std::memory_order_release);
        return items.release();
    }

    void count_change() noexcept THREADPOOL_REQUIRES(mutex_) {
        const std::uint64_t count = changes_.load(std::memory_order_relaxed) & ~lists_flag;
        const bool uses_lists = !returned_.empty() || !overflow_.empty();
        changes_.store(count + one_change + (uses_lists ? lists_flag : 0),
                       std::memory_order_release);
    }

    // Wakes the newest sleepers for `count` new items, or all if those are the last.
    void publish(std::size_t count, Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (count != 0) count_change();
        if (sleepers_.empty()) return;
        const std::size_t needed = is_sealed() ? SIZE_MAX : count;
        for (std::size_t woken = 0; woken < needed && !sleepers_.empty(); ++woken) {
            wakeups.choose(sleepers_, *sleepers_.newest());
        }
    }

    void note_returned() noexcept THREADPOOL_REQUIRES(mutex_) {
        has_returned_.store(!returned_.empty(), std::memory_order_release);
        count_change();
    }

    bool pop_returned(Item& item) noexcept {
        if (!has_returned_.load(std::memory_order_acquire)) return false;
        const Lock lock(mutex_);
        if (returned_.empty()) return false;
        item = returned_.first_block().front();
        if (returned_.first_block().size() == 1) {
            recycle(returned_.take_block());
        } else {
            returned_.pop();
        }
        note_returned();
        return true;
    }

    ItemBlock* take_returned(std::size_t most) noexcept {
        if (!has_returned_.load(std::memory_order_acquire)) return nullptr;
        const Lock lock(mutex_);
        ItemBlock* const block = returned_.empty() ? nullptr : returned_.take_up_to(most);
        if (block) note_returned();
        return block;
    }

    bool is_overflow_next() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return !overflow_.empty() && returned_.empty() && ring_size() == 0;
    }

    // Takes the overflow's first item, if that is the oldest, and refills the ring with the next.
    bool pop_overflow(Item& item) noexcept {
        if ((changes_.load(std::memory_order_acquire) & lists_flag) == 0) return false;
        const Lock lock(mutex_);
        if (!is_overflow_next()) return false;
        item = overflow_.first_block().front();
        ItemRing* const items = ring();
        do {
            overflow_.pop();
        } while (items && !overflow_.empty() && items->push(overflow_.first_block().front()));
        count_change();
        return true;
    }

    ItemBlock* take_overflow(std::size_t most) noexcept {
        if ((changes_.load(std::memory_order_acquire) & lists_flag) == 0) return nullptr;
        const Lock lock(mutex_);
        ItemBlock* const block = is_overflow_next() ? overflow_.take_up_to(most) : nullptr;
        if (block) count_change();
        return block;
    }

    // Returns false if the deadline passed first, or the queue is drained. It pauses, spins and
    // sleeps, the first two only while they have been paying. The pause lets a busy producer get
    // ahead, where a consumer right behind it would take each cache line as it is written.
    bool wait_while_empty(Deadline deadline) noexcept {
        ItemWait& learnt = per_thread<ItemWait>();
        if (!is_closed() && learnt.pause.should_try()) {
            spin_for(timing::items_gather);
            const std::size_t gathered = size();
            learnt.pause.report(gathered > 1);
            if (gathered != 0) return true;
        }
        if (!is_closed() && learnt.spin.should_try()) {
            const auto has_item = [this] { return size() != 0; };
            const bool paid = spin_until(Clock::now() + timing::item_spin, has_item);
            learnt.spin.report(paid);
            if (paid) return true;
        }
        Waiter self;
        {
            Wakeups wakeups;
            const Lock lock(mutex_);
            admit_producers(wakeups);
            if (size_under_lock() != 0) return true;
            if (is_sealed()) return false;
            sleepers_.push(self);
        }
        return self.wait_until(deadline, mutex_, &sleepers_, {WaitReason::Kind::item});
    }

    Arena arena_;
    Mutex mutex_;
    IntrusiveList<Waiter> sleepers_ THREADPOOL_GUARDED_BY(mutex_);
    IntrusiveList<Waiter> producers_ THREADPOOL_GUARDED_BY(mutex_);  // They wait for room.
    std::uint64_t next_position_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    ItemList returned_ THREADPOOL_GUARDED_BY(mutex_);
    ItemList overflow_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t max_queued_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::uint64_t used_reservations_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    Atomic<std::uint64_t> reserved_{0};  // It counts all that were ever made.
    std::optional<ItemType> type_;       // The first push sets it.
    [[maybe_unused]] Padding before_changes_;

    // It counts the changes made under the lock. Its flag says that one of the lists has an item.
    Atomic<std::uint64_t> changes_{0};
    Atomic<ItemBlock*> spare_{nullptr};  // With it, a lone consumer needs no memory.
    [[maybe_unused]] Padding before_ring_;

    // Consumers read these for each item. They are written under the lock, and seldom.
    Atomic<ItemRing*> ring_{nullptr};
    Atomic<bool> has_returned_{false};
    Atomic<bool> is_closed_{false};
    Atomic<bool> has_producers_{false};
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

bool ItemQueue::reserve(std::size_t count, Deadline deadline) noexcept {
    return state().reserve(count, deadline);
}

void ItemQueue::cancel(std::size_t count) noexcept {
    state().cancel(count);
}

bool ItemQueue::push(Item& item, const ItemType& type) noexcept {
    return *state().push(item, type, true);
}

bool ItemQueue::reserve_and_push(Item& item, const ItemType& type, Deadline deadline) noexcept {
    if (const std::optional<bool> is_in = state().push(item, type, false)) return *is_in;
    return reserve(1, deadline) && push(item, type);
}

void ItemQueue::push(ItemBlock& block, const ItemType& type) noexcept {
    assert(block.size() != 0);
    state().push(block, type);
}

bool ItemQueue::pop(Deadline deadline, Item& item) noexcept {
    return state().try_until(deadline, [this, &item] { return state().try_pop(item); });
}

ItemBlock* ItemQueue::pop_in_block(Deadline deadline, std::size_t item_size) {
    return state().try_until(deadline, [&] { return state().try_pop_in_block(item_size); });
}

ItemBlock* ItemQueue::pop_run(std::size_t most, std::size_t item_size) noexcept {
    ItemBlock* const block = state().pop_run(most, item_size);
    if (block) state().on_room();
    return block;
}

void ItemQueue::put_back(ItemBlock& block) noexcept {
    state().put_back(block);
}

void ItemQueue::recycle(ItemBlock& block) noexcept {
    state().recycle(block);
}

void ItemQueue::close() noexcept {
    state().close();
}

bool ItemQueue::is_closed() const noexcept {
    return state().is_closed();
}

void ItemQueue::set_max_queued(std::size_t count) noexcept {
    state().set_max_queued(count);
}

std::size_t ItemQueue::size() const noexcept {
    return state().size();
}

void ItemQueue::swap(ItemQueue& other) noexcept {
    state().swap(other.state());
}

}  // namespace threadpool::detail
