/// @file
/// A queue that consumers can wait on, and that can be closed and bounded.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "concurrent_queue.h"

/// A ConcurrentQueue whose consumers can sleep until an item comes. The newest sleeper
/// wakes first.
template <typename T>
class BlockingConcurrentQueue : public ConcurrentQueue<T> {
public:
    using ConcurrentQueue<T>::ConcurrentQueue;

    /// Refuses any more items: enqueue() is then false, and leaves the item with its caller. Those
    /// that were accepted are still handed out, and then the waits end.
    void close() noexcept { this->items_.close(); }

    /// Returns whether close() has been called.
    bool closed() const noexcept { return this->items_.is_closed(); }

    /// Lets at most that many items wait, or any number for 0. enqueue() then waits for room, first
    /// come, first served. A batch above the bound waits for an empty queue. No item is dropped.
    void set_max_queued(std::size_t count) noexcept { this->items_.set_max_queued(count); }

    /// Behaves as enqueue(), but is false at once if the queue is full, and leaves `item`
    /// untouched.
    [[nodiscard]] bool try_enqueue(const T& item) {
        return this->add(item, threadpool::detail::no_waiting);
    }

    /// Does the same, but moves `item` if there is room.
    [[nodiscard]] bool try_enqueue(T&& item) {
        return this->add(std::move(item), threadpool::detail::no_waiting);
    }

    /// Waits for an item, and assigns the oldest to `item`. Returns false only when the queue is
    /// closed and empty.
    template <typename U>
    bool wait_dequeue(U& item) {
        return this->dequeue_until(item, threadpool::detail::no_deadline);
    }

    /// Behaves as wait_dequeue(), and is false if the time runs out. A timeout of 0 looks once, and
    /// a negative one waits for ever.
    template <typename U>
    bool wait_dequeue_timed(U& item, std::int64_t microseconds = -1) {
        return this->dequeue_until(item, deadline_for(microseconds));
    }

    /// Does the same for a duration. A negative one has run out, and its max() waits for ever.
    template <typename U, typename Rep, typename Period>
    bool wait_dequeue_timed(U& item, std::chrono::duration<Rep, Period> timeout) {
        return this->dequeue_until(item, threadpool::detail::deadline_after(timeout));
    }

    /// Waits for one item, and takes up to `most`, in order. Returns how many it took, which is 0
    /// only if `most` is, or the queue is closed and empty.
    template <typename Iterator>
    std::size_t wait_dequeue_bulk(Iterator out, std::size_t most) {
        return this->dequeue_bulk_until(std::move(out), most, threadpool::detail::no_deadline);
    }

    /// Behaves as wait_dequeue_bulk(), with the timeout of wait_dequeue_timed().
    template <typename Iterator>
    std::size_t wait_dequeue_bulk_timed(Iterator out, std::size_t most, std::int64_t microseconds) {
        return this->dequeue_bulk_until(std::move(out), most, deadline_for(microseconds));
    }

    /// Does the same for a duration.
    template <typename Iterator, typename Rep, typename Period>
    std::size_t wait_dequeue_bulk_timed(Iterator out, std::size_t most,
                                        std::chrono::duration<Rep, Period> timeout) {
        return this->dequeue_bulk_until(std::move(out), most,
                                        threadpool::detail::deadline_after(timeout));
    }

private:
    static threadpool::detail::Deadline deadline_for(std::int64_t microseconds) noexcept {
        if (microseconds < 0) return threadpool::detail::no_deadline;
        return threadpool::detail::deadline_after(std::chrono::microseconds(microseconds));
    }
};
