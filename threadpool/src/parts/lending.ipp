// SharedThreads.

#include "../lending/borrowed_threads.ipp"
#include "../lending/lender.ipp"
#include "../lending/shared_threads.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

std::unique_ptr<ThreadSource> borrow_threads(Scheduler& pool, const Options& options) {
    return BorrowedThreads::make(pool, options);
}

}  // namespace threadpool::detail
