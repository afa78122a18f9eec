#pragma once

#include <memory>

#include "../sched/features.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

// The origin of a task that is far off, for a pool that may be watched by then. It may be null.
inline std::shared_ptr<const Origin> origin_for_later(const SchedulerHandle& where) noexcept {
    auto origin = where.live() ? where.live()->watch_point().capture_origin() : nullptr;
    return origin || !features.capture_label ? origin : features.capture_label();
}

}  // namespace threadpool::detail
