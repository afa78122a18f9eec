// From a user's callable to the scheduler. The user's copies and moves all run here.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../base/cell.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../task_wrapper.hh"
#include "check_task.hh"
#include "scheduler_handle.hh"
#include "task_context.hh"

namespace threadpool::detail {

// Puts a future's state in cells. Only allocate() uses the handle, so a copy may outlive it.
template <typename T>
struct CellAllocator {
    using value_type = T;

    explicit CellAllocator(const SchedulerHandle& handle) noexcept : cells(&handle) {}
    template <typename Other>
    CellAllocator(const CellAllocator<Other>& other) noexcept : cells(other.cells) {}

    T* allocate(std::size_t count) {
        void* cell = cells->allocate(count * sizeof(T), alignof(T));
        if (!cell) detail::throw_error(std::bad_alloc());
        return static_cast<T*>(cell);
    }
    void deallocate(T* cell, std::size_t /*count*/) noexcept { release_cell(cell); }

    bool operator==(const CellAllocator& /*other*/) const noexcept { return true; }
    bool operator!=(const CellAllocator& /*other*/) const noexcept { return false; }

    const SchedulerHandle* cells;
};

// One error for all dropped calls, made on first use. A std::promise would make its own inside its
// destructor, and so end the process if memory had run out.
const std::exception_ptr& broken_promise();

// The error for the future of a task that the calling thread is destroying, and that has not run.
std::exception_ptr drop_reason() noexcept;

// The task behind async(). Unlike a std::packaged_task, it keeps the call outside the future's
// state, so the call is destroyed on the worker and not whenever the future is.
template <typename Call>
class PromisedCall {
    using Result = decltype(std::declval<Call&>()());

public:
    template <typename... Given>
    explicit PromisedCall(const SchedulerHandle& cells, Given&&... function_and_args)
        : call_(std::in_place, std::forward<Given>(function_and_args)...),
          promise_(std::allocator_arg, CellAllocator<char>(cells)) {}
    PromisedCall(const PromisedCall&) = delete;
    PromisedCall& operator=(const PromisedCall&) = delete;
    ~PromisedCall() {
        if (if_dropped_) fail(drop_reason());
    }

    std::future<Result> get_future() { return promise_.get_future(); }

    void operator()() {
        std::exception_ptr error;
        THREADPOOL_DETAIL_TRY {
            if constexpr (std::is_void_v<Result>) {
                call_();
                promise_.set_value();
            } else {
                promise_.set_value(call_());
            }
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error = caught_exception();
        }
        if_dropped_ = nullptr;
        if (error) fail(std::move(error));
    }

private:
    THREADPOOL_DETAIL_NOINLINE void fail(std::exception_ptr error) {
        promise_.set_exception(std::move(error));
    }

    Call call_;

