// A pool of plain tasks.

#include "../base/compiler.hh"
#include "../sync/parking_lot.hh"
#include "features.hh"
#include "shutdown.hh"

#include "counters.ipp"
#include "scheduler.ipp"
#include "scheduler_handle.ipp"
#include "shutdown.ipp"
#include "waker.ipp"

namespace threadpool::detail {

// Which features the program has, and what a fork(2) does to them. It comes last in the core.

// A weak reference takes no part out of a static library, and is null unless another has.
#ifdef THREADPOOL_DETAIL_IN_PARTS
THREADPOOL_DETAIL_WEAK decltype(make_first_source) make_first_source;
THREADPOOL_DETAIL_WEAK decltype(borrow_threads) borrow_threads;
THREADPOOL_DETAIL_WEAK decltype(capture_label) capture_label;
THREADPOOL_DETAIL_WEAK decltype(renew_waiting) renew_waiting, renew_stop, renew_futures,
    renew_labels;
#endif

#ifdef THREADPOOL_DETAIL_CORE_ONLY
const Features features{};
#else
const Features features{make_first_source,
                        borrow_threads,
                        capture_label,
                        {renew_waiting, renew_stop, renew_futures, renew_labels}};
#endif

#ifndef _WIN32
namespace {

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
THREADPOOL_DETAIL_EARLY_CONSTRUCTOR void watch_for_forks() {
    pthread_atfork(lock_process_state, unlock_process_state, [] {
        os::forks.fetch_add(1, std::memory_order_relaxed);
        unlock_process_state();
        renew<ParkingLot, UnclearedPools>();
        for (const auto renew_part : features.renewals) {
            if (renew_part) renew_part();
        }
    });
}

}  // namespace
#endif

}  // namespace threadpool::detail
