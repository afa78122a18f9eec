// Clang's thread-safety annotations. scripts/lint has the compiler check them.
#pragma once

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
