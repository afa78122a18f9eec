/// @file
/// Coroutines that stay on their executor. It needs C++20. See docs/coroutine.md.
#pragma once

#ifndef __cpp_impl_coroutine
#error threadpool/task.hh needs C++20.
#else

#include <functional>
#include <future>
#include <type_traits>
#include <utility>

#include "base/errors.hh"
#include "coroutine.hh"
#include "coroutine/task_frames.hh"
#include "future.hh"

namespace threadpool {

/// The return type of a coroutine that starts when it is spawned, or awaited by another
/// Task. Either uses it up, and a second use throws std::future_error. T may be void, move-only or
/// an lvalue reference.
///
/// After every co_await it is back on its executor. Once it has been cancelled, each throws
/// Cancelled, but for one whose value had already come.
template <typename T = void>
class [[nodiscard]] Task {
public:
    /// The compiler uses this.
    using promise_type = detail::TaskPromise<T>;

    Task() noexcept = default;

    /// Takes the coroutine of `other`, which then has none.
    Task(Task&& other) noexcept : promise_(std::exchange(other.promise_, nullptr)) {}

    /// Destroys this coroutine without running it, and takes that of `other`.
    Task& operator=(Task other) noexcept {
        std::swap(promise_, other.promise_);
        return *this;
    }

    /// One that has not started is destroyed without running.
    THREADPOOL_DETAIL_ALWAYS_INLINE ~Task() {
        if (promise_) promise_->self.destroy();
    }

    /// Returns false for a default Task, and for one that has been used up.
    bool valid() const noexcept { return promise_ != nullptr; }

private:
    friend promise_type;
    friend class detail::ChildAwaiter<T>;
    template <typename, typename>
    friend class detail::TaskRunOf;

    explicit Task(promise_type& promise) noexcept : promise_(&promise) {}

    Task take_checked() {
        if (!promise_) detail::throw_error(std::future_error(std::future_errc::no_state));
        return std::move(*this);
    }

    promise_type* promise_ = nullptr;
};

/// Starts `task` on `where`, with the caller's label and task context. It waits for room as enqueue
/// does, and the Task keeps its pool from ending. The future is ready once the frames are
/// destroyed. An exception that nobody reads is reported as unhandled.
template <typename T, typename = detail::CarriedContext>
Future<T> spawn(const Executor& where, Task<T> task) {
    auto run = detail::make_state<detail::TaskRunOf<T>>(detail::Cells{}, task);
    run->start(where);
    return detail::FutureAccess::make<Future<T>>(std::move(run));
}

namespace detail {

// GCC takes the frame for a class that other files could name, and warns if it holds a lambda.
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic push)
#ifndef __clang__
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic ignored "-Wsubobject-linkage")
#endif
template <typename Result, typename Call>
THREADPOOL_DETAIL_COROUTINE Result call_and_await(Call call) {
    co_return co_await call();
}
THREADPOOL_DETAIL_PRAGMA(GCC diagnostic pop)

}  // namespace detail

/// Does the same for the Task that `function(args...)` returns. The copies of the function and of
/// the arguments last until that has ended, so a lambda that is a coroutine may use its captures.
template <typename Function, typename... Args, typename = detail::CarriedContext>
requires detail::is_task<detail::SpawnResult<Function, Args...>>
auto spawn(const Executor& where, Function&& function, Args&&... args) {
    using Result = detail::SpawnResult<Function, Args...>;
    if constexpr (detail::check_copies<Function, Args...>()) {
        return threadpool::spawn(
            where, detail::call_and_await<Result>(detail::bind_call(
                       std::forward<Function>(function), std::forward<Args>(args)...)));
    } else {
        return threadpool::spawn(where, Result());
    }
}

/// In a Task, `co_await shield(task)` awaits `task` to its end even if the Task is cancelled, so
/// that it can clean up. The next co_await outside a shield then throws. It takes a Future or a
/// SharedFuture too. A pool that finishes still ends the wait.
template <typename Awaitable>
detail::Shielded<Awaitable> shield(Awaitable&& awaitable) {
    static_assert(detail::can_be_shielded<std::remove_cvref_t<Awaitable>>,
                  "threadpool: shield takes a Task, a Future or a SharedFuture");
    return detail::Shielded<Awaitable>(std::forward<Awaitable>(awaitable));
}

/// `co_await current_executor()` gives a Task's executor, with its priority. It never suspends.
inline CurrentExecutor current_executor() noexcept {
    return {};
}

}  // namespace threadpool

#endif
