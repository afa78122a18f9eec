// Finds moodycamel's header. Only thread.cc includes that header, so an installed library needs
// none.
//
// A project's own copy must win over the system's, since one program may hold only one version. So
// the places that systems use come last.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): they are names to include
#if defined(THREADPOOL_DETAIL_MOODYCAMEL) || defined(THREADPOOL_DETAIL_INSTALLED)
#elif __has_include("concurrentqueue.h")
#define THREADPOOL_DETAIL_MOODYCAMEL "concurrentqueue.h"
#elif __has_include(<moodycamel/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <moodycamel/concurrentqueue.h>
#elif __has_include("../base/../../concurrentqueue/concurrentqueue.h")  // Beside threadpool.hh.
#define THREADPOOL_DETAIL_MOODYCAMEL <concurrentqueue/concurrentqueue.h>
#elif __has_include(<concurrentqueue/moodycamel/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <concurrentqueue/moodycamel/concurrentqueue.h>
#elif __has_include(<concurrentqueue/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <concurrentqueue/concurrentqueue.h>
#else
#error threadpool needs moodycamel ConcurrentQueue. Install libconcurrentqueue-dev (Debian), \
or copy concurrentqueue.h from github.com/cameron314/concurrentqueue next to threadpool.hh.
#endif
// NOLINTEND(bugprone-macro-parentheses)
