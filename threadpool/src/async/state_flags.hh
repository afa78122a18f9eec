// The bits of a FutureState's two words.
#pragma once

#include <cstdint>

#include "../../detail/async/continuation.hh"

namespace threadpool::detail::state_flags {

// These lie beside the continuation's address.
inline constexpr std::uintptr_t ready = 1;
inline constexpr std::uintptr_t failed = 2;
inline constexpr std::uintptr_t has_sleeper = 4;
inline constexpr std::uintptr_t all = alignof(Continuation) - 1;

// This stands in place of that address once the consumer has gone.
inline constexpr std::uintptr_t abandoned = alignof(Continuation);

// These lie beside the count of references.
inline constexpr std::uintptr_t claimed = 1;
inline constexpr std::uintptr_t cancelled = 2;
inline constexpr std::uintptr_t one_reference = 4;

}  // namespace threadpool::detail::state_flags
