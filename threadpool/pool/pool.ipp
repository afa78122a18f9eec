// A pool of plain tasks, which is all that threadpool.hh needs.
//
// scheduler.hh owns the parts of one pool. A task comes in through submission.hh, and is run by
// worker.hh. idle_workers.hh has the protocol that wakes a worker for it, worker_set.hh decides how
// many workers there are, and shutdown.ipp has the steps by which a pool stops.

#include "../base/compiler.hh"
#include "../sync/parking_lot.hh"
#include "shutdown.hh"

#include "counters.ipp"
#include "scheduler.ipp"
#include "shutdown.ipp"
#include "submission.ipp"
#include "waker.ipp"
#include "worker.ipp"
#include "yield.ipp"

// It comes last, since it inlines the fast case of a submission.
#include "scheduler_handle.ipp"

namespace threadpool::detail {

#ifdef THREADPOOL_DETAIL_CORE_ONLY
Scheduler::MakeSource Scheduler::make_first_source = nullptr;
#else
Scheduler::MakeSource Scheduler::make_first_source = make_fork_scheduler;
#endif

namespace {

void lock_process_state() {
    names_mutex().lock();
    StatsRegistry::instance().mutex().lock();
}

void unlock_process_state() {
    StatsRegistry::instance().mutex().unlock();
    names_mutex().unlock();
}

void enter_forked_child() {
    os::forks.fetch_add(1, std::memory_order_relaxed);
    unlock_process_state();
}

}  // namespace

// A forked child gets the process-wide state whole and unlocked, and learns that its pools are not
// its own.
THREADPOOL_DETAIL_AT_START void prepare_pools_for_fork() {
    os::at_fork(lock_process_state, unlock_process_state, enter_forked_child);
    renew_after_fork<ParkingLot, UnclearedPools>();
}

}  // namespace threadpool::detail
