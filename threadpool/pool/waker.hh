// Gets workers to tasks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <system_error>

#include "../sync/parking_lot.hh"
#include "counters.hh"
#include "task_source.hh"
#include "thread_source.hh"
#include "worker_set.hh"

namespace threadpool::detail {

// Gets workers to tasks, by the protocol of idle_workers.hh. Each change that frees a worker or
// makes room for one is made here, beside the look that it owes. No lock may be held round a call.
class Waker {
public:
    Waker(const Backlog& backlog, WorkerSet& workers, ThreadSource& threads,
          Reporter& reporter) noexcept
        : backlog_(backlog), workers_(workers), threads_(threads), reporter_(reporter) {}

    // Step 1, for a producer that has queued `tasks`. Returns true if it woke or spawned a worker.
    bool on_queued(std::size_t tasks) noexcept {
        if (!workers_.idle().has_available()) return false;
        const std::size_t most_searching = std::max(enough_searchers(), std::min(tasks, cpus_));
        return unlikely(workers_.idle().searching() < most_searching) &&
               wake(std::min(tasks, WorkerSet::fan_out), most_searching);
    }

    // Step 2, for a worker that has looked at the queue.
    void end_search() noexcept {
        workers_.idle().end_search();
        wake(WorkerSet::fan_out, std::max<std::size_t>(cpus_ - 1, 1));
    }

    // Step 3. Returns the deadline for WorkerSet::wait_while_parked().
    Deadline park(WorkerRecord& record, Clock::time_point idle_since) noexcept;

    // Step 4, for a thread that has made a task runnable in any other way.
    void look_again() noexcept { wake(1, 1); }

    // The same for a thread that is about to wait for the pool. It also tries again to make a
    // thread, if that failed before.
    void retry() noexcept;

    void set_max_threads(std::size_t count) noexcept;
    void begin_blocking() noexcept;

    // For a record whose lent thread has gone back, or never came.
    void end_request(WorkerRecord& record) noexcept;

    // For a producer with a PushGuard. Returns false if there is no worker, and none can be made.
    bool ensure_first_worker() noexcept;

    // Finds a thread for a record that the WorkerSet has just spawned, or else cancels the spawn.
    [[nodiscard]] std::error_code start(WorkerRecord& record);
    bool try_start(WorkerRecord& record) noexcept;

    // Call it when a thread has started, failed to start or left. The event is this object.
    void notify_thread_change() const noexcept { notify_event(this); }

private:
    // Past this many searchers, the woken wake the rest. A producer that is making wakeups one by
    // one has about four under way, so a higher number would leave them all to it.
    std::size_t enough_searchers() const noexcept {
        return std::min<std::size_t>(cpus_ / 16, 2) + 1;
    }

    bool wake(std::size_t most, std::size_t most_searching) noexcept;

    const Backlog& backlog_;
    WorkerSet& workers_;
    ThreadSource& threads_;
    Reporter& reporter_;
    const std::size_t cpus_ = threads_.cpus;
};

}  // namespace threadpool::detail