    // Null once the promise is kept. Without exceptions, libc++ aborts as soon as it is made.
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    const std::exception_ptr* if_dropped_ = &broken_promise();
#else
    const std::exception_ptr* if_dropped_ = nullptr;
#endif
    std::promise<Result> promise_;
};

// What a pool of TaskType keeps for a `Source`. The default pool keeps the callable itself, which
// spares std::function's allocation and lets it be move-only.
template <typename TaskType, typename Source>
using StoredTask = std::conditional_t<std::is_same_v<TaskType, std::function<void()>> &&
                                          std::is_invocable_v<std::decay_t<Source>&>,
                                      std::decay_t<Source>, TaskWrapper<TaskType>>;

// A source that cannot be called itself is a pointer to a callable, which TaskWrapper checks.
template <typename Task>
constexpr bool check_result_of() noexcept {
    if constexpr (std::is_invocable_v<Task&>) {
        return check_not_task<std::invoke_result_t<Task&>>();
    } else {
        return true;
    }
}

template <typename TaskType, typename Source>
constexpr bool check_task_of() noexcept {
    if constexpr (std::is_constructible_v<StoredTask<TaskType, Source>, Source>) {
        return check_result_of<std::decay_t<Source>>();
    } else if constexpr (std::is_same_v<TaskType, std::function<void()>>) {
        return check_task<Source>();
    } else if constexpr (std::is_same_v<TaskType, std::decay_t<Source>>) {
        return check_copies<Source>();
    } else {
        static_assert(std::is_constructible_v<TaskType, Source>,
                      "threadpool: the task does not convert to this pool's TaskType");
        return false;
    }
}

// Out of memory, it leaves `source` untouched.
template <typename Task, typename CellSource, typename Source, typename = CarriedContext>
Packed pack(const CellSource& cells, ErasedTask& into, Source&& source) {
    auto* task = into.emplace<WithContext<Task>>(cells, std::forward<Source>(source));
    if (!task) return Packed::out_of_memory;
    if (!detail::is_null(detail::without_context(*task))) return Packed::task;
    into.destroy();
    return Packed::null;
}

template <typename TaskType, typename Source, typename = CarriedContext>
bool enqueue(const SchedulerHandle& scheduler, Priority priority, Source&& source) {
    if constexpr (check_task_of<TaskType, Source>()) {
        using Task = StoredTask<TaskType, Source>;
        QueuedTask queued;
        const Packed packed =
            detail::pack<Task>(scheduler, queued.task, std::forward<Source>(source));
        if (packed == Packed::task) return scheduler.submit(priority, queued);
        if (packed == Packed::null) return scheduler.accepting();
        scheduler.reject(1);
        detail::consume<Task>(std::forward<Source>(source));  // NOLINT(bugprone-use-after-move)
        return false;
    } else {
        return false;
    }
}

template <typename TaskType, typename Iterator, typename = CarriedContext>
bool enqueue_bulk(const SchedulerHandle& scheduler, Priority priority, Iterator first,
                  std::size_t count) {
    if constexpr (check_task_of<TaskType, decltype(std::move(*first))>()) {
        using Task = StoredTask<TaskType, decltype(*first)>;
        TaskBlock* const block = TaskBlock::make(count);
        ScopeExit unless_submitted([block] { TaskBlock::destroy(block); });
        const auto store = [&scheduler, block](auto&& source) {
            const Packed packed = detail::pack<Task>(scheduler, block->next_place(),
                                                     std::forward<decltype(source)>(source));
            if (packed == Packed::task) block->push();
            return packed != Packed::out_of_memory;
        };
        if (!detail::store_each<Task>(std::move(first), count, block != nullptr, store)) {
            return scheduler.reject(count);
        }
        if (block->empty()) return scheduler.accepting();
        unless_submitted.cancel();
        return scheduler.submit(priority, block);
    } else {
        return false;
    }
}

template <typename TaskType, typename Source, typename = CarriedContext>
bool try_enqueue(const SchedulerHandle& scheduler, Deadline deadline, Priority priority,
                 Source&& source) {
    if constexpr (check_task_of<TaskType, Source>()) {
        return scheduler.try_submit(deadline, priority,
                                    [&source](const SchedulerHandle& alive, ErasedTask& into) {
                                        return detail::pack<StoredTask<TaskType, Source>>(
                                            alive, into, std::forward<Source>(source));
                                    });
    } else {
        return false;
    }
}

[[noreturn]] void throw_task_refused();

template <typename... Given, typename = CarriedContext>
auto async(const SchedulerHandle& scheduler, Priority priority, Given&&... function_and_args) {
    if constexpr (check_call<Given...>()) {
        QueuedTask queued;
        auto* task = queued.task.emplace<WithContext<PromisedCall<BoundCallOf<Given...>>>>(
            scheduler, scheduler, std::forward<Given>(function_and_args)...);
        if (!task) {
            scheduler.reject(1);
            throw_task_refused();
        }
        auto future = detail::without_context(*task).get_future();
        if (!scheduler.submit(priority, queued)) throw_task_refused();
        return future;
    } else {
        return std::future<void>();
    }
}

}  // namespace threadpool::detail
