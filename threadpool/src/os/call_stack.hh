#pragma once

#include <cstddef>

namespace threadpool::detail::os {

// Stores the return addresses that lead to the caller, innermost first, and says how many. Each
// frame costs about 200 ns, so it and its callers are inlined.
inline std::size_t capture_call_stack(const void** addresses, std::size_t most) noexcept;

}  // namespace threadpool::detail::os
