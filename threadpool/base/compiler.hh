// What GCC, Clang and MSVC spell differently.
#pragma once

#include <cstdint>

#ifdef __GNUC__
#define THREADPOOL_DETAIL_ALWAYS_INLINE __attribute__((always_inline)) inline
#define THREADPOOL_DETAIL_NOINLINE __attribute__((noinline))
#define THREADPOOL_DETAIL_PRAGMA(words) _Pragma(#words)
#else
#define THREADPOOL_DETAIL_ALWAYS_INLINE __forceinline
#define THREADPOOL_DETAIL_NOINLINE __declspec(noinline)
#define THREADPOOL_DETAIL_PRAGMA(words)
#endif

// For a function that runs about once in a pool's life, and so should be small. The compiler takes
// whatever must call it to be rare too, so keep it off the way to a worker's loop.
#ifdef __GNUC__
#define THREADPOOL_DETAIL_COLD __attribute__((cold))
#else
#define THREADPOOL_DETAIL_COLD
#endif

// For a function that is to run before ordinary static initialisers, which may make a pool and
// fork(2). Windows needs none of those. GCC has no priorities on macOS, so there thread.cc must be
// linked first.
#ifdef _WIN32
#define THREADPOOL_DETAIL_AT_START [[maybe_unused]] static
#elif defined(__APPLE__) && !defined(__clang__)
#define THREADPOOL_DETAIL_AT_START [[gnu::constructor]] static
#else
#define THREADPOOL_DETAIL_AT_START [[gnu::constructor(101)]] static
#endif

// Before a loop whose body may be only an instruction or two. At -O2, GCC unrolls none by itself.
// The loop's condition must call no function, or GCC warns.
#define THREADPOOL_DETAIL_UNROLL THREADPOOL_DETAIL_PRAGMA(GCC unroll 4)

// Clang 14 cannot assemble an inline coroutine that has UBSan's check of function types.
#if defined(__clang__) && defined(__GNUC__)
#define THREADPOOL_DETAIL_COROUTINE __attribute__((no_sanitize("function")))
#else
#define THREADPOOL_DETAIL_COROUTINE
#endif

// MSVC's __cplusplus says 1997, unless it is told otherwise.
#if __cplusplus >= 202002L || (defined(_MSVC_LANG) && _MSVC_LANG >= 202002L)
#define THREADPOOL_DETAIL_CXX20
#endif

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define THREADPOOL_DETAIL_EXCEPTIONS
#endif

// In a default argument, the caller's place. All three have these.
#define THREADPOOL_DETAIL_CALLER_FILE __builtin_FILE()
#define THREADPOOL_DETAIL_CALLER_LINE __builtin_LINE()

namespace threadpool::detail {

// For a compiler that has no builtin. It is always compiled, so that it is always tested.
constexpr unsigned highest_bit_by_halving(std::uint64_t bits) noexcept {
    unsigned found = 0;
    for (unsigned step = 32; step != 0; step /= 2) {
        if (bits >> (found + step) != 0) found += step;
    }
    return found;
}

// Counting from 0. `bits` is not 0.
constexpr unsigned highest_bit(std::uint64_t bits) noexcept {
#ifdef __GNUC__
    return 63U - static_cast<unsigned>(__builtin_clzll(bits));
#else
    return highest_bit_by_halving(bits);
#endif
}

constexpr unsigned lowest_bit(std::uint64_t bits) noexcept {
#ifdef __GNUC__
    return static_cast<unsigned>(__builtin_ctzll(bits));
#else
    return highest_bit(bits & (0 - bits));
#endif
}

}  // namespace threadpool::detail

// Clang's thread-safety annotations. scripts/lint has the compiler check them.
#ifdef __clang__
#define THREADPOOL_ANNOTATE(attribute) __attribute__((attribute))
#else
#define THREADPOOL_ANNOTATE(attribute)
#endif

#define THREADPOOL_GUARDED_BY(mutex) THREADPOOL_ANNOTATE(guarded_by(mutex))
#define THREADPOOL_REQUIRES(mutex) THREADPOOL_ANNOTATE(requires_capability(mutex))
#define THREADPOOL_ACQUIRES(...) THREADPOOL_ANNOTATE(acquire_capability(__VA_ARGS__))
#define THREADPOOL_RELEASES(...) THREADPOOL_ANNOTATE(release_capability(__VA_ARGS__))
#define THREADPOOL_UNCHECKED THREADPOOL_ANNOTATE(no_thread_safety_analysis)
