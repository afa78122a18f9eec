// Tasks in words, for a person.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "../base/text.hh"
#include "../task_info.hh"
#include "inspector_handle.hh"

namespace threadpool::detail {

inline std::string label_and_place(const TaskInfo& task) {
    if (task.label.empty()) return std::string(text::shown(task.label));
    return text::json_string(task.label) + " (" + task.file + ':' + std::to_string(task.line) + ')';
}

inline std::string name_of(const TaskInfo& task) {
    return "task " + std::to_string(task.id) + ' ' + label_and_place(task);
}

inline std::string name_of(std::uint64_t id, const std::vector<TaskInfo>& tasks) {
    const auto found = std::find_if(tasks.begin(), tasks.end(),
                                    [id](const TaskInfo& task) { return task.id == id; });
    if (id == 0) return "tasks that are not watched";
    return found != tasks.end() ? name_of(*found) : "task " + std::to_string(id);
}

inline std::string waiting_for(const std::string& what) {
    return what.empty() ? what : ", waiting for " + what;
}

inline std::string describe(const TaskInfo& task) {
    std::string words = name_of(task) + ", priority " + std::to_string(task.priority.value);
    if (task.parent != 0) words += ", from task " + std::to_string(task.parent);
    words += task.suspended ? ", suspended for " + text::duration(task.suspended_for)
                            : ", queued for " + text::duration(task.queued_for);
    if (task.running) words += ", running for " + text::duration(task.running_for);
    if (task.worker) words += " on worker " + std::to_string(*task.worker);
    words += waiting_for(task.waits_for) + '\n';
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
        words += " for " + text::duration(task->running_for) + ": " + name_of(*task) +
                 waiting_for(task->waits_for) + '\n';
    }
    return words;
}

// `tasks` are oldest first. The labels with the most come first.
inline std::string report_queued(const std::vector<TaskInfo>& tasks) {
    struct LabelCount {
        const TaskInfo* oldest;
        std::size_t count;
    };
    std::vector<LabelCount> backlogs;
    std::map<std::string_view, std::size_t> index_of;
    std::size_t total = 0;
    for (const TaskInfo& task : tasks) {
        if (task.running || task.suspended) continue;
        const auto [entry, is_new] = index_of.try_emplace(task.label, backlogs.size());
        if (is_new) backlogs.push_back({&task, 0});
        ++backlogs[entry->second].count;
        ++total;
    }
    std::stable_sort(
        backlogs.begin(), backlogs.end(),
        [](const LabelCount& one, const LabelCount& other) { return one.count > other.count; });
    std::string words = "Queued, of those watched: " + std::to_string(total) + '\n';
    for (const LabelCount& backlog : backlogs) {
        words += "  " + std::to_string(backlog.count) + ' ' + label_and_place(*backlog.oldest) +
                 ", the oldest for " + text::duration(backlog.oldest->queued_for) + '\n';
    }
    return words;
}

// There may be a great many, so it shows those that have waited longest.
inline std::string report_suspended(const std::vector<TaskInfo>& tasks) {
    constexpr std::size_t most = 20;
    std::vector<const TaskInfo*> suspended;
    for (const TaskInfo& task : tasks) {
        if (task.suspended) suspended.push_back(&task);
    }
    if (suspended.empty()) return {};
    std::stable_sort(suspended.begin(), suspended.end(),
                     [](const TaskInfo* one, const TaskInfo* other) {
                         return one->suspended_for > other->suspended_for;
                     });
    std::string words = "Suspended, of those watched: " + std::to_string(suspended.size()) + '\n';
    suspended.resize((std::min)(suspended.size(), most));
    for (const TaskInfo* task : suspended) {
        words += "  for " + text::duration(task->suspended_for) + ": " + name_of(*task) +
                 waiting_for(task->waits_for) + '\n';
    }
    return words;
}

inline std::string report_line(const LimitState& limit, const std::vector<TaskInfo>& tasks) {
    const std::string permits = std::to_string(limit.permits);
    std::string words = limit.permits == 1 ? "a strand" : "a limit of " + permits;
    if (limit.weight != 0) {
        std::array<char, 32> weight{};
        std::snprintf(weight.data(), weight.size(), "%g", limit.weight);
        words = std::string("a workload of weight ") + weight.data() +
                (limit.permits != SIZE_MAX ? " and max_running " + permits : "");
    }
    words += ": " + std::to_string(limit.running) + " running, " + std::to_string(limit.waiting) +
             " in line";
    return limit.first_task != 0 ? words + ", first " + name_of(limit.first_task, tasks) : words;
}

// It shows those with the longest queues.
inline std::string report_holdups(const PoolState& pool) {
    constexpr std::size_t most = 20;
    std::vector<LimitState> limits = pool.limits;
    std::stable_sort(
        limits.begin(), limits.end(),
        [](const LimitState& one, const LimitState& other) { return one.waiting > other.waiting; });
    limits.resize((std::min)(limits.size(), most));
    std::string words;
    if (pool.requests != 0) {
        words = "  the budget of " + std::to_string(pool.budget) +
                " shared threads: " + std::to_string(pool.requests) + " more wanted\n";
    }
    for (const LimitState& limit : limits) words += "  " + report_line(limit, pool.tasks) + '\n';
    if (pool.limits.size() > most)
        words += "  and " + std::to_string(pool.limits.size() - most) + " more\n";
    return words.empty() ? words : "Held back by:\n" + words;
}

inline std::string report_cycle(const char* title, const Cycle& cycle,
                                const std::vector<TaskInfo>& tasks) {
    std::string words = cycle.empty() ? "" : title;
    for (const auto& [id, what] : cycle)
        words += "  " + name_of(id, tasks) + waiting_for(what) + '\n';
    return words;
}

inline std::string report(const PoolState& pool) {
    const char* state = "";
    if (pool.paused) state = ", paused";
    if (pool.finished) state = ", finished";
    return "Pool: workers " + std::to_string(pool.workers) + ", running " +
           std::to_string(pool.running) + ", queued " + std::to_string(pool.queued) + state + '\n' +
           report_cycle("There is a deadlock among:\n", pool.deadlock, pool.tasks) +
           report_cycle("Until a token stops, these wait for each other:\n", pool.stoppable_cycle,
                        pool.tasks) +
           report_running(pool.tasks) + report_suspended(pool.tasks) + report_queued(pool.tasks) +
           report_holdups(pool);
}

}  // namespace threadpool::detail
