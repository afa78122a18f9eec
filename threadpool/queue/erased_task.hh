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
#include "../task_wrapper.hh"

namespace threadpool::detail {

template <typename Pointee>
inline constexpr bool is_relocatable<TaskWrapper<std::shared_ptr<Pointee>>> = true;
template <typename Pointee>
inline constexpr bool is_relocatable<TaskWrapper<std::unique_ptr<Pointee>>> = true;

// A task of any type, in a form that is moved by copying bytes.
//
// A move constructor is user code, and no user code may run inside the queue. So a task is
// constructed once: in the ErasedTask if it is small and relocatable, and else in a cell.
//
// Like a pointer, an ErasedTask does not clean up. Call destroy() on exactly one copy of it.
class ErasedTask {
public:
    // Returns the task, or null if out of memory. Then `args` are untouched.
    template <typename T, typename Cells, typename... Args>
    T* emplace([[maybe_unused]] const Cells& cells, Args&&... args) {
        operations_ = &operations_of<T>;
        if constexpr (is_inline<T>) {
            return ::new (storage_) T(std::forward<Args>(args)...);
        } else {
            CellGuard guard{cells.allocate(sizeof(T), alignof(T))};
            if (!guard.cell) return nullptr;
            T* const task = ::new (guard.cell) T(std::forward<Args>(args)...);
            guard.cell = nullptr;
            ::new (storage_) T*(task);
            return task;
        }
    }

    // Null unless the task is a T.
    template <typename T>
    T* target() noexcept {
        return operations_ == &operations_of<T> ? get<T>(storage_) : nullptr;
    }

    void run() { operations_->run(storage_); }

    void destroy() noexcept {
        if (operations_->destroy) operations_->destroy(storage_);
    }

private:
    static constexpr std::size_t inline_size = 48;

    struct Operations {
        void (*run)(void* storage);
        void (*destroy)(void* storage) noexcept;  // Null if there is nothing to do.
    };

    template <typename T>
    static constexpr bool is_inline =
        std::conjunction_v<std::bool_constant<(sizeof(T) <= inline_size)>,
                           std::bool_constant<(alignof(T) <= alignof(std::uint64_t))>,
                           std::bool_constant<is_relocatable<T>>>;

    template <typename T>
    static T* get(void* storage) noexcept {
        if constexpr (is_inline<T>) {
            return std::launder(static_cast<T*>(storage));
        } else {
            return *std::launder(static_cast<T**>(storage));
        }
    }

    template <typename T>
    static void run_as(void* storage) {
        static_cast<void>((*get<T>(storage))());
    }

    template <typename T>
    static void destroy_as(void* storage) noexcept {
        T* const task = get<T>(storage);
        task->~T();
        if constexpr (!is_inline<T>) release_cell(task);
    }

    template <typename T>
    static constexpr Operations operations_of{
        &run_as<T>, is_inline<T>&& std::is_trivially_destructible_v<T> ? nullptr : &destroy_as<T>};

    const Operations* operations_ = nullptr;
    alignas(std::uint64_t) unsigned char storage_[inline_size]{};
};

// An entry of a pool's queue. Its stamp times its wait, and is 0 unless it is sampled or a proxy.
struct QueuedTask {
    // This bit of the stamp marks a *proxy*, which stands for work that is kept elsewhere and may
    // be gone by its turn. The pool runs or destroys a proxy without counting it. The proxy counts
    // the tasks that it finds.
    static constexpr std::uint64_t proxy = std::uint64_t{1} << 62U;

    bool is_proxy() const noexcept { return (stamp & proxy) != 0; }

    ErasedTask task;
    std::uint64_t stamp = 0;
};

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
