#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <new>

#include "erased_task.hh"

namespace threadpool::detail {

// A place in the order of tasks.
struct Rank {
    bool operator<(const Rank& other) const noexcept {
        return key != other.key ? key < other.key : arrival < other.arrival;
    }

    std::int64_t key;
    std::uint64_t arrival;
};

// Tasks in order, in one allocation. A bulk call fills one before it touches the queue. The
// queue can hold the block itself with no more memory, which makes the call all or none. Not
// thread-safe.
class TaskBlock {
public:
    // Null if out of memory.
    static TaskBlock* make(std::size_t capacity) noexcept;

    // Frees the block, and destroys the tasks still in it. Null is ignored.
    static void destroy(TaskBlock* block) noexcept;

    std::size_t size() const noexcept { return end_ - begin_; }
    bool empty() const noexcept { return end_ == begin_; }
    QueuedTask* begin() noexcept { return tasks() + begin_; }
    QueuedTask* end() noexcept { return tasks() + end_; }

    // The place for the next task. push() adds the task that has been put there.
    ErasedTask& next_place() noexcept {
        assert(end_ < capacity_);
        return (::new (tasks() + end_) QueuedTask)->task;
    }
    void push() noexcept { ++end_; }

    void pop() noexcept {
        assert(!empty());
        ++begin_;
    }

private:
    friend class BlockHeap;

    explicit TaskBlock(std::size_t capacity) noexcept : capacity_(capacity) {}

    QueuedTask* tasks() noexcept { return reinterpret_cast<QueuedTask*>(this + 1); }

    [[maybe_unused]] std::size_t capacity_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;

    // For the BlockHeap that holds it.
    Rank rank_{};
    TaskBlock* left_ = nullptr;
    TaskBlock* right_ = nullptr;
    std::size_t spine_ = 1;
};

}  // namespace threadpool::detail
