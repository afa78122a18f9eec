#pragma once

#include <functional>
#include <new>

#include "../../executor.hh"
#include "../errors.hh"
#include "../task_context.hh"
#include "group_handle.hh"

namespace threadpool::detail {

// Calls `function` and waits for it. If `where` is a limit, the call counts as one of its tasks,
// and may be made on a worker. Then it throws std::runtime_error if the pool refuses or drops it.
// It throws Cancelled if the handle's token has stopped.
template <typename Function>
void within_limit(const Executor& where, const Function& function) {
    if (scheduler_of(where).terms() && scheduler_of(where).is_stopped())
        detail::throw_error(Cancelled());
    if (!scheduler_of(where).subqueue() || !lacks_turn(where)) return function();
    GroupHandle group(where, where.priority());
    ErasedTask task;
    if (!task.emplace<WithContext<std::reference_wrapper<const Function>>>(group, function)) {
        detail::throw_error(std::bad_alloc());
    }
    group.run(task);
    if (group.wait_status() == GroupStatus::cancelled) detail::throw_error(Cancelled());
}

}  // namespace threadpool::detail
