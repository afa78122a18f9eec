// The library's one source file: whatever talks to the system or exists once per process.

#if __has_include("config.h")
#include "config.h"
#endif

#include "thread.hh"

#include "threadpool/detail/available_cpus.ipp"
#include "threadpool/detail/ledger.ipp"
#include "threadpool/detail/os_thread.ipp"
#include "threadpool/detail/thread_names.ipp"

namespace threadpool::detail {
namespace {

void lock_process_state() {
    names_mutex().lock();
    Ledger::instance().mutex().lock();
}

void unlock_process_state() {
    Ledger::instance().mutex().unlock();
    names_mutex().unlock();
}

// A forked child gets the process-wide state whole and unlocked, and learns that its pools are not
// its own. This runs before ordinary static initialisers, which may make a pool and fork.
[[gnu::constructor(101)]] void watch_for_forks() {
    pthread_atfork(lock_process_state, unlock_process_state, [] {
        os::forks.fetch_add(1, std::memory_order_relaxed);
        unlock_process_state();
    });
}

}  // namespace
}  // namespace threadpool::detail
