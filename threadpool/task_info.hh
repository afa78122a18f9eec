// What an Inspector reports. See docs/inspecting.md.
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

// Return addresses, innermost first.
using CallStack = std::vector<const void*>;

struct TaskInfo {
    std::uint64_t id = 0;      // Unique in the process, and never 0.
    std::uint64_t parent = 0;  // The watched task that submitted it, or 0.
    std::string label;         // Empty if it has none.
    Priority priority;
    bool running = false;
    std::optional<std::size_t> worker;  // Nothing while it is queued, or if a waiter runs it.
    std::chrono::nanoseconds queued_for{};
    std::chrono::nanoseconds running_for{};

    // With InspectorOptions::stacks, each submission that led to it: newest first, and at most 16.
    std::vector<CallStack> submitted_from;

    std::string file;  // Where its Label is.
    int line = 0;

    // What it is waiting for in the library, in words for a person. Empty if nothing, or if queued.
    std::string waits_for{};

    // It is a Task coroutine at a co_await. It is then neither running nor queued.
    bool suspended = false;
    std::chrono::nanoseconds suspended_for{};
};

// The tasks of one label that have ended. The counts mean what those of Stats do.
struct LabelStats {
    std::uint64_t completed = 0;
    std::uint64_t failed = 0;
    Histogram queue_wait;
    Histogram run_time;  // It leaves out the library's waits, and tasks that were run in them.
    std::uint64_t discarded = 0;
    Histogram cpu_time{};  // The same in CPU time. It is empty without InspectorOptions::cpu_time.
};

// The watched task that the calling thread is running, destroying or reporting the exception of.
std::optional<TaskInfo> current_task();

}  // namespace threadpool
