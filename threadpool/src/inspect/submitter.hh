#pragma once

#include <chrono>

#include "../sync/primitives.hh"
#include "label_text.hh"

namespace threadpool::detail {

struct TaskRecord;

// What the calling thread's submissions inherit.
struct Submitter {
    static Submitter& current() noexcept { return per_thread<Submitter>(); }

    const TaskRecord* task = nullptr;  // The innermost that it is running.
    LabelStack labels;                 // Those made inside that task.
};

// The calling thread's time that has gone to watched tasks which have ended, or to sleeps. A task's
// own time is what passes beyond that, so none is counted twice.
struct SpentTime {
    static SpentTime& current() noexcept { return per_thread<SpentTime>(); }

    std::chrono::nanoseconds wall{};
    std::chrono::nanoseconds cpu{};
};

}  // namespace threadpool::detail
