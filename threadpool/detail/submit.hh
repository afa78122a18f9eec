// From a user's callable to the scheduler. The user's copies and moves all run here.
#pragma once

#include <cstddef>
#include <functional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "../task_wrapper.hh"
#include "bound_call.hh"
#include "check_task.hh"
#include "is_null.hh"
#include "promised_call.hh"
#include "scheduler_handle.hh"
#include "scope_exit.hh"
#include "task_context.hh"

namespace threadpool::detail {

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
