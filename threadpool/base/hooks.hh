// The hooks are macros in the user's own files, so they reach the compiled code as functions.
#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif

#include <cstdint>
#include <string>
#include <string_view>

#include "../event.hh"

namespace threadpool {

// What THREADPOOL_THREAD_REGISTER gets. On Windows it is the thread's id.
#ifdef _WIN32
using NativeThread = unsigned long;
#else
using NativeThread = pthread_t;
#endif

namespace detail {

// Calls L_EXC. It is called inside a catch block.
using LogException = void (*)();

// Each is null if the user has none.
struct PoolHooks {
    LogException log_exception;
    void (*trace)(Event event, std::uint64_t amount) noexcept;
};

// Reports the exception that has just been caught, which nobody can read. It goes to the pool that
// the calling thread is working for, if there is one, and otherwise to `log`, which may be null.
void report_caught_exception(LogException log);

// Each is null if the user has none.
struct ThreadHooks {
    void (*on_named)(NativeThread thread, const char* name);
    void (*on_exit)();
    std::string (*name_prefix)();
};

// For the whole process. Those that are null stay as they were.
bool use_thread_hooks(const ThreadHooks& hooks) noexcept;

// FNV-1a.
constexpr std::uint32_t hash_of(std::string_view text) noexcept {
    std::uint32_t hash = 2166136261U;
    for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
    return hash;
}

}  // namespace detail
}  // namespace threadpool
