// Some of a pool's tasks, to wait for or cancel together. See docs/groups.md.
#pragma once

#include <chrono>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "detail/group_state.hh"

namespace threadpool {

// Every method may be called from any thread, and run() and cancel() from the group's own tasks.
// The group may outlive its pool, which then refuses its tasks.
class TaskGroup {
public:
    template <typename TaskType, ThreadPolicyType policy>
    explicit TaskGroup(ThreadPool<TaskType, policy>& pool, Priority priority = {})
        : TaskGroup(pool.executor(), priority) {}
    explicit TaskGroup(const Executor& executor, Priority priority = {})
        : shared_(std::make_shared<Shared>(executor, priority)) {}

    TaskGroup(const TaskGroup&) = delete;
    TaskGroup& operator=(const TaskGroup&) = delete;

    // Cancels, and waits for the tasks that are running. Their exceptions are dropped.
    ~TaskGroup() {
        shared_->cancel();
        shared_->await(detail::no_deadline);
    }

    // Never waits, and never runs `task` itself. If the pool's queue is full, the task is left for
    // wait() or for a worker that is running the group's tasks. A cancelled group drops it.
    template <typename Function>
    void run(Function&& task) {
        auto stored = std::make_unique<detail::GroupTaskOf<std::decay_t<Function>>>(
            std::in_place, std::forward<Function>(task));
        if (detail::is_null(detail::without_context(stored->function))) return;
        const auto shared = shared_;  // Once added, the task may lead to the group's destruction.
        if (shared->add(std::move(stored))) send_ticket(shared, detail::no_waiting);
    }

    // Runs the group's pending tasks, and no others, until all are done and destroyed. Then the
    // group is as new. Throws the first task's exception, std::runtime_error if the pool refused or
    // dropped a task, or std::logic_error inside the group's own task.
    void wait() {
        refuse_own_task();
        while (shared_->help([this] { return shared_->executor.finished(); })) {
        }
        shared_->reset().throw_if_any();
    }

    // As wait(), but it runs no task, since one could outlast the timeout. False if time ran out.
    template <typename Rep, typename Period>
    bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        refuse_own_task();
        const detail::Deadline deadline = detail::deadline_after(timeout);
        if (shared_->executor.finished()) shared_->fail_pending();
        while (shared_->issue_missing_ticket() && send_ticket(shared_, deadline)) {
        }
        if (!shared_->await(deadline)) return false;
        shared_->reset().throw_if_any();
        return true;
    }

    // Destroys the pending tasks. Running ones may poll cancelled(), which is true until wait().
    void cancel() noexcept { std::shared_ptr(shared_)->cancel(); }
    bool cancelled() const noexcept { return shared_->cancelled(); }

private:
    struct Shared : detail::GroupState {
        Shared(const Executor& pool, Priority rank) : executor(pool), priority(rank) {}

        const Executor executor;
        const Priority priority;
    };

    static bool send_ticket(const std::shared_ptr<Shared>& shared,
                            detail::Deadline deadline) noexcept {
        detail::GroupTicket ticket(shared);
        try {
            if (shared->executor.try_enqueue_until(deadline, shared->priority, std::move(ticket))) {
                return true;
            }
            // NOLINTNEXTLINE(bugprone-use-after-move): a refusal leaves it untouched
            if (shared->executor.accepting()) ticket.found_no_room();
        } catch (const std::bad_alloc&) {
            // The ticket has been dropped, and wait() will say so.
        }
        return false;
    }

    void refuse_own_task() const {
        if (shared_->inside_own_task()) {
            throw std::logic_error("threadpool: a group's own task cannot wait for the group");
        }
    }

    const std::shared_ptr<Shared> shared_;
};

}  // namespace threadpool
