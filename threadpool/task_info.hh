/// @file
/// What an Inspector reports. See docs/inspect.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "histogram.hh"
#include "options.hh"

namespace threadpool {

/// Return addresses, innermost first.
using CallStack = std::vector<const void*>;

/// Describes one watched task, at one moment.
struct TaskInfo {
    std::uint64_t id = 0;      ///< Unique in the process, and never 0.
    std::uint64_t parent = 0;  ///< That watched task submitted it, unless this is 0.
    std::string label;         ///< Empty if the task has none.

    /// It was submitted at this priority.
    Priority priority;

    /// True once it has started.
    bool running = false;
    std::optional<std::size_t> worker;  ///< Empty while it is queued, or if a waiter runs it.

    /// It waited this long to start, or has so far.
    std::chrono::nanoseconds queued_for{};

    /// It started this long ago, or this is 0.
    std::chrono::nanoseconds running_for{};

    /// With InspectorOptions::stacks, this has each submission that led to it: newest first, and at
    /// most 16.
    std::vector<CallStack> submitted_from;

    std::string file;  ///< Its Label is in this file.

    /// Its Label is on this line of `file`.
    int line = 0;

    /// What it is waiting for in the library, in words. It is empty if nothing, or if it
    /// is queued.
    std::string waits_for{};

    /// Whether it is a Task coroutine at a co_await. It is then neither running nor queued.
    bool suspended = false;

    /// How long it has been suspended, or 0.
    std::chrono::nanoseconds suspended_for{};
};

/// Sums up the tasks of one label that have ended. The counts mean what those of Stats do.
struct LabelStats {
    /// Tasks that have run, failed ones included.
    std::uint64_t completed = 0;

    /// Tasks that threw an exception that reached the pool.
    std::uint64_t failed = 0;

    /// Their times from submission to start.
    Histogram queue_wait;
    Histogram run_time;  ///< It leaves out the library's waits, and tasks that were run in them.

    /// Tasks that were dropped without running.
    std::uint64_t discarded = 0;
    Histogram cpu_time{};  ///< The same in CPU time. It is empty without
                           ///< InspectorOptions::cpu_time.
};

/// Returns the watched task that the calling thread is running, destroying or reporting the
/// exception of.
std::optional<TaskInfo> current_task();

}  // namespace threadpool
