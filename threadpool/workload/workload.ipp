// Workloads, which are limits with an account.
//
// A workload reaches its pool as any limit does, so start with limit/limit.hh. Its account adds a
// bound, counts and shedding, and times each task with a clock that stands still in waits
// (account.hh). Siblings that have tasks waiting are ordered by a FairQueue (fair_queue.hh).

#include <cmath>

#include "../base/require.hh"
#include "../limit/limit.hh"
#include "../workload.hh"

#include "account.ipp"
#include "fair_queue.ipp"

namespace threadpool {
namespace detail {
namespace {

void check_weight(double weight) {
    require(std::isfinite(weight) && weight > 0, "weight must be finite, and above 0");
}

void check_max_running(std::size_t count) {
    require(count != 0, "max_running must be at least 1");
}

// It is null if the handle has no pool, or if an Executor that is no workload was assigned to it.
Limit* workload_of(const Executor& handle) noexcept {
    auto* const limit = static_cast<Limit*>(scheduler_of(handle).limiter());
    return limit && limit->is_workload() ? limit : nullptr;
}

Limit* live_workload_of(const Executor& handle) noexcept {
    return scheduler_of(handle).live() ? workload_of(handle) : nullptr;
}

Executor make_workload(const Executor& where, const WorkloadOptions& options) {
    check_weight(options.weight);
    check_max_running(options.max_running);
    require(options.target_wait.count() >= 0,
            "target_wait must not be negative, or above nanoseconds::max()");
    const SchedulerHandle& handle = scheduler_of(where);
    if (!handle.live()) return where;
    Limit& made = Limit::make_workload(*handle.live(), static_cast<Limit*>(handle.limiter()),
                                       where.priority(), options);
    return Executor(SchedulerHandle(handle, made)).with(where.priority());
}

}  // namespace

}  // namespace detail

Workload::Workload(const Executor& where, const WorkloadOptions& options)
    : Executor(detail::make_workload(where, options)) {}

void Workload::set_weight(double weight) const {
    detail::check_weight(weight);
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_weight(weight);
}

void Workload::set_max_running(std::size_t count) const {
    detail::check_max_running(count);
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_permits(count);
}

void Workload::set_max_queued(std::size_t count) const noexcept {
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_max_queued(count);
}

Stats Workload::stats() const noexcept {
    const detail::Limit* const limit = detail::workload_of(*this);
    return limit ? limit->account()->stats() : Stats();
}

}  // namespace threadpool
