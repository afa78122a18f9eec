/// @file
/// The hooks and their defaults. Define any of them before including the library, or in
/// the header that THREADPOOL_TRACE_HEADER names. No hook runs under a lock of the library's.
#pragma once

#include "threadpool/event.hh"

#define THREADPOOL_DETAIL_THREAD_HOOKS                                      \
    {                                                                       \
        THREADPOOL_DETAIL_REGISTER_HOOK, THREADPOOL_DETAIL_UNREGISTER_HOOK, \
            THREADPOOL_DETAIL_PREFIX_HOOK                                   \
    }

#ifdef THREADPOOL_TRACE_HEADER
#include THREADPOOL_TRACE_HEADER
#endif

#ifndef L_EXC
/// Called inside a catch block, for each exception that nobody can read.
#define L_EXC(...) ((void)0)
#define THREADPOOL_DETAIL_LOG_HOOK nullptr
#else
#define THREADPOOL_DETAIL_LOG_HOOK (+[] { L_EXC("ERROR: Unhandled exception"); })
#endif

#ifndef THREADPOOL_THREAD_REGISTER
/// Called on a thread, each time it is named. `name` stays valid until the process ends.
#define THREADPOOL_THREAD_REGISTER(pthread, name) ((void)0)
#define THREADPOOL_DETAIL_REGISTER_HOOK nullptr
#else
#define THREADPOOL_DETAIL_REGISTER_HOOK                        \
    []([[maybe_unused]] threadpool::NativeThread named_thread, \
       [[maybe_unused]] const char* thread_name) {             \
        THREADPOOL_THREAD_REGISTER(named_thread, thread_name); \
    }
#endif

#ifndef THREADPOOL_THREAD_UNREGISTER
/// Called on a thread, as it exits, before `join` returns.
#define THREADPOOL_THREAD_UNREGISTER() ((void)0)
#define THREADPOOL_DETAIL_UNREGISTER_HOOK nullptr
#else
#define THREADPOOL_DETAIL_UNREGISTER_HOOK [] { THREADPOOL_THREAD_UNREGISTER(); }
#endif

#ifndef THREADPOOL_THREAD_NAME_PREFIX
/// Goes before the name that the operating system shows.
#define THREADPOOL_THREAD_NAME_PREFIX ""
#define THREADPOOL_DETAIL_PREFIX_HOOK nullptr
#else
#define THREADPOOL_DETAIL_PREFIX_HOOK [] { return std::string(THREADPOOL_THREAD_NAME_PREFIX); }
#endif

#ifndef THREADPOOL_TRACE_EVENT
/// Called on every count, with a threadpool::Event and a std::uint64_t. It must not throw.
#define THREADPOOL_TRACE_EVENT(event, amount) ((void)0)
#define THREADPOOL_DETAIL_TRACE_HOOK nullptr
#else
#define THREADPOOL_DETAIL_TRACE_HOOK                                                               \
    []([[maybe_unused]] threadpool::Event event, [[maybe_unused]] std::uint64_t amount) noexcept { \
        THREADPOOL_TRACE_EVENT(event, amount);                                                     \
    }
#endif

// THREADPOOL_TASK_CONTEXT has no default. It names a type that is default-constructed on the
// submitting thread; the worker holds the result of its `enter()` until it has destroyed the task.

// A number that differs between files whose pools have different hooks. As a template's argument,
// it keeps the linker from taking one file's instantiation for another's.
#define THREADPOOL_DETAIL_QUOTE(...) #__VA_ARGS__
#define THREADPOOL_DETAIL_EXPAND_AND_QUOTE(...) THREADPOOL_DETAIL_QUOTE(__VA_ARGS__)
#define THREADPOOL_DETAIL_HOOKS_ID                                  \
    threadpool::detail::hash_of(THREADPOOL_DETAIL_EXPAND_AND_QUOTE( \
        THREADPOOL_DETAIL_LOG_HOOK, THREADPOOL_TRACE_EVENT(event, amount)))
