// For work that is counted as a task of its pool, and never enters the queue.
#pragma once

#include <memory>

#include "../sched/features.hh"
#include "../sched/scheduler.hh"
#include "../waiting/visit.hh"

namespace threadpool::detail {

// The origin of a task that is far off, for a pool that may be watched by then. It may be null.
inline std::shared_ptr<const Origin> origin_for_later(const SchedulerHandle& where) noexcept {
    auto origin = where.live() ? where.live()->watch_point().capture_origin() : nullptr;
    return origin || !features.capture_label ? origin : features.capture_label();
}

// An empty task, which any inspector of the pool sees in the work's place.
inline ErasedTask stand_in(Scheduler& pool, Priority priority, const Origin* origin) noexcept {
    struct Empty {
        void operator()() const noexcept {}
    };
    ErasedTask task;
    task.emplace<Empty>(Cells{});
    pool.watch_point().wrap(priority, task, origin);
    return task;
}

// The caller has a Hold. With no memory for a runner, the work is left out of the counts.
inline void count_as_completed(Scheduler& pool, Priority priority, const Origin* origin) noexcept {
    const Visit visit(pool);
    if (!visit.runner()) return;
    ErasedTask task = stand_in(pool, priority, origin);
    pool.tasks().enter(1).accept();
    pool.reporter().trace(Event::submitted);
    pool.run_nested(visit.runner()->counts, task);
    after_helping(pool, *visit.runner());
}

// As Shutdown::discard().
inline void count_as_discarded(Scheduler& pool, Priority priority, const Origin* origin,
                               FunctionRef<void()> destroy,
                               InsidePool::Reason reason = nullptr) noexcept {
    ErasedTask task = stand_in(pool, priority, origin);
    pool.shutdown().accept_and_discard([&] { task.destroy(), destroy(); }, reason);
}

}  // namespace threadpool::detail
