/// @file
#pragma once

#include <cstddef>
#include <cstring>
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

template <typename T>
class BlockingConcurrentQueue;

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

    /// Copies `item` to the back. Returns false if out of memory, or if a BlockingConcurrentQueue
    /// has been closed.
    bool enqueue(const T& item) { return add(item, threadpool::detail::no_deadline); }

    /// Does the same, but moves `item`.
    bool enqueue(T&& item) { return add(std::move(item), threadpool::detail::no_deadline); }

    /// Moves from the iterator (copies from a const one), and adds all of the items or none.
    template <typename Iterator>
    bool enqueue_bulk(Iterator first, std::size_t count) {
        if (count == 0) return !items_.is_closed();
        if (!items_.reserve(count, threadpool::detail::no_deadline)) return false;
        ItemBlock* const block = ItemBlock::make(count, item_size());
        threadpool::detail::ScopeExit unless_added([this, block, count] {
            discard(block);
            items_.cancel(count);
        });
        if (!fill(block, std::move(first), count)) return false;
        unless_added.cancel();
        items_.push(*block, item_type());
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
        return dequeue_bulk_until(std::move(out), most, threadpool::detail::no_waiting);
    }

    /// Returns the number of items. Other threads may have changed that by the time it returns.
    std::size_t size() const noexcept { return items_.size(); }

    /// Returns true only if the queue had no item at some moment in the call.
    bool empty() const noexcept { return size() == 0; }

private:
    friend class BlockingConcurrentQueue<T>;

    using Deadline = threadpool::detail::Deadline;
    using Item = threadpool::detail::Item;
    using ItemBlock = threadpool::detail::ItemBlock;
    using Value = std::remove_cv_t<T>;

    static constexpr std::size_t item_size() noexcept {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): Value may be a pointer
        return Item::is_inline<Value> ? sizeof(Value) : sizeof(void*);
    }
    static constexpr threadpool::detail::ItemType item_type() noexcept {
        return {&Item::destroy<Value>, item_size()};
    }

    // Whether a block's items may be copied to or from that iterator as one array.
    template <typename Iterator>
    static constexpr bool copies_whole() noexcept {
        if constexpr (Item::is_inline<Value> && std::is_trivially_copyable_v<Value>) {
            return threadpool::detail::walks_array_of<Iterator, Value>;
        } else {
            return false;
        }
    }

    static void discard(ItemBlock* block) noexcept {
        if (!block) return;
        for (; block->size() != 0; block->pop()) {
            Item item = block->front();
            Item::destroy<Value>(item);
        }
        threadpool::detail::release_cell(block);
    }

    // A source that is left as it was can be refused after the item is made, which saves a step.
    template <typename Source>
    bool add(Source&& source, Deadline deadline) {
        static constexpr bool changes_source =
            std::is_rvalue_reference_v<Source&&> && !std::is_trivially_copyable_v<Value>;
        if (changes_source && !items_.reserve(1, deadline)) return false;
        threadpool::detail::ScopeExit unless_made([this] {
            if (changes_source) items_.cancel(1);
        });
        Item item;
        if (!item.emplace<Value>(items_, std::forward<Source>(source))) return false;
        unless_made.cancel();
        const bool is_added = changes_source ? items_.push(item, item_type())
                                             : items_.reserve_and_push(item, item_type(), deadline);
        if (!is_added) Item::destroy<Value>(item);
        return is_added;
    }

    // Returns false if out of memory, which a null `block` says too.
    template <typename Iterator>
    bool fill(ItemBlock* block, Iterator first, std::size_t count) {
        if constexpr (copies_whole<Iterator>()) {
            if (!block) return false;
            std::memcpy(block->at(0), std::addressof(*first), count * item_size());
            block->end = count;
            return true;
        } else {
            const auto store = [this, block](auto&& source) {
                Item item;
                if (!item.emplace<Value>(items_, std::forward<decltype(source)>(source)))
                    return false;
                push_to(*block, item);
                return true;
            };
            return threadpool::detail::store_each<T>(std::move(first), count, block != nullptr,
                                                     store);
        }
    }

    // These two are as the block's own, but for a size that the compiler knows.
    static void push_to(ItemBlock& block, const Item& item) noexcept {
        std::memcpy(block.at(block.end), static_cast<const void*>(&item), item_size());
        ++block.end;
    }
    static Item front_of(ItemBlock& block) noexcept {
        Item item;
        std::memcpy(static_cast<void*>(&item), block.at(block.first), item_size());
        return item;
    }

    // Returns false if no item has come by the deadline, or the queue is closed and empty.
    template <typename U>
    bool dequeue_until(U& into, Deadline deadline) {
        const auto assign = [&into](Value& item) noexcept(std::is_nothrow_assignable_v<U&, Value>) {
            into = std::move(item);
        };
        return take_one(deadline, assign);
    }

    // It waits only for the first. Taking one item is what is exact, so that ends the loop.
    template <typename Iterator>
    std::size_t dequeue_bulk_until(Iterator out, std::size_t most, Deadline deadline) {
        const auto assign = [&out](Value& item) noexcept(noexcept(*out++ = std::move(item))) {
            *out++ = std::move(item);
        };
        std::size_t count = 0;
        while (count < most) {
            ItemBlock* const run = items_.pop_run(most - count, item_size());
            if (!run) {
                if (!take_one(count == 0 ? deadline : threadpool::detail::no_waiting, assign))
                    break;
                ++count;
                continue;
            }
            count += run->size();
            if constexpr (copies_whole<Iterator>()) {
                std::memcpy(static_cast<void*>(std::addressof(*out)), run->at(run->first),
                            run->size() * item_size());
                out += static_cast<std::ptrdiff_t>(run->size());
                items_.recycle(*run);
            } else {
                hand_over(*run, assign);
            }
        }
        return count;
    }

    template <typename Assign>
    bool take_one(Deadline deadline, const Assign& assign) {
        if constexpr (std::is_nothrow_invocable_v<const Assign&, Value&>) {
            Item item;
            if (items_.pop(deadline, item)) {
                assign(item.get<Value>());
                Item::destroy<Value>(item);
                return true;
            }
        } else if (ItemBlock* const block = items_.pop_in_block(deadline, item_size())) {
            hand_over(*block, assign);
            return true;
        }
        if (deadline == threadpool::detail::no_deadline && !items_.is_closed()) {
            threadpool::detail::require_no_deadlock(deadline);
        }
        return false;
    }

    // If an assignment throws, that item and the rest go back to the queue. It may have changed the
    // item first.
    template <typename Assign>
    void hand_over(ItemBlock& block, const Assign& assign) {
        while (block.size() != 0) {
            Item item = front_of(block);
            threadpool::detail::ScopeExit if_it_throws([this, &block, &item] {
                std::memcpy(block.at(block.first), static_cast<const void*>(&item), item_size());
                items_.put_back(block);
            });
            assign(item.get<Value>());
            if_it_throws.cancel();
            block.pop();
            Item::destroy<Value>(item);
        }
        items_.recycle(block);
    }

    threadpool::detail::ItemQueue items_;
};
