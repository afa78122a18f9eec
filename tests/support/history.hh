// Checks what many producers and workers did against a sequential priority queue.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

// A task's push and its pop each took effect at some moment between two times.
struct TaskHistory {
    std::int64_t priority = 0;
    double push_began = 0;
    double push_ended = 0;
    double pop_began = 0;  // When its worker's last task ended.
    double pop_ended = 0;  // When it started.
};

// Counts the tasks that were taken while one that goes before them was certainly in the queue: a
// better one, or an equal one that was certainly pushed first. Any sequential queue gives 0.
inline std::size_t count_overtakers(const std::vector<TaskHistory>& tasks) {
    struct Level {
        std::vector<double> pushed_by;     // Rising.
        std::vector<double> queued_until;  // The latest of those pushed so far.
    };
    std::vector<TaskHistory> by_push = tasks;
    std::sort(by_push.begin(), by_push.end(), [](const TaskHistory& one, const TaskHistory& other) {
        return one.push_ended < other.push_ended;
    });
    std::map<std::int64_t, Level> levels;
    for (const TaskHistory& task : by_push) {
        Level& level = levels[task.priority];
        level.pushed_by.push_back(task.push_ended);
        level.queued_until.push_back(
            std::max(task.pop_began, level.queued_until.empty() ? 0 : level.queued_until.back()));
    }
    const auto overtook = [&levels](const TaskHistory& task) {
        for (const auto& [priority, level] : levels) {
            if (priority > task.priority) break;
            const double by = priority == task.priority ? task.push_began
                                                        : std::max(task.push_began, task.pop_began);
            const auto earlier = static_cast<std::size_t>(
                std::lower_bound(level.pushed_by.begin(), level.pushed_by.end(), by) -
                level.pushed_by.begin());
            if (earlier != 0 && level.queued_until[earlier - 1] > task.pop_ended) return true;
        }
        return false;
    };
    return static_cast<std::size_t>(std::count_if(tasks.begin(), tasks.end(), overtook));
}
