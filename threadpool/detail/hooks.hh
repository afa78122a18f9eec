// The hooks are macros in the user's own files, so they reach the compiled code as functions.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <string>

#include "../event.hh"

namespace threadpool::detail {

struct PoolHooks {
    void (*log_exception)() noexcept;                           // Called inside the catch block.
    void (*trace)(Event event, std::uint64_t amount) noexcept;  // Null if the user has none.
};

struct ThreadHooks {
    void (*on_named)(pthread_t thread, const char* name);
    void (*on_exit)();
    std::string (*name_prefix)();
};

// `hooks` must have static storage.
bool use_thread_hooks(const ThreadHooks& hooks) noexcept;

}  // namespace threadpool::detail
