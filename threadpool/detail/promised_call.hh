// The task behind async().
#pragma once

#include <cstddef>
#include <exception>
#include <future>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "cell.hh"
#include "errors.hh"
#include "scheduler_handle.hh"
#include "scope_exit.hh"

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

// Unlike a std::packaged_task, it keeps the call outside the future's state, so the call is
// destroyed on the worker and not whenever the future is.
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

}  // namespace threadpool::detail
