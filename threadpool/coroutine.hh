/// @file
/// Lets a coroutine move onto a pool, and await a Future. It needs C++20. See
/// docs/coroutine.md.
#pragma once

#ifndef __cpp_impl_coroutine
#error threadpool/coroutine.hh needs C++20.
#else

#include <coroutine>
#include <stdexcept>
#include <utility>

#include "../threadpool.hh"
#include "base/compiler.hh"
#include "base/errors.hh"
#include "coroutine/future_awaiter.hh"
#include "future.hh"

namespace threadpool {

namespace detail {
class TaskPromiseBase;
}  // namespace detail

/// What schedule() returns, to be awaited.
class [[nodiscard]] Schedule {
public:
    /// Behaves as schedule().
    Schedule(const Executor& executor, Priority priority) noexcept
        : executor_(executor), priority_(priority) {}

    /// Called by `co_await`. Returns true if the executor will not take the coroutine.
    bool await_ready() noexcept {
        on_worker_ = false;
        return !executor_.accepting() || scheduler_of(executor_).is_stopped();
    }

    /// A refused coroutine goes on without being resumed, so one that retries does not recurse.
    /// Once the ticket is accepted, the coroutine may end and take `this` with it.
    ///
    /// No await_suspend may be inlined. Clang 14 would keep its locals in the coroutine's frame,
    /// which may be destroyed before it returns.
    template <typename = detail::CarriedContext>
    THREADPOOL_DETAIL_NOINLINE bool await_suspend(std::coroutine_handle<> coroutine) {
        const detail::SchedulerHandle pool = scheduler_of(executor_);
        detail::QueuedTask queued;
        auto* ticket =
            queued.task.emplace<detail::WithContext<Ticket>>(pool, coroutine, on_worker_);
        if (!ticket) return pool.reject(1);
        if (pool.offer(priority_, queued, detail::IfFull::wait)) return true;
        detail::without_context(*ticket).disarm();
        queued.task.destroy();
        return false;
    }

    /// Called by `co_await`. Throws unless the coroutine is on a worker.
    void await_resume() const {
        if (!on_worker_ && scheduler_of(executor_).is_stopped()) detail::throw_error(Cancelled());
        if (!on_worker_)
            detail::throw_error(
                std::runtime_error("threadpool: a coroutine was refused or dropped"));
    }

private:
    friend class detail::TaskPromiseBase;

    // Resumes the coroutine exactly once: when it is run, or else when it is destroyed.
    class Ticket {
    public:
        Ticket(std::coroutine_handle<> coroutine, bool& on_worker) noexcept
            : coroutine_(coroutine), on_worker_(&on_worker) {}
        Ticket(const Ticket&) = delete;
        Ticket& operator=(const Ticket&) = delete;
        ~Ticket() {
            THREADPOOL_DETAIL_TRY {
                if (coroutine_) coroutine_.resume();
            }
            THREADPOOL_DETAIL_CATCH(...) {
                detail::report_caught_exception(THREADPOOL_DETAIL_LOG_HOOK);
            }
        }

        void operator()() {
            *on_worker_ = true;
            disarm().resume();
        }

        std::coroutine_handle<> disarm() noexcept { return std::exchange(coroutine_, nullptr); }

    private:
        std::coroutine_handle<> coroutine_;
        bool* on_worker_;
    };

    Executor executor_;
    Priority priority_;
    bool on_worker_ = false;
};

/// `co_await schedule(pool)` resumes on a worker. If the pool refuses or drops the coroutine, it is
/// resumed on the thread that did so, and the co_await throws std::runtime_error. That is a
/// Cancelled if the handle's token has stopped. In a Task, it moves the whole Task there for good.
inline Schedule schedule(const Executor& where, Priority priority) noexcept {
    return {where, priority};
}

/// Behaves as the other schedule(), with the executor's own priority.
inline Schedule schedule(const Executor& where) noexcept {
    return {where, where.priority()};
}

/// Uses the future up, as get() does. The coroutine is resumed on the thread that makes it ready,
/// or for a sleep, by a task of that sleep's executor.
template <typename T, typename = detail::CarriedContext>
detail::FutureAwaiter<T> operator co_await(Future<T>& future) {
    return detail::FutureAwaiter<T>(std::move(detail::FutureAccess::state(future)));
}

/// Behaves as the `co_await` of a Future that is an lvalue.
template <typename T, typename = detail::CarriedContext>
detail::FutureAwaiter<T> operator co_await(Future<T>&& future) {
    return operator co_await(future);
}

/// Behaves as get(), and otherwise as the co_await of a Future.
template <typename T, typename = detail::CarriedContext>
auto operator co_await(const SharedFuture<T>& shared) {
    return detail::SharedAwaiter<T, detail::FutureAwaiter<detail::SharedHandle>>(shared);
}

}  // namespace threadpool

#endif
