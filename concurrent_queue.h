#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "threadpool/detail/item_queue.hh"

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
    // User-provided, so that value-initialising a queue does not zero its padding.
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
        auto batch = Batch::of<T>(std::move(first), count, [](Batch& into, auto&& item) {
            Parcel parcel;
            if (!parcel.pack_item<T>(std::forward<decltype(item)>(item))) return false;
            into.push(parcel);
            return true;
        });
        return batch && items_.push(batch);
    }

    // False only if empty. If the assignment to `item` throws, the item stays at the front.
    template <typename U>
    bool try_dequeue(U& item) {
        return dequeue_until(item, threadpool::detail::no_waiting);
    }

    // Returns how many it took, in order.
    template <typename Iterator>
    std::size_t try_dequeue_bulk(Iterator out, std::size_t most) {
        std::size_t count = 0;
        for (Parcel parcel; count < most && items_.pop(parcel); ++count) {
            hand_over(parcel, [&out](T& item) { *out++ = std::move(item); });
        }
        return count;
    }

    std::size_t size() const noexcept { return items_.size(); }
    bool empty() const noexcept { return size() == 0; }

protected:
    template <typename U>
    bool dequeue_until(U& into, threadpool::detail::Deadline deadline) {
        Parcel parcel;
        const bool look_once = deadline == threadpool::detail::no_waiting;
        if (!(look_once ? items_.pop(parcel) : items_.pop_until(parcel, deadline))) return false;
        hand_over(parcel, [&into](T& item) { into = std::move(item); });
        return true;
    }

private:
    using Batch = threadpool::detail::Batch;
    using Parcel = threadpool::detail::Parcel;

    template <typename Source>
    bool add(Source&& item) {
        Parcel parcel;
        if (!parcel.pack_item<T>(std::forward<Source>(item))) return false;
        if (items_.push(parcel)) return true;
        parcel.destroy();
        return false;
    }

    template <typename Assign>
    void hand_over(Parcel& parcel, Assign assign) {
        threadpool::detail::ScopeExit destroy([&parcel] { parcel.destroy(); });
        try {
            assign(parcel.get<T>());
        } catch (...) {
            items_.put_back(parcel);
            destroy.cancel();
            throw;
        }
    }

    threadpool::detail::ItemQueue items_;
};
