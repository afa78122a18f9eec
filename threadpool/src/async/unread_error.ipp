// A Task's exception that nobody reads.

#include <exception>
#include <memory>
#include <new>
#include <utility>

#include "../../detail/no_destructor.hh"
#include "../../timers.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

namespace {

// A cancel was asked for, so it is no failure. A timeout is one.
void report_failure([[maybe_unused]] Scheduler& pool,
                    [[maybe_unused]] const std::exception_ptr& error) noexcept {
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    try {
        std::rethrow_exception(error);
    } catch (const TimedOut&) {
        pool.on_task_failed(error);
    } catch (const Cancelled&) {
        return;
    } catch (...) {
        pool.on_task_failed(error);
    }
#endif
}

}  // namespace

// With no memory to remember the pool, it reports the exception now.
void FutureState::report_if_unread(Scheduler& pool) noexcept {
    THREADPOOL_DETAIL_TRY {
        report_to_ = std::make_unique<std::shared_ptr<Scheduler>>(pool.shared_from_this());
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        report_failure(pool, error);
    }
}

void FutureState::report_error() noexcept {
    std::shared_ptr<Scheduler> pool = std::move(*std::exchange(report_to_, nullptr));
    if (pool->is_forked_child()) return keep_for_ever(std::move(pool));
    if (error) report_failure(*pool, error);
}

}  // namespace threadpool::detail
