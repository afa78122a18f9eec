// What posix.ipp needs from the file for each system.
#pragma once

#include <csignal>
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

// The rest is what they may ask of it.

// Whether a thread that we started has yet to exit.
bool has_threads() noexcept;

// Blocks the calling thread's signals while it lasts. A thread that is made meanwhile starts so.
class SignalsBlocked {
public:
    SignalsBlocked() noexcept;
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked();

private:
    sigset_t before_{};
};

}  // namespace threadpool::detail::os
