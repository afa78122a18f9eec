// The Asio executor's calls into a pool.

#include "../pool/scheduler.hh"
#include "../waiting/turn.hh"
#include "asio_parts.hh"

namespace threadpool::detail {

bool offer_handler(const Executor& where, QueuedTask& handler) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    if (!handle.live()) return handle.reject(1);
    const Invitation invitation(*handle.live());
    return handle.offer(where.priority(), handler, IfFull::overfill);
}

bool is_running_on(const Executor& where) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    return handle.live() && handle.worker_index() &&
           (!handle.limiter() || Turn::covers(*handle.limiter()));
}

Hold track_work(const Executor& where) {
    return Hold::try_take(scheduler_of(where).live(), Hold::Kind::tracked, true);
}

}  // namespace threadpool::detail
