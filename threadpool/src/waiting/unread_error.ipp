#include "unread_error.hh"

#include <new>
#include <utility>

#include "../../../thread.hh"
#include "../os/error_log.hh"
#include "../sched/subqueue.hh"

namespace threadpool::detail {

std::shared_ptr<UnreadError> UnreadError::make(const std::exception_ptr& error, Scheduler* pool,
                                               Subqueue* subqueue, Counted counted) noexcept {
    SchedulerHandle where(pool ? pool->shared_from_this() : nullptr);
    if (subqueue) {
        subqueue->retain();
        where = SchedulerHandle(where, *subqueue);
    }
    THREADPOOL_DETAIL_TRY {
        return std::make_shared<UnreadError>(error, where, counted);
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        report(error, where, counted, get_thread_name());
        return nullptr;
    }
}

UnreadError::UnreadError(std::exception_ptr error, const SchedulerHandle& where, Counted counted)
    // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it only points to an exception.
    : error_(std::move(error)), where_(where), thread_(get_thread_name()), counted_(counted) {}

// A forked child leaves the errors that it has inherited to its parent.
UnreadError::~UnreadError() {
    if (is_read_.load(std::memory_order_relaxed) || process_.is_forked_child()) return;
    report(error_, where_, counted_, thread_);
}

void UnreadError::report(const std::exception_ptr& error, const SchedulerHandle& where,
                         Counted counted, const std::string& thread) noexcept {
    Scheduler* const pool = where.live();
    if (!pool) return log_error(error, nullptr, thread);
    if (counted == Counted::no) {
        pool->reporter().count(Event::failed);
        if (where.subqueue()) where.subqueue()->count_failure();
    }
    pool->report_unhandled(error, thread);
}

}  // namespace threadpool::detail
