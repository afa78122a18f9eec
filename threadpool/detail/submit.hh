// From a user's callable to the scheduler. All of the user's code runs here, before any lock.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "../task_wrapper.hh"
#include "batch.hh"
#include "task_context.hh"
#include "worker.hh"

namespace threadpool::detail {

// What a pool of TaskType keeps for a `Source`. The default pool keeps the callable itself, which
// spares std::function's allocation and lets it be move-only.
template <typename TaskType, typename Source>
using StoredTask = std::conditional_t<std::is_same_v<TaskType, std::function<void()>> &&
                                          std::is_invocable_v<std::decay_t<Source>&>,
                                      std::decay_t<Source>, TaskWrapper<TaskType>>;

template <typename Task>
bool is_null(const Task& /*task*/) noexcept {
    return false;
}
template <typename Function>
bool is_null(Function* function) noexcept {
    return function == nullptr;
}
template <typename Signature>
bool is_null(const std::function<Signature>& function) noexcept {
    return !function;
}
template <typename TaskType>
bool is_null(const TaskWrapper<TaskType>& task) {
    return !task;
}

enum class Packed : std::uint8_t { task, null, out_of_memory };

template <typename Task, typename Source>
Packed pack(Parcel& parcel, Source&& source) {
    using Carried = WithContext<Task>;
    if (!parcel.pack_task<Carried>(std::forward<Source>(source))) return Packed::out_of_memory;
    if (!detail::is_null(without_context(parcel.get<Carried>()))) return Packed::task;
    parcel.destroy();
    return Packed::null;
}

template <typename TaskType, typename Source>
bool enqueue(Scheduler& scheduler, Priority priority, Source&& source) {
    using Task = StoredTask<TaskType, Source>;
    Parcel parcel;
    const Packed packed = pack<Task>(parcel, std::forward<Source>(source));
    if (packed == Packed::null) return scheduler.accepting();
    if (packed == Packed::out_of_memory) {
        // NOLINTNEXTLINE(bugprone-use-after-move): a failed pack leaves it untouched
        [[maybe_unused]] const Task consumed(std::forward<Source>(source));
        return scheduler.reject(1);
    }
    if (scheduler.submit(priority, parcel)) return true;
    parcel.destroy();
    return false;
}

template <typename TaskType, typename Iterator>
bool enqueue_bulk(Scheduler& scheduler, Priority priority, Iterator first, std::size_t count) {
    using Task = StoredTask<TaskType, decltype(*first)>;
    auto batch = Batch::of<Task>(std::move(first), count, [](Batch& into, auto&& source) {
        Parcel parcel;
        const Packed packed = pack<Task>(parcel, std::forward<decltype(source)>(source));
        if (packed == Packed::task) into.push(parcel);
        return packed != Packed::out_of_memory;
    });
    if (!batch) return scheduler.reject(count);
    return batch->size() == 0 ? scheduler.accepting() : scheduler.submit(priority, batch);
}

// Reserves a place first, so that a refusal leaves `source` untouched. Takes its own share of the
// scheduler, since the pool may be destroyed while this waits.
template <typename TaskType, typename Source>
bool try_enqueue(const std::shared_ptr<Scheduler> scheduler,  // NOLINT(*-unnecessary-value-param)
                 Deadline deadline, Priority priority, Source&& source) {
    if (!scheduler->reserve(1, deadline, false)) return false;
    Parcel parcel;
    ScopeExit unless_packed([&scheduler] { scheduler->cancel(1); });
    const Packed packed = pack<StoredTask<TaskType, Source>>(parcel, std::forward<Source>(source));
    if (packed != Packed::task) return packed == Packed::null || scheduler->reject(1);
    unless_packed.cancel();
    if (scheduler->commit(priority, parcel)) return true;
    parcel.destroy();
    throw std::bad_alloc();  // Not false, which would say that the caller still has its task.
}

}  // namespace threadpool::detail
