// The CPU's hints, and the stack pointer, as each compiler offers them.
#pragma once

#include <cstddef>
#include <cstdint>

#ifndef __GNUC__
#include <intrin.h>
#endif

#include "../base/compiler.hh"

namespace threadpool::detail::os {

// Whether every atomic read-modify-write is a full fence too.
#if defined(__x86_64__) || defined(__i386__) || defined(_M_X64) || defined(_M_IX86)
inline constexpr bool updates_are_fences = true;
#else
inline constexpr bool updates_are_fences = false;
#endif

inline void cpu_relax() noexcept {
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
    __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on most ARM cores.
#elif defined(_M_X64) || defined(_M_IX86)
    _mm_pause();
#elif defined(_M_ARM64)
    __isb(_ARM64_BARRIER_SY);
#endif
}

// Starts to fetch the object's cache lines, all at once. Locked instructions would wait for each.
template <typename T>
void prefetch([[maybe_unused]] const T& object) noexcept {
#ifdef __GNUC__
    for (std::size_t offset = 0; offset < sizeof(T); offset += 64) {
        __builtin_prefetch(reinterpret_cast<const char*>(&object) + offset);
    }
#endif
}

// Somewhere in the calling function's frame. Not a local's address, which AddressSanitizer may put
// on the heap.
THREADPOOL_DETAIL_ALWAYS_INLINE std::uintptr_t stack_address() noexcept {
#ifdef __GNUC__
    return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
#else
    return reinterpret_cast<std::uintptr_t>(_AddressOfReturnAddress());
#endif
}

}  // namespace threadpool::detail::os
