// Whether a callable is one that cannot be called.
#pragma once

#include <functional>
#include <type_traits>

template <typename TaskType>
class TaskWrapper;

namespace threadpool::detail {

template <typename Task>
bool is_null([[maybe_unused]] const Task& task) noexcept {
    if constexpr (std::is_pointer_v<Task> || std::is_member_pointer_v<Task>) {
        return task == nullptr;
    } else {
        return false;
    }
}

template <typename Signature>
bool is_null(const std::function<Signature>& function) noexcept {
    return !function;
}

template <typename TaskType>
bool is_null(const TaskWrapper<TaskType>& task) {
    return !task;
}

template <typename Task>
bool is_null(const std::reference_wrapper<Task>& reference) {
    return detail::is_null(reference.get());
}

}  // namespace threadpool::detail
