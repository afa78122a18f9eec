// The library's one source file. The machinery is under threadpool/src, and docs/architecture.md is
// its guide.

#if __has_include("config.h")
#include "config.h"
#endif

// The user's trace header may bring <windows.h> in.
#if defined(_WIN32) && !defined(NOMINMAX)
#define NOMINMAX
#endif
#undef min
#undef max

#include "thread.hh"

#if defined(_WIN32)
#include "threadpool/src/os/windows.ipp"
#elif defined(__APPLE__)
#include "threadpool/src/os/macos.ipp"
#include "threadpool/src/os/posix.ipp"
#elif defined(__linux__)
#include "threadpool/src/os/elf.ipp"
#include "threadpool/src/os/linux.ipp"
#include "threadpool/src/os/posix.ipp"
#else
#include "threadpool/src/os/bsd.ipp"
#include "threadpool/src/os/elf.ipp"
#include "threadpool/src/os/posix.ipp"
#endif
#include "threadpool/src/os/names.ipp"
#include "threadpool/src/os/os.ipp"
#include "threadpool/src/os/thread_handle.ipp"

#include "threadpool/src/sync/blocking.ipp"
#include "threadpool/src/sync/deadline.ipp"
#include "threadpool/src/sync/sleep.ipp"

#include "threadpool/src/queue/arena.ipp"
#include "threadpool/src/queue/item_queue.ipp"
#include "threadpool/src/queue/task_block.ipp"

#include "threadpool/src/metrics/stats_registry.ipp"

#include "threadpool/src/sched/scheduler.ipp"
#include "threadpool/src/sched/shutdown.ipp"
#include "threadpool/src/sched/waker.ipp"

#include "threadpool/src/sched/scheduler_handle.ipp"

// That is the core. The tests build it alone, to show that it needs none of the features below.
#ifndef THREADPOOL_DETAIL_CORE_ONLY
#include "threadpool/src/waiting/shared_word.ipp"
#include "threadpool/src/waiting/wait.ipp"

#include "threadpool/src/stop/pending_set.ipp"
#include "threadpool/src/stop/pending_work.ipp"
#include "threadpool/src/stop/services.ipp"
#include "threadpool/src/stop/stop.ipp"
#include "threadpool/src/stop/stop_terms.ipp"

#include "threadpool/src/lending/borrowed_threads.ipp"
#include "threadpool/src/lending/lender.ipp"
#include "threadpool/src/lending/shared_threads.ipp"

#include "threadpool/src/workloads/fair_source.ipp"
#include "threadpool/src/workloads/limit.ipp"
#include "threadpool/src/workloads/lock_free_line.ipp"
#include "threadpool/src/workloads/outermost_limit.ipp"
#include "threadpool/src/workloads/workload.ipp"

#include "threadpool/src/fork_join/fork_scheduler.ipp"
#include "threadpool/src/fork_join/fork_source.ipp"
#include "threadpool/src/fork_join/graph.ipp"
#include "threadpool/src/fork_join/graph_run.ipp"
#include "threadpool/src/fork_join/group_handle.ipp"
#include "threadpool/src/fork_join/invoke.ipp"
#include "threadpool/src/fork_join/pipeline.ipp"
#include "threadpool/src/fork_join/shared_jobs.ipp"
#include "threadpool/src/fork_join/shared_loop.ipp"
#include "threadpool/src/fork_join/thread_serial.ipp"

#include "threadpool/src/async/traceable.ipp"
#include "threadpool/src/async/tracer.ipp"

#include "threadpool/src/async/asio_calls.ipp"
#include "threadpool/src/async/cancellation.ipp"
#include "threadpool/src/async/continuation.ipp"
#include "threadpool/src/async/dependency.ipp"
#include "threadpool/src/async/future_gather.ipp"
#include "threadpool/src/async/future_state.ipp"
#include "threadpool/src/async/future_step.ipp"
#include "threadpool/src/async/future_wait.ipp"
#include "threadpool/src/async/shared_result.ipp"
#include "threadpool/src/async/step_stop.ipp"
#include "threadpool/src/async/task_run.ipp"
#include "threadpool/src/async/unread_error.ipp"

#include "threadpool/src/async/offload_threads.ipp"
#include "threadpool/src/async/pool_alarm.ipp"
#include "threadpool/src/async/sleep.ipp"
#include "threadpool/src/async/timed_stop.ipp"
#include "threadpool/src/async/timeout.ipp"
#include "threadpool/src/async/timer.ipp"
#include "threadpool/src/async/timer_queue.ipp"

#include "threadpool/src/inspect/inspector_handle.ipp"
#include "threadpool/src/inspect/sleepers.ipp"
#include "threadpool/src/inspect/wait_map.ipp"
#include "threadpool/src/inspect/watch.ipp"

#include "threadpool/src/testing/manual_driver.ipp"
#include "threadpool/src/testing/manual_handle.ipp"
#include "threadpool/src/testing/manual_threads.ipp"
#endif

namespace threadpool::detail {

#ifdef THREADPOOL_DETAIL_CORE_ONLY
const Features features{};
#else
const Features features{ForkScheduler::make, BorrowedThreads::make, Watch::capture_label};
#endif

#ifndef _WIN32
namespace {

// The parent's other threads may have been inside these.
template <typename... Shared>
void renew() {
    (::new (&per_process<Shared>()) Shared(), ...);
}

void lock_process_state() {
    names_mutex().lock();
    StatsRegistry::instance().mutex().lock();
}

void unlock_process_state() {
    StatsRegistry::instance().mutex().unlock();
    names_mutex().unlock();
}

// A forked child gets the process-wide state whole and unlocked, and learns that its pools are not
// its own. This runs before ordinary static initialisers, which may make a pool and fork.
[[gnu::constructor(101)]] void watch_for_forks() {
    pthread_atfork(lock_process_state, unlock_process_state, [] {
        os::forks.fetch_add(1, std::memory_order_relaxed);
        unlock_process_state();
        renew<ParkingLot, UnclearedPools>();
#ifndef THREADPOOL_DETAIL_CORE_ONLY
        renew<WaitGraph, Tracer::Locks, RequestLocks, RetiredServices, Sleepers>();
#endif
    });
}

}  // namespace
#endif

}  // namespace threadpool::detail
