/// @file
/// A group is some of a pool's tasks, to wait for or cancel together. See docs/group.md.
#pragma once

#include <chrono>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "base/errors.hh"
#include "group/group_handle.hh"
#include "stop.hh"

namespace threadpool {

/// Tasks to wait for or cancel together. Every method may be called from any thread, and
/// run() and cancel() from the group's own tasks. The group may outlive its pool, which then
/// refuses its tasks. They start in no particular order.
class TaskGroup {
public:
    /// Makes a group whose tasks go to `where`, which is a pool or an Executor.
    explicit TaskGroup(const Executor& where) noexcept : group_(where, where.priority()) {}

    /// Makes a group whose tasks have that priority.
    explicit TaskGroup(const Executor& where, Priority priority) noexcept
        : group_(where, priority) {}

    /// The group is cancelled once `token` stops, for good.
    TaskGroup(const Executor& where, Priority priority, const StopToken& token) noexcept
        : group_(where, priority) {
        group_.follow(token);
    }

    /// Does the same, at the executor's priority.
    TaskGroup(const Executor& where, const StopToken& token) noexcept
        : TaskGroup(where, where.priority(), token) {}

    TaskGroup(const TaskGroup&) = delete;
    TaskGroup& operator=(const TaskGroup&) = delete;

    /// Waits as wait() does, and reports as unhandled what that would throw for a task. While an
    /// exception unwinds, it cancels first.
    ~TaskGroup() = default;

    /// Submits `task`. It never waits, not even on a full queue, and never runs `task` itself. A
    /// cancelled group drops it. It throws std::bad_alloc.
    template <typename Function, typename = detail::CarriedContext>
    void run(Function&& task) {
        if constexpr (detail::check_awaited_task<Function>()) {
            detail::ErasedTask erased;
            const detail::Packed packed =
                detail::pack<std::decay_t<Function>>(group_, erased, std::forward<Function>(task));
            if (packed == detail::Packed::out_of_memory) detail::throw_error(std::bad_alloc());
            if (packed == detail::Packed::task) group_.run(erased);
        }
    }

    /// Runs the group's pending tasks, and those that its running ones must wait for, until all are
    /// done and destroyed. Then the group is as new. Throws the first task's exception,
    /// std::runtime_error if the pool refused or dropped a task, or std::logic_error inside the
    /// group's own task. It throws Cancelled if a token has cost the group a task, unless cancel()
    /// was called.
    void wait() { group_.wait(); }

    /// Behaves as wait(), but says whether the group was cancelled, and throws no Cancelled for
    /// that.
    [[nodiscard]] GroupStatus wait_status() { return group_.wait_status(); }

    /// Behaves as wait(), but runs no task, since one could outlast the timeout. Returns false if
    /// time ran out.
    template <typename Rep, typename Period>
    [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        return group_.wait_until(detail::deadline_after(timeout));
    }

    /// Destroys the pending tasks. Running ones may poll cancelled(), which is true until wait().
    void cancel() noexcept { group_.cancel(); }

    /// Returns whether the group has been cancelled since the last wait, by a call, an exception or
    /// a token.
    [[nodiscard]] bool cancelled() const noexcept { return group_.cancelled(); }

    /// Stops when the group is next cancelled, in any way. It throws std::bad_alloc.
    [[nodiscard]] StopToken stop_token() const { return group_.stop_token(); }

private:
    detail::GroupHandle group_;
};

}  // namespace threadpool
