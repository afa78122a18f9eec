#pragma once

#include "stage.hh"

namespace programs {

// What a task that `throws` throws.
struct Planned {
    Record* record;
    bool may_lack_memory;  // Each future that it passes through may then report it at once.
};

// Runs the task on the calling thread.
void run_task(Stage& stage, const Task& task);

}  // namespace programs
