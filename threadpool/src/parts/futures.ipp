// Futures, coroutines and Asio.

#include "../async/traceable.ipp"
#include "../async/tracer.ipp"

#include "../async/asio_calls.ipp"
#include "../async/cancellation.ipp"
#include "../async/continuation.ipp"
#include "../async/dependency.ipp"
#include "../async/future_gather.ipp"
#include "../async/future_state.ipp"
#include "../async/future_step.ipp"
#include "../async/future_wait.ipp"
#include "../async/shared_result.ipp"
#include "../async/step_stop.ipp"
#include "../async/task_run.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

void renew_futures() noexcept {
    renew<Tracer::Locks, RequestLocks>();
}

}  // namespace threadpool::detail
