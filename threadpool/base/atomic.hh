// The atomic that the scheduler synchronises with. The model checker replaces it.
//
// A plain std::atomic elsewhere in the library holds a statistic, a hint or a reference count.
#pragma once

#ifdef THREADPOOL_DETAIL_PRIMITIVES
#include THREADPOOL_DETAIL_PRIMITIVES
#else

#include <atomic>

namespace threadpool::detail {

template <typename T>
using Atomic = std::atomic<T>;

}  // namespace threadpool::detail

#endif
