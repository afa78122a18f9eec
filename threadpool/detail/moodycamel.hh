// Finds moodycamel's header, wherever the packager put it. Only thread.cc includes that header.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): they are names to include
#if __has_include(<concurrentqueue/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <concurrentqueue/concurrentqueue.h>
#elif __has_include(<concurrentqueue/moodycamel/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <concurrentqueue/moodycamel/concurrentqueue.h>
#elif __has_include(<moodycamel/concurrentqueue.h>)
#define THREADPOOL_DETAIL_MOODYCAMEL <moodycamel/concurrentqueue.h>
#elif __has_include("concurrentqueue.h")
#define THREADPOOL_DETAIL_MOODYCAMEL "concurrentqueue.h"
#else
#error threadpool needs moodycamel ConcurrentQueue. Install libconcurrentqueue-dev (Debian), \
or copy concurrentqueue.h from github.com/cameron314/concurrentqueue next to threadpool.hh.
#endif
// NOLINTEND(bugprone-macro-parentheses)
