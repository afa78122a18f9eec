// Two calls: the caller makes the first, and offers the second to the pool.

#include <exception>

#include "../../../likely.h"
#include "../../../thread.hh"
#include "../../detail/errors.hh"
#include "../../detail/fork_join/invoke_both.hh"
#include "../../detail/scope_exit.hh"
#include "../../stop.hh"
#include "../waiting/unread_error.hh"
#include "helpers.hh"

namespace threadpool::detail {
namespace {

struct Call {
    THREADPOOL_DETAIL_ALWAYS_INLINE void operator()() {
        started = true;
        THREADPOOL_DETAIL_TRY {
            function();
            returned = true;
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error = caught_exception();
        }
    }

    const FunctionRef<void()>& function;
    bool started = false;
    bool returned = false;
    std::exception_ptr error{};
};

// The caller can be given only one of the two exceptions.
THREADPOOL_DETAIL_NOINLINE void report_second_error(const Executor& where,
                                                    const std::exception_ptr& error) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    if (handle.is_stopped() && is_cancellation(error)) return;
    UnreadError::report(error, handle, UnreadError::Counted::no, get_thread_name());
}

}  // namespace

void invoke_both(const Executor& where, FunctionRef<void()> first, FunctionRef<void()> second) {
    if (unlikely(scheduler_of(where).is_stopped())) throw_error(Cancelled());
    Call mine{first};
    Call offered{second};
    Scheduler* const pool = scheduler_of(where).live();
    if (likely(pool)) {
        const Visit self(*pool);
        if (likely(self.runner())) {
            Helpers helpers(*pool, *self.runner(), where);
            const DestroyOnExit helpers_on_exit(helpers);
            ErasedTask task;
            task.emplace<std::reference_wrapper<Call>>(Cells{pool}, offered);
            const bool is_watched = helpers.offer(task);
            mine();
            if (is_watched || !helpers.take_back()) helpers.join();
        }
    }
    if (!mine.started) mine();
    if (!offered.started) offered();
    if (!mine.returned && offered.error) report_second_error(where, offered.error);
    if (!mine.returned) throw_failure(mine.error);
    if (!offered.returned) throw_failure(offered.error);
}

}  // namespace threadpool::detail
