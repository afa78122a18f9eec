/// @file
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

#include "threadpool/base/utility.hh"
#include "threadpool/queue/item_queue.hh"

#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE
/// Programs that were written for Xapiand name this. It has no effect on the queues.
struct ConcurrentQueueDefaultTraits {
    /// Programs may size their batches by it.
    static constexpr std::size_t BLOCK_SIZE = 32;
};
#pragma pop_macro("BLOCK_SIZE")

/// An unbounded queue for any number of producers and consumers. If one enqueue returns
/// before another starts, its item comes out first. Empty is exact. No constructor, assignment or
/// destructor of T runs under a lock, and T may be incomplete until an item is added or taken.
///
/// Moving and swapping are not thread-safe; they allocate nothing, and leave both queues usable.
template <typename T>
class ConcurrentQueue {
public:
    /// Makes an empty queue. It is user-provided, so that value-initialising does not zero its
    /// storage.
    ConcurrentQueue() noexcept {}  // NOLINT(modernize-use-equals-default)

    /// Makes an empty queue, and ignores the hint.
    ConcurrentQueue(std::size_t /*capacity_hint*/) noexcept {}

    /// Takes the items of `other`, and leaves that empty.
    ConcurrentQueue(ConcurrentQueue&& other) noexcept { swap(other); }

    /// Destroys this queue's items, and takes those of `other`.
    ConcurrentQueue& operator=(ConcurrentQueue&& other) noexcept {
        ConcurrentQueue(std::move(other)).swap(*this);
        return *this;
    }
    ~ConcurrentQueue() = default;

    /// Exchanges the two queues' items.
    void swap(ConcurrentQueue& other) noexcept { items_.swap(other.items_); }

    /// Exchanges the two queues' items.
    friend void swap(ConcurrentQueue& one, ConcurrentQueue& other) noexcept { one.swap(other); }

    /// Copies `item` to the back. Returns false only if out of memory.
    bool enqueue(const T& item) { return add(item); }

    /// Moves `item` to the back. Returns false only if out of memory.
    bool enqueue(T&& item) { return add(std::move(item)); }

    /// Moves from the iterator (copies from a const one), and adds all of the items or none.
    template <typename Iterator>
    bool enqueue_bulk(Iterator first, std::size_t count) {
        if (count == 0) return true;
        ItemBlock* const block = ItemBlock::make(count);
        threadpool::detail::ScopeExit unless_added([block] { discard(block); });
        const auto store = [this, block](auto&& source) {
            Item item;
            if (!item.emplace<Value>(items_, std::forward<decltype(source)>(source))) return false;
            *block->end++ = item;
            return true;
        };
        if (!threadpool::detail::store_each<T>(std::move(first), count, block != nullptr, store)) {
            return false;
        }
        unless_added.cancel();
        items_.push(*block, &Item::destroy<Value>);
        return true;
    }

    /// Assigns the oldest item to `item`, and is false only if the queue is empty. If the
    /// assignment to `item` throws, the item keeps its place.
    template <typename U>
    bool try_dequeue(U& item) {
        return dequeue_until(item, threadpool::detail::no_waiting);
    }

    /// Returns how many it took, in order.
    template <typename Iterator>
    std::size_t try_dequeue_bulk(Iterator out, std::size_t most) {
        std::size_t count = 0;
        const auto assign = [&out](Value& item) noexcept(noexcept(*out++ = std::move(item))) {
            *out++ = std::move(item);
        };
        while (count < most && hand_over(threadpool::detail::no_waiting, assign)) ++count;
        return count;
    }

    /// Returns the number of items. Other threads may have changed that by the time it returns.
    std::size_t size() const noexcept { return items_.size(); }

    /// Returns true only if the queue had no item at some moment in the call.
    bool empty() const noexcept { return size() == 0; }

protected:
    /// Takes the oldest item. Returns false if none has come by the deadline.
    template <typename U>
    bool dequeue_until(U& into, threadpool::detail::Deadline deadline) {
        const auto assign = [&into](Value& item) noexcept(std::is_nothrow_assignable_v<U&, Value>) {
            into = std::move(item);
        };
        if (hand_over(deadline, assign)) return true;
        threadpool::detail::require_no_deadlock(deadline);
        return false;
    }

private:
    using Item = threadpool::detail::Item;
    using ItemBlock = threadpool::detail::ItemBlock;
    using Value = std::remove_cv_t<T>;

    static void discard(ItemBlock* block) noexcept {
        if (!block) return;
        while (block->first != block->end) Item::destroy<Value>(*block->first++);
        threadpool::detail::release_cell(block);
    }

    template <typename Source>
    bool add(Source&& source) {
        Item item;
        if (!item.emplace<Value>(items_, std::forward<Source>(source))) return false;
        if (items_.push(item, &Item::destroy<Value>)) return true;
        Item::destroy<Value>(item);
        return false;
    }

    template <typename Assign>
    bool hand_over(threadpool::detail::Deadline deadline, const Assign& assign) {
        Item item;
        if constexpr (std::is_nothrow_invocable_v<const Assign&, Value&>) {
            if (!items_.pop(deadline, item)) return false;
            assign(item.get<Value>());
        } else {
            ItemBlock* const block = items_.pop_in_block(deadline);
            if (!block) return false;
            threadpool::detail::ScopeExit if_it_throws([this, block] { items_.put_back(*block); });
            assign(block->first->template get<Value>());
            if_it_throws.cancel();
            item = *block->first;
            items_.recycle(*block);
        }
        Item::destroy<Value>(item);
        return true;
    }

    threadpool::detail::ItemQueue items_;
};
