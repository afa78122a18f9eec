#pragma once

#include "stage.hh"

namespace programs {

// What a task that `throws` throws.
struct Planned {
    Record* record;
};

// Runs the task on the calling thread.
void run_task(Stage& stage, const Task& task);

}  // namespace programs
