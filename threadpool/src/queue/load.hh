// A load is what one call submits: a QueuedTask, or a TaskBlock.
#pragma once

#include <cstring>
#include <memory>

#include "../../detail/task_block.hh"
#include "../sync/unit.hh"

namespace threadpool::detail {

inline constexpr std::size_t units_per_task = sizeof(QueuedTask) / sizeof(Unit);

inline std::size_t load_size(const QueuedTask& /*task*/) noexcept {
    return 1;
}
inline std::size_t load_size(const TaskBlock& block) noexcept {
    return block.size();
}
inline QueuedTask* load_data(QueuedTask& task) noexcept {
    return &task;
}
inline QueuedTask* load_data(TaskBlock& block) noexcept {
    return block.begin();
}

}  // namespace threadpool::detail
