// The library's one source file. It lists the folders under threadpool/, and docs/architecture.md
// is their guide. On ELF systems, CMake compiles each feature by itself for a static library.

#if __has_include("config.h")
#include "config.h"
#endif

// The user's trace header may bring <windows.h> in.
#if defined(_WIN32) && !defined(NOMINMAX)
#define NOMINMAX
#endif
#undef min
#undef max

#include "threadpool/os/os.ipp"
#include "threadpool/pool/pool.ipp"
#include "threadpool/queue/queue.ipp"
#include "threadpool/sync/sync.ipp"

// That is all that threadpool.hh needs. The tests and `scripts/bundle --core` build it alone.
#ifndef THREADPOOL_DETAIL_CORE_ONLY
#include "threadpool/asio/asio.ipp"
#include "threadpool/coroutine/coroutine.ipp"
#include "threadpool/future/future.ipp"
#include "threadpool/graph/graph.ipp"
#include "threadpool/group/group.ipp"
#include "threadpool/inspect/inspect.ipp"
#include "threadpool/lending/lending.ipp"
#include "threadpool/limit/limit.ipp"
#include "threadpool/loops/loops.ipp"
#include "threadpool/stop/stop.ipp"
#include "threadpool/testing/testing.ipp"
#include "threadpool/timers/timers.ipp"
#include "threadpool/waiting/waiting.ipp"
#include "threadpool/workload/workload.ipp"
#endif
