// What posix.ipp needs from the file for each system.
#pragma once

#include <cstddef>
#include <memory>

#include "os.hh"

namespace threadpool::detail::os {

// A thread's CPUs and priorities. See ThreadSettings.
class Scheduling;
std::shared_ptr<const Scheduling> choose_scheduling(const Options& options);
void apply_scheduling(const Scheduling* scheduling, std::size_t index) noexcept;

// The most that the program's thread_locals take from a thread's stack.
std::size_t thread_local_bytes() noexcept;

// Without the function.
CodePlace locate_in_module(const void* address);

// And what they may ask of it: whether a thread that we started has yet to exit.
bool has_threads() noexcept;

}  // namespace threadpool::detail::os
