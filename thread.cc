// The library's one source file. The machinery is under threadpool/src, and docs/architecture.md is
// its guide. On ELF systems, CMake compiles each of these parts by itself for a static library.

#if __has_include("config.h")
#include "config.h"
#endif

// The user's trace header may bring <windows.h> in.
#if defined(_WIN32) && !defined(NOMINMAX)
#define NOMINMAX
#endif
#undef min
#undef max

#include "threadpool/src/parts/core.ipp"
#include "threadpool/src/parts/queues.ipp"
#include "threadpool/src/parts/threads.ipp"

// That is all that threadpool.hh needs. The tests and `scripts/bundle --core` build it alone.
#ifndef THREADPOOL_DETAIL_CORE_ONLY
#include "threadpool/src/parts/waiting.ipp"

#include "threadpool/src/parts/stop.ipp"

#include "threadpool/src/parts/fork_join.ipp"
#include "threadpool/src/parts/futures.ipp"
#include "threadpool/src/parts/graphs.ipp"
#include "threadpool/src/parts/inspector.ipp"
#include "threadpool/src/parts/labels.ipp"
#include "threadpool/src/parts/lending.ipp"
#include "threadpool/src/parts/testing.ipp"
#include "threadpool/src/parts/timers.ipp"
#include "threadpool/src/parts/workloads.ipp"
#endif
