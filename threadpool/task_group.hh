// Some of a pool's tasks, to wait for or cancel together. See docs/groups.md.
#pragma once

#include <chrono>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "detail/group_handle.hh"

namespace threadpool {

// Every method may be called from any thread, and run() and cancel() from the group's own tasks.
// The group may outlive its pool, which then refuses its tasks.
class TaskGroup {
public:
    template <typename TaskType, ThreadPolicyType policy>
    explicit TaskGroup(ThreadPool<TaskType, policy>& pool, Priority priority = {})
        : TaskGroup(pool.executor(), priority) {}
    explicit TaskGroup(const Executor& executor, Priority priority = {})
        : group_(scheduler_of(executor), priority) {}

    TaskGroup(const TaskGroup&) = delete;
    TaskGroup& operator=(const TaskGroup&) = delete;

    // Cancels, and waits for the tasks that are running. Their exceptions are dropped.
    ~TaskGroup() = default;

    // Never waits, and never runs `task` itself. If the pool's queue is full, the task is left for
    // wait() or for a worker that is running the group's tasks. A cancelled group drops it.
    template <typename Function>
    void run(Function&& task) {
        auto stored = std::make_unique<detail::GroupTaskOf<std::decay_t<Function>>>(
            std::in_place, std::forward<Function>(task));
        if (detail::is_null(detail::without_context(stored->function))) return;
        group_.run(std::move(stored));
    }

    // Runs the group's pending tasks, and no others, until all are done and destroyed. Then the
    // group is as new. Throws the first task's exception, std::runtime_error if the pool refused or
    // dropped a task, or std::logic_error inside the group's own task.
    void wait() { group_.wait(); }

    // As wait(), but it runs no task, since one could outlast the timeout. False if time ran out.
    template <typename Rep, typename Period>
    bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        return group_.wait_until(detail::deadline_after(timeout));
    }

    // Destroys the pending tasks. Running ones may poll cancelled(), which is true until wait().
    void cancel() noexcept { group_.cancel(); }
    bool cancelled() const noexcept { return group_.cancelled(); }

private:
    detail::GroupHandle group_;
};

}  // namespace threadpool
