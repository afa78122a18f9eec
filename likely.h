/* Branch hints, for C and C++. They bring their own parentheses: `if likely(x) {` compiles. */
#ifndef THREADPOOL_LIKELY_H
#define THREADPOOL_LIKELY_H

#ifdef __GNUC__
#define THREADPOOL_DETAIL_EXPECT(x, value) (__builtin_expect(!!(x), value))
#else
#define THREADPOOL_DETAIL_EXPECT(x, value) (!!(x))
#endif

#ifndef likely
#define likely(x) THREADPOOL_DETAIL_EXPECT((x), 1)
#endif

#ifndef unlikely
#define unlikely(x) THREADPOOL_DETAIL_EXPECT((x), 0)
#endif

#endif
