/// @file
/// Shows what a pool is doing. See docs/inspect.md.
#pragma once

#include <cstddef>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "../threadpool.hh"
#include "inspect/inspector_handle.hh"
#include "inspect/task_report.hh"
#include "inspect/timeline_json.hh"
#include "inspect/timeline_svg.hh"
#include "label.hh"
#include "task_info.hh"

namespace threadpool {

/// What an Inspector records, beyond each task's label and times.
struct InspectorOptions {
    bool stacks = false;  ///< If it is true, each submission records its call stack.
    std::size_t timeline_events = 10'000;  ///< The timeline keeps this many of the last tasks.
    bool cpu_time = false;  ///< It fills LabelStats::cpu_time, at two system calls a task.
};

/// Watches the tasks that are submitted to a pool while it lives. A pool may have several, and
/// either may be destroyed first. Every method may be called from any thread, and waits for no
/// task.
class Inspector {
public:
    /// Starts to watch the whole pool of `where`.
    [[nodiscard]] explicit Inspector(const Executor& where, InspectorOptions options = {})
        : handle_(where, options.stacks, options.timeline_events, options.cpu_time) {}

    /// Returns the watched tasks that are queued, running or suspended, oldest first.
    std::vector<TaskInfo> tasks() const { return handle_.tasks(); }

    /// Returns the totals of the tasks that have ended. Those with no label are under "". Labels
    /// after the first 1,000 are under "(other)".
    std::map<std::string, LabelStats> by_label() const { return handle_.by_label(); }

    /// Returns text for a person: any deadlock, what each task runs or waits for, the queue by
    /// label, and what holds that back.
    std::string report() const { return detail::report(handle_.pool_state()); }

    /// Writes the last tasks as Chrome trace JSON, for Perfetto. Running tasks are in it, as far as
    /// they have got.
    void write_timeline(std::ostream& out) const { detail::write_json(out, handle_.timeline()); }

    /// Writes the same as a picture.
    void write_timeline_svg(std::ostream& out) const { detail::write_svg(out, handle_.timeline()); }

private:
    detail::InspectorHandle handle_;
};

/// Returns a line for the task, and then its stacks.
inline std::string to_string(const TaskInfo& task) {
    return detail::describe(task);
}

}  // namespace threadpool
