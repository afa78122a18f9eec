#pragma once

#include <chrono>
#include <cstdint>

#include "../../detail/inspect/timeline.hh"
#include "../sync/primitives.hh"
#include "label_text.hh"

namespace threadpool::detail {

// Counts a pool's inspectors as they come. Each sees the tasks of its own generation, and of later
// ones.
using Generation = std::uint32_t;

// What is known of a task from its submission on.
struct Submission {
    std::uint64_t id;
    std::uint64_t parent;
    const LabelText* label;
    std::int64_t priority;
    Clock::time_point time;
    Track track;
    Generation generation;
};

// A task as it has ended, or as it is now. One that has not started has `started == ended`.
struct TaskEvent {
    Submission submission;
    Clock::time_point started;
    Clock::time_point ended;
    Track track;
    TaskStage stage;

    // These are for a task that has run. They are as LabelStats has them.
    bool has_cpu_time = false;
    std::chrono::nanoseconds run_time{};
    std::chrono::nanoseconds cpu_time{};
};

}  // namespace threadpool::detail
