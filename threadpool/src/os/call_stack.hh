#pragma once

#include <cstddef>

namespace threadpool::detail::os {

// Stores the caller's return addresses, innermost first, and says how many.
std::size_t capture_call_stack(const void** addresses, std::size_t most) noexcept;

}  // namespace threadpool::detail::os
