/* Branch hints, for C and C++. They bring their own parentheses: `if likely(x) {` compiles. */
#ifndef THREADPOOL_LIKELY_H
#define THREADPOOL_LIKELY_H

#ifndef likely
#define likely(x) (__builtin_expect(!!(x), 1))
#endif

#ifndef unlikely
#define unlikely(x) (__builtin_expect(!!(x), 0))
#endif

#endif
