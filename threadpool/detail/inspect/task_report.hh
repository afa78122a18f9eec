// Tasks in words, for a person.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "../../task_info.hh"
#include "../text.hh"
#include "inspector_handle.hh"

namespace threadpool::detail {

inline std::string label_and_place(const TaskInfo& task) {
    if (task.label.empty()) return std::string(text::shown(task.label));
    return text::json_string(task.label) + " (" + task.file + ':' + std::to_string(task.line) + ')';
}

inline std::string describe(const TaskInfo& task) {
    std::string words = "task " + std::to_string(task.id) + ' ' + label_and_place(task) +
                        ", priority " + std::to_string(task.priority.value);
    if (task.parent != 0) words += ", from task " + std::to_string(task.parent);
    words += ", queued for " + text::duration(task.queued_for);
    if (task.running) words += ", running for " + text::duration(task.running_for);
    if (task.worker) words += " on worker " + std::to_string(*task.worker);
    words += '\n';
    for (const CallStack& stack : task.submitted_from) {
        const bool is_own = &stack == task.submitted_from.data();
        words += is_own ? "submitted from:\n" : "in a task submitted from:\n";
        for (const void* address : stack) words += "    " + describe_return_address(address) + '\n';
    }
    return words;
}

// A task that waits for a group may be running that group's tasks, so a worker can have several.
inline std::string report_running(const std::vector<TaskInfo>& tasks) {
    std::vector<const TaskInfo*> running;
    for (const TaskInfo& task : tasks) {
        if (task.running) running.push_back(&task);
    }
    std::sort(running.begin(), running.end(), [](const TaskInfo* one, const TaskInfo* other) {
        return std::tie(one->worker, other->running_for) <
               std::tie(other->worker, one->running_for);
    });
    std::string words = "Running, of those watched: " + std::to_string(running.size()) + '\n';
    for (const TaskInfo* task : running) {
        words += task->worker ? "  worker " + std::to_string(*task->worker) : "  a waiter";
        words += " for " + text::duration(task->running_for) + ": task " +
                 std::to_string(task->id) + ' ' + label_and_place(*task) + '\n';
    }
    return words;
}

// `tasks` are oldest first. The labels with the most come first.
inline std::string report_queued(const std::vector<TaskInfo>& tasks) {
    struct Backlog {
        const TaskInfo* oldest;
        std::size_t count;
    };
    std::vector<Backlog> backlogs;
    std::map<std::string_view, std::size_t> index_of;
    std::size_t total = 0;
    for (const TaskInfo& task : tasks) {
        if (task.running) continue;
        const auto [entry, is_new] = index_of.try_emplace(task.label, backlogs.size());
        if (is_new) backlogs.push_back({&task, 0});
        ++backlogs[entry->second].count;
        ++total;
    }
    std::stable_sort(
        backlogs.begin(), backlogs.end(),
        [](const Backlog& one, const Backlog& other) { return one.count > other.count; });
    std::string words = "Queued, of those watched: " + std::to_string(total) + '\n';
    for (const Backlog& backlog : backlogs) {
        words += "  " + std::to_string(backlog.count) + ' ' + label_and_place(*backlog.oldest) +
                 ", the oldest for " + text::duration(backlog.oldest->queued_for) + '\n';
    }
    return words;
}

inline std::string report(const PoolState& pool, const std::vector<TaskInfo>& tasks) {
    const char* const state = pool.finished ? ", finished" : pool.paused ? ", paused" : "";
    return "Pool: workers " + std::to_string(pool.workers) + ", running " +
           std::to_string(pool.running) + ", queued " + std::to_string(pool.queued) + state + '\n' +
           report_running(tasks) + report_queued(tasks);
}

}  // namespace threadpool::detail
