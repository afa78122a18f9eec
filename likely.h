/** @file
 * Branch hints, for C and C++, bring their own parentheses: `if likely(x) {` compiles. */
#ifndef THREADPOOL_LIKELY_H
#define THREADPOOL_LIKELY_H

#ifdef __GNUC__
#define THREADPOOL_DETAIL_EXPECT(x, value) (__builtin_expect(!!(x), value))
#else
#define THREADPOOL_DETAIL_EXPECT(x, value) (!!(x))
#endif

#ifndef likely
/** Gives `x` as a truth value, and tells the compiler that it is usually true. */
#define likely(x) THREADPOOL_DETAIL_EXPECT((x), 1)
#endif

#ifndef unlikely
/** Gives `x` as a truth value, and tells the compiler that it is usually false. */
#define unlikely(x) THREADPOOL_DETAIL_EXPECT((x), 0)
#endif

#endif
