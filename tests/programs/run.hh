#pragma once

#include "program.hh"

namespace programs {

// These end the process if a check fails, and never return if the program hangs.

// Runs the program's threads against its events.
void run_threads(const Program& program);

// Checks that the probes start in the order of their priorities and ages.
void run_probes(const Program& program);

}  // namespace programs
