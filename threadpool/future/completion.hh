// What timers and Tasks need to complete, cancel and count a future's work.
#pragma once

#include <memory>

#include "../pool/scheduler.hh"
#include "../waiting/frame.hh"
#include "future_state.hh"

namespace threadpool::detail {

// Each thread has one.
struct ContinuationStack {
    unsigned depth = 0;
    Continuation* deferred = nullptr;
};

// Cancels a future and all that it depends on, in two halves and with no recursion.
//
// The first half marks each state. It runs no user code, so the timers' thread may do it, and after
// it no marked step will start. The second fails the states, those upstream first. A state is
// marked once, so it is on the list of one Cancellation at most.
class Cancellation {
public:
    // The caller has a reference to `root`.
    explicit Cancellation(FutureState& root) noexcept;

    // Call it on exactly one copy.
    void finish() const noexcept;

private:
    FutureState* marked_ = nullptr;  // Each has been retained.
};

// For work that is counted as a task of its pool, and never enters the queue.

// The origin of a task that is far off, for a pool that may be watched by then. It may be null.
inline std::shared_ptr<const Origin> origin_for_later(const SchedulerHandle& where) noexcept {
    auto origin = where.live() ? where.live()->watch_point().capture_origin() : nullptr;
    if (origin) return origin;
    const WatchPoint::CaptureLabel capture_label = WatchPoint::capture_label.get();
    return capture_label ? capture_label() : nullptr;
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

// The caller has a KeepAlive, whose end tells those who wait for the pool. With no memory for a
// runner, the work is left out of the counts.
inline void count_as_completed(Scheduler& pool, Priority priority, const Origin* origin) noexcept {
    const Visit visit(pool);
    if (!visit.runner()) return;
    ErasedTask task = stand_in(pool, priority, origin);
    pool.tasks().enter(1).accept();
    pool.reporter().trace(Event::submitted);
    pool.run_nested(visit.runner()->counts, task);
}

// As Shutdown::discard().
inline void count_as_discarded(Scheduler& pool, Priority priority, const Origin* origin,
                               FunctionRef<void()> destroy,
                               InsidePool::Reason reason = nullptr) noexcept {
    ErasedTask task = stand_in(pool, priority, origin);
    const auto destroy_both = [&] {
        task.destroy();
        destroy();
    };
    pool.shutdown().accept_and_discard(destroy_both, reason);
}

}  // namespace threadpool::detail
