// The public queues: one strict order for any number of producers and consumers.

#include <array>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../../detail/item_queue.hh"
#include "../sync/mutex.hh"
#include "../sync/padding.hh"
#include "../sync/waiter.hh"
#include "arena.hh"

namespace threadpool::detail {

// Producers hold the tail lock and consumers the head lock; whoever needs both takes the head
// first. Each call's chain of items crosses from one side to the other as one pointer. The two
// counts, not moodycamel, say whether the queue is empty.
//
// A producer does not touch the queue after unlocking, so a consumer may destroy it as soon as it
// has its item.
class ItemQueue::State {
public:
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;

    ~State() {
        if (pushed() == 0) return;
        while (Item* item = try_pop()) item->destroy(item);
        const Lock tail(tail_mutex_);  // Waits for a producer that has yet to unlock.
    }

    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arena_.allocate(size, alignment);
    }

    bool push(ItemChain& chain) noexcept {
        Wakeups wakeups;
        const Lock tail(tail_mutex_);
        if (!(chains_ || open()) || !chains_->queue.push(chain.first)) return false;
        chain.first = nullptr;
        publish(chain.size, wakeups);
        return true;
    }

    Item* try_pop() noexcept {
        std::unique_ptr<Chains> spent;
        const Lock head(head_mutex_);
        const std::uint64_t popped = popped_.load(std::memory_order_relaxed);
        if (popped == pushed_seen_ && !see_new_items()) return nullptr;
        Item* const item = front_ ? front_ : chains_->pop();
        front_ = item->next;
        if (item->position == 0) item->position = popped + 1;
        popped_.store(popped + 1, std::memory_order_release);
        if (grown_large_ && popped + 1 == pushed()) spent = trim();
        return item;
    }

    // False if the deadline passed first.
    //
    // It pauses first. That is shorter than a sleep, and lets a busy producer get ahead, where a
    // consumer right behind it would take each cache line as it is written.
    bool wait_while_empty(Deadline deadline) noexcept {
        spin_for(timing::empty_queue);
        Waiter self;
        {
            const Lock tail(tail_mutex_);
            if (size() != 0) return true;
            sleepers_.push(self);
        }
        return self.wait_until(deadline, tail_mutex_, &sleepers_);
    }

    // It goes behind the items that came out before it and are back as well.
    void put_back(Item* item) noexcept {
        Wakeups wakeups;
        const Lock head(head_mutex_);
        const Lock tail(tail_mutex_);
        Item** link = &front_;
        while (*link && (*link)->position != 0 && (*link)->position < item->position) {
            link = &(*link)->next;
        }
        item->next = std::exchange(*link, item);
        publish(1, wakeups);
    }

    // Never more than the queue really held during the call, and 0 only if it was empty then.
    std::size_t size() const noexcept {
        const std::uint64_t popped_before = popped_.load(std::memory_order_acquire);
        const std::uint64_t total = pushed();
        if (total <= popped_before) return 0;
        const std::uint64_t popped_after = popped_.load(std::memory_order_acquire);
        return total > popped_after ? static_cast<std::size_t>(total - popped_after) : 1;
    }

    void swap(State& other) noexcept THREADPOOL_UNCHECKED {
        arena_.swap(other.arena_);
        chains_.swap(other.chains_);
        std::swap(front_, other.front_);
        std::swap(pushed_seen_, other.pushed_seen_);
        std::swap(grown_large_, other.grown_large_);
        swap_counts(pushed_, other.pushed_);
        swap_counts(popped_, other.popped_);
    }

private:
    // Consumers fetch chains in bulk, so that they seldom touch the lines that producers write.
    struct Chains {
        // There must be one.
        Item* pop() noexcept {
            if (next == fetched) {
                next = 0;
                fetched = queue.pop(ready.data(), ready.size());
            }
            assert(next < fetched);
            return static_cast<Item*>(ready[next++]);
        }

        PointerQueue queue;
        Padding before_ready{};
        std::size_t next = 0;
        std::size_t fetched = 0;
        std::array<void*, tuned(32)> ready{};
    };

    static constexpr std::uint64_t large_backlog = tuned(65'536);

    static void swap_counts(Atomic<std::uint64_t>& one, Atomic<std::uint64_t>& other) noexcept {
        const std::uint64_t first = one.load(std::memory_order_relaxed);
        one.store(other.load(std::memory_order_relaxed), std::memory_order_relaxed);
        other.store(first, std::memory_order_relaxed);
    }

    std::uint64_t pushed() const noexcept { return pushed_.load(std::memory_order_acquire); }

    bool open() noexcept THREADPOOL_REQUIRES(tail_mutex_) {
        chains_.reset(new (std::nothrow) Chains);
        if (chains_ && !chains_->queue.valid()) chains_.reset();
        return chains_ != nullptr;
    }

    // The newest sleepers are the ones woken.
    void publish(std::size_t count, Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(tail_mutex_) {
        add_exclusively<std::uint64_t>(pushed_, count);
        for (; count != 0 && !sleepers_.empty(); --count) {
            wakeups.choose(sleepers_, *sleepers_.newest());
        }
    }

    bool see_new_items() noexcept THREADPOOL_REQUIRES(head_mutex_) {
        const std::uint64_t before = std::exchange(pushed_seen_, pushed());
        grown_large_ = grown_large_ || pushed_seen_ - before >= large_backlog;
        return pushed_seen_ != before;
    }

    // moodycamel never frees a block, so its queue is replaced once a large backlog has drained.
    std::unique_ptr<Chains> trim() noexcept THREADPOOL_REQUIRES(head_mutex_) {
        const Lock tail(tail_mutex_);
        if (size() != 0) return nullptr;
        grown_large_ = false;
        return std::move(chains_);
    }

    Arena arena_;
    Mutex tail_mutex_;
    IntrusiveList<Waiter> sleepers_ THREADPOOL_GUARDED_BY(tail_mutex_);
    Atomic<std::uint64_t> pushed_{0};  // Written under the tail lock. A put-back counts as a push.
    [[maybe_unused]] Padding before_chains_;

    // Set under the tail lock, and reset under both. A consumer reads it after seeing a push to it.
    std::unique_ptr<Chains> chains_;
    [[maybe_unused]] Padding before_head_;

    Mutex head_mutex_;
    Atomic<std::uint64_t> popped_{0};  // Written under the head lock.
    std::uint64_t pushed_seen_ THREADPOOL_GUARDED_BY(head_mutex_) = 0;
    Item* front_ THREADPOOL_GUARDED_BY(head_mutex_) = nullptr;  // Put back, or the rest of a chain.
    bool grown_large_ THREADPOOL_GUARDED_BY(head_mutex_) = false;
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

bool ItemQueue::push(ItemChain& chain) noexcept {
    assert(chain.size != 0);
    return state().push(chain);
}

Item* ItemQueue::pop(Deadline deadline) noexcept {
    for (bool in_time = deadline != no_waiting;; in_time = state().wait_while_empty(deadline)) {
        Item* const item = state().try_pop();
        if (item || !in_time) return item;
    }
}

void ItemQueue::put_back(Item* item) noexcept {
    state().put_back(item);
}

std::size_t ItemQueue::size() const noexcept {
    return state().size();
}

void ItemQueue::swap(ItemQueue& other) noexcept {
    state().swap(other.state());
}

}  // namespace threadpool::detail
