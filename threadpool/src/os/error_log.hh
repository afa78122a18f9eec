// The last stop for an exception that nobody can read: L_EXC, or else the standard error stream.
#pragma once

#include <exception>
#include <string>

#include "../../detail/hooks.hh"

namespace threadpool::detail {

// Calls `log` inside a catch block for `error`. A null `log` stands for the L_EXC of thread.cc. If
// there is none, or it throws, this prints one line that names `thread`.
void log_error(const std::exception_ptr& error, LogException log,
               const std::string& thread) noexcept;

}  // namespace threadpool::detail
