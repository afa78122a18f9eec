// A task as a pool's queue holds it, alone or in a block.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "../base/cell.hh"
#include "../base/heap.hh"
#include "../task_wrapper.hh"

namespace threadpool::detail {

template <typename Pointee>
inline constexpr bool is_relocatable<TaskWrapper<std::shared_ptr<Pointee>>> = true;
template <typename Pointee>
inline constexpr bool is_relocatable<TaskWrapper<std::unique_ptr<Pointee>>> = true;

// A task of any type. As with a RawValue, call destroy() on exactly one copy.
class ErasedTask {
public:
    // Returns the task, or null if out of memory. Then `args` are untouched.
    template <typename T, typename Cells, typename... Args>
    T* emplace(const Cells& cells, Args&&... args) {
        operations_ = &operations_of<T>;
        return value_.emplace<T>(cells, std::forward<Args>(args)...);
    }

    // Returns null unless the task is a T.
    template <typename T>
    T* target() noexcept {
        return operations_ == &operations_of<T> ? std::addressof(value_.get<T>()) : nullptr;
    }

    void run() { operations_->run(value_); }
    void destroy() noexcept {
        if (operations_->destroy) operations_->destroy(value_);
    }

private:
    // With the pointer below and a stamp, this fills a cache line.
    using Value = RawValue<48>;

    struct Operations {
        void (*run)(Value& value);
        void (*destroy)(Value& value) noexcept;  // Null if there is nothing to do.
    };

    template <typename T>
    static void run_as(Value& value) {
        static_cast<void>(value.get<T>()());
    }

    template <typename T>
    static constexpr bool needs_destroy =
        !Value::is_inline<T> || !std::is_trivially_destructible_v<T>;

    template <typename T>
    static constexpr Operations operations_of{&run_as<T>,
                                              needs_destroy<T> ? &Value::destroy<T> : nullptr};

    const Operations* operations_ = nullptr;
    Value value_;
};

// An entry of a pool's queue. Its stamp is 0 for most tasks.
struct QueuedTask {
    // This bit of the stamp marks a *proxy*, which stands for work that is kept elsewhere and may
    // be gone by its turn. The pool runs or destroys a proxy without counting it. The proxy counts
    // the tasks that it finds.
    static constexpr std::uint64_t proxy = std::uint64_t{1} << 62U;

    // These bits are a WaitSampler's, and those between them and `proxy` the RunQueue's.
    static constexpr std::uint64_t sample = (std::uint64_t{1} << 50U) - 1;

    bool is_proxy() const noexcept { return (stamp & proxy) != 0; }

    ErasedTask task;
    std::uint64_t stamp = 0;
};

// Tasks in order, in one allocation. A bulk call fills one before it touches the queue. The
// queue can hold the block itself with no more memory, which makes the call all or none. Not
// thread-safe.
class TaskBlock : public Heap::Node {
public:
    // Returns null if out of memory.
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
    explicit TaskBlock(std::size_t capacity) noexcept : capacity_(capacity) {}

    QueuedTask* tasks() noexcept { return reinterpret_cast<QueuedTask*>(this + 1); }

    [[maybe_unused]] std::size_t capacity_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
};

}  // namespace threadpool::detail
