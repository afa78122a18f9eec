/// @file
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>

#include "concurrent_queue.h"

/// A ConcurrentQueue whose consumers can sleep until an item comes. The newest sleeper
/// wakes first.
template <typename T>
class BlockingConcurrentQueue : public ConcurrentQueue<T> {
public:
    using ConcurrentQueue<T>::ConcurrentQueue;

    /// Waits for an item, and assigns the oldest to `item`.
    template <typename U>
    void wait_dequeue(U& item) {
        this->dequeue_until(item, threadpool::detail::no_deadline);
    }

    /// Behaves as wait_dequeue(), and is false if the time runs out. A timeout of 0 looks once, and
    /// a negative one waits for ever.
    template <typename U>
    bool wait_dequeue_timed(U& item, std::int64_t microseconds = -1) {
        using threadpool::detail::deadline_after;
        return this->dequeue_until(
            item, microseconds < 0 ? threadpool::detail::no_deadline
                                   : deadline_after(std::chrono::microseconds(microseconds)));
    }
};
