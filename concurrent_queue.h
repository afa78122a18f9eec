#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "threadpool/detail/item_queue.hh"
#include "threadpool/detail/scope_exit.hh"

#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE
struct ConcurrentQueueDefaultTraits {
    static constexpr std::size_t BLOCK_SIZE = 32;
};
#pragma pop_macro("BLOCK_SIZE")

// An unbounded queue for any number of producers and consumers. If one enqueue returns before
// another starts, its item comes out first. Empty is exact. No constructor, assignment or
// destructor of T runs under a lock, and T may be incomplete until an item is added or taken.
//
// Moving and swapping are not thread-safe; they allocate nothing, and leave both queues usable.
template <typename T>
class ConcurrentQueue {
public:
    // User-provided, so that value-initialising a queue does not zero its storage.
    ConcurrentQueue() noexcept {}  // NOLINT(modernize-use-equals-default)
    ConcurrentQueue(std::size_t /*capacity_hint*/) noexcept {}
    ConcurrentQueue(ConcurrentQueue&& other) noexcept { swap(other); }
    ConcurrentQueue& operator=(ConcurrentQueue&& other) noexcept {
        ConcurrentQueue(std::move(other)).swap(*this);
        return *this;
    }
    ~ConcurrentQueue() = default;

    void swap(ConcurrentQueue& other) noexcept { items_.swap(other.items_); }
    friend void swap(ConcurrentQueue& one, ConcurrentQueue& other) noexcept { one.swap(other); }

    // False only if out of memory.
    bool enqueue(const T& item) { return add(item); }
    bool enqueue(T&& item) { return add(std::move(item)); }

    // Moves from the iterator (copies from a const one), and adds all of the items or none.
    template <typename Iterator>
    bool enqueue_bulk(Iterator first, std::size_t count) {
        if (count == 0) return true;
        ItemChain chain;
        const auto store = [this, &chain](auto&& item) {
            return items_.emplace<T>(chain, std::forward<decltype(item)>(item));
        };
        return threadpool::detail::store_each<T>(std::move(first), count, true, store) &&
               items_.push(chain);
    }

    // False only if empty. If the assignment to `item` throws, the item keeps its place.
    template <typename U>
    bool try_dequeue(U& item) {
        return dequeue_until(item, threadpool::detail::no_waiting);
    }

    // Returns how many it took, in order.
    template <typename Iterator>
    std::size_t try_dequeue_bulk(Iterator out, std::size_t most) {
        std::size_t count = 0;
        const auto assign = [&out](T& item) { *out++ = std::move(item); };
        while (count < most && hand_over(threadpool::detail::no_waiting, assign)) ++count;
        return count;
    }

    std::size_t size() const noexcept { return items_.size(); }
    bool empty() const noexcept { return size() == 0; }

protected:
    template <typename U>
    bool dequeue_until(U& into, threadpool::detail::Deadline deadline) {
        return hand_over(deadline, [&into](T& item) { into = std::move(item); });
    }

private:
    using ItemChain = threadpool::detail::ItemChain;

    template <typename Source>
    bool add(Source&& item) {
        ItemChain chain;
        return items_.emplace<T>(chain, std::forward<Source>(item)) && items_.push(chain);
    }

    template <typename Assign>
    bool hand_over(threadpool::detail::Deadline deadline, const Assign& assign) {
        threadpool::detail::Item* const item = items_.pop(deadline);
        if (!item) return false;
        threadpool::detail::ScopeExit if_it_throws([this, item] { items_.put_back(item); });
        assign(static_cast<threadpool::detail::ItemOf<T>*>(item)->value);
        if_it_throws.cancel();
        item->destroy(item);
        return true;
    }

    threadpool::detail::ItemQueue items_;
};
