#pragma once

#include <cassert>
#include <cstddef>
#include <new>

#include "erased_task.hh"

namespace threadpool::detail {

// Tasks in order, in one allocation. A bulk call fills one before it touches the queue, and the
// queue takes it whole, which makes the call all or none. Not thread-safe.
class TaskBlock {
public:
    // Null if out of memory.
    static TaskBlock* make(std::size_t capacity) noexcept;

    // Frees the block, and destroys the tasks still in it. Null is ignored.
    static void destroy(TaskBlock* block) noexcept;

    std::size_t size() const noexcept { return end_ - begin_; }
    bool empty() const noexcept { return end_ == begin_; }
    bool full() const noexcept { return end_ == capacity_; }
    std::size_t capacity() const noexcept { return capacity_; }
    QueuedTask* begin() noexcept { return tasks() + begin_; }

    void push(const QueuedTask& task) noexcept {
        assert(!full());
        ::new (tasks() + end_++) QueuedTask(task);
    }

    // An emptied block can be filled again.
    void pop() noexcept {
        assert(!empty());
        if (++begin_ == end_) begin_ = end_ = 0;
    }

    TaskBlock* next = nullptr;  // For the queue that holds it.

private:
    explicit TaskBlock(std::size_t capacity) noexcept : capacity_(capacity) {}

    QueuedTask* tasks() noexcept { return reinterpret_cast<QueuedTask*>(this + 1); }

    std::size_t capacity_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
};

}  // namespace threadpool::detail
