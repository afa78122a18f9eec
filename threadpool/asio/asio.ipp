// The Asio executor's calls into a pool.

#include "../pool/scheduler.hh"
#include "../waiting/permits.hh"
#include "asio_parts.hh"

namespace threadpool::detail {

bool offer_handler(const Executor& where, QueuedTask& handler) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    if (!handle.live()) return handle.reject(1);
    const InsidePool invited(*handle.live(), InsidePool::Kind::invited);
    return handle.offer(where.priority(), handler, IfFull::overfill);
}

bool is_running_on(const Executor& where) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    return handle.live() && handle.worker_index() &&
           (!handle.limiter() || Permits::covers(*handle.limiter()));
}

KeepAlive track_work(const Executor& where) {
    return KeepAlive::try_take(scheduler_of(where).live(), KeepAlive::Kind::tracked, true);
}

}  // namespace threadpool::detail
