#pragma once

#include <cstdint>

#include "program.hh"

namespace programs {

// These end the process if a check fails, and never return if the program hangs.

// Runs the program's threads against its events.
void run_threads(const Program& program);

// Checks that the probes start in the order of their priorities and ages.
void run_probes(const Program& program);

// Runs the program on ManualPools, twice with one seed, and checks that the order is the same.
void run_manually(const Program& program, std::uint64_t seed);

// Checks that a ManualPool and a real one, with one worker, start the program's tasks in one order.
// It is false if that needs a spare, and then a real pool's order is not fixed.
bool compare_with_real_pool(const Program& program);

// Makes a program of its own, and checks one of its costs: the wakeups for each wait, the memory
// and the places that are left after cancels, whether a deadline is met, or each tenant's share.
void check_costs(std::uint64_t seed);

}  // namespace programs
