#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "../task_wrapper.hh"
#include "cell.hh"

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

}  // namespace threadpool::detail
