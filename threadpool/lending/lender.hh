// What is behind a SharedThreads.
// A borrowing pool's request for a thread waits here, as the record of the worker that is to have
// it. A thread is *lent*, or *searching* for a request, or *parked*. No request is promised to a
// thread before that takes it, so a pool can always withdraw its requests and end. The invariant:
//
//     While a request waits and the budget has room, a thread is searching, or none can be made.
//
// A thread that is being made counts as searching.
//
// While one of its threads waits for the lock, a request is left in the *intake* for that thread to
// collect. A producer that waited too would leave its pools empty, their threads would come back,
// and the queue for the lock would never end.
//
// The pool that holds the fewest threads is served first, and equals in turn. A thread is
// *recalled*, between tasks, for a pool that holds none, or two fewer than its own. The first that
// can go accepts the recall, which hides it from the rest. A pool's only thread first leaves it to
// the pools that have several, since its own pool would soon need a recall in turn.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "../base/intrusive_list.hh"
#include "../pool/idle_workers.hh"
#include "../stats.hh"
#include "../sync/mutex.hh"
#include "../sync/parker.hh"
#include "../sync/parking_lot.hh"

namespace threadpool::detail {

class AdaptiveWait;
class Scheduler;

// A pool's account with its lender.
struct Account : ListLinks<Account> {
    explicit Account(Scheduler& owner) noexcept : pool(owner) {}

    Scheduler& pool;

    // The lender writes the rest, under its lock.
    IntrusiveList<WorkerRecord> requests;
    Relaxed<std::size_t> lent;
    Relaxed<std::size_t> held;  // This many of those count against the budget.
    Clock::time_point waiting_since;
    Atomic<bool> has_withdrawn{false};
};

// Runs a worker of the account's pool in `record`, and gives the thread back, even if it is
// unwound.
void serve_loan(Account& account, WorkerRecord& record, AdaptiveWait& wait);

class Lender : public std::enable_shared_from_this<Lender> {
public:
    Lender(std::size_t max_threads, std::size_t max_free, std::size_t stack_size,
           ThreadSettings settings) noexcept
        : stack_size_(stack_size),
          settings_(std::move(settings)),
          max_threads_(max_threads),
          max_free_(max_free) {}

    // A forked child has none of the threads, so it gets a lender of its own at first use.
    static const std::shared_ptr<Lender>& of(const SharedThreads& shared);

    // For the SharedThreads' destructor.
    static void close(std::shared_ptr<Lender> lender) noexcept;

    // For a pool.

    // A thread will call serve_loan(). Returns false if the borrower has withdrawn, or if there is
    // no thread and none can be made. If it is true of one that has withdrawn, call withdraw()
    // again.
    bool request(Account& account, WorkerRecord& record) noexcept;

    // Refuses its requests from now on. Returns one that was waiting, or null.
    WorkerRecord* withdraw(Account& account) noexcept;

    // Tries again to make a thread, if that failed before.
    void retry() noexcept;

    // For a lent thread.

    // It is searching from now on, so it must soon return from serve_loan().
    void give_back(Account& account) noexcept;

    // These take the calling thread off the budget, and put it back. That never waits, so the
    // budget may be exceeded until a thread is given back.
    void suspend_loan(Account& account) noexcept;
    void resume_loan(Account& account) noexcept;

    // A hint that the account should give a thread back.
    bool recalls(const Account& account) const noexcept {
        return account.held.get() > fair_share_.load(std::memory_order_relaxed);
    }

    // If this is true, the thread is soon given back, or else calls decline_recall().
    bool accept_recall(const Account& account) noexcept {
        std::size_t share = fair_share_.load(std::memory_order_relaxed);
        if (account.held.get() <= share) return false;
        if (is_over_budget_.get()) return true;
        if (account.held.get() == 1 && Clock::now() < only_threads_stay_until_.get()) return false;
        return fair_share_.compare_exchange_strong(share, SIZE_MAX, std::memory_order_relaxed);
    }
    void decline_recall() noexcept;

    // For anyone.

    void set_max_threads(std::size_t count) noexcept;
    void set_max_free(std::size_t count) noexcept;
    Stats stats() noexcept;

    bool has_thread() const noexcept { return threads_.get() != 0; }
    std::size_t max_threads() const noexcept { return max_threads_.get(); }
    std::size_t max_free() const noexcept { return max_free_.get(); }
    std::size_t stack_size() const noexcept { return stack_size_; }

private:
    class Thread;
    class StateGuard;

    struct Loan {
        Account* account = nullptr;  // It is null if the thread is to exit.
        WorkerRecord* record = nullptr;
    };

    Loan await_loan(bool is_new) noexcept;
    bool start_thread(bool is_counted) noexcept;
    void start_searcher() noexcept;
    void on_thread_unwound() noexcept;
    void on_thread_exit(os::ExitedThread& thread) noexcept;

    bool can_lend() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return !waiting_.empty() && held_ < max_threads();
    }
    std::size_t unlent() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return searching_ + parked_.size();
    }

    // A thread that is off the budget may have a stand-in kept for it, even while that is idle.
    bool is_beyond_limits(std::size_t free) const noexcept THREADPOOL_REQUIRES(mutex_) {
        return free > max_free() || held_ + free - std::min(free, lent_ - held_) > max_threads();
    }

    void lock_as_thread() noexcept THREADPOOL_ACQUIRES(mutex_);
    void collect() noexcept THREADPOOL_REQUIRES(mutex_);
    void add_request(Account& account, WorkerRecord& record) noexcept THREADPOOL_REQUIRES(mutex_);
    Loan lend() noexcept THREADPOOL_REQUIRES(mutex_);
    void set_held(Account& account, std::size_t held) noexcept THREADPOOL_REQUIRES(mutex_);
    void join_queue(Account& account) noexcept THREADPOOL_REQUIRES(mutex_);
    void wake(Waiter& thread, Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_);
    void wake_surplus(Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_);
    void begin_exit() noexcept THREADPOOL_REQUIRES(mutex_);
    void count_thread() noexcept THREADPOOL_REQUIRES(mutex_);
    bool add_searcher(Wakeups& wakeups) noexcept THREADPOOL_REQUIRES(mutex_);
    void publish() noexcept THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const std::size_t stack_size_;
    const ThreadSettings settings_;
    std::atomic<const std::shared_ptr<Lender>*> in_child_{nullptr};

    // Written under mutex_.
    Relaxed<std::size_t> max_threads_;
    Relaxed<std::size_t> max_free_;
    Relaxed<std::size_t> threads_;  // It leaves out those that are starting or exiting.
    Relaxed<bool> is_over_budget_;
    Relaxed<Clock::time_point> only_threads_stay_until_;
    std::atomic<std::size_t> fair_share_{SIZE_MAX};  // A pool that holds more gives one back.
    [[maybe_unused]] Padding before_can_lend_{};
    Relaxed<bool> can_lend_;
    [[maybe_unused]] Padding before_intake_{};
    Atomic<WorkerRecord*> intake_{nullptr};  // The newest of the requests that took no lock.
    Atomic<std::size_t> contenders_{0};      // This many of its threads are waiting for the lock.
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;
    [[maybe_unused]] Padding after_mutex_{};  // Its contenders leave the holder's data alone.
    IntrusiveList<Account> waiting_ THREADPOOL_GUARDED_BY(mutex_);  // The oldest is served next.
    IntrusiveList<Waiter> parked_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t lent_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t held_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t pools_with_several_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t searching_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t exiting_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::atomic<std::chrono::nanoseconds::rep> thread_creation_{0};
    Stats stats_ THREADPOOL_GUARDED_BY(mutex_);
    os::ExitedThread last_exited_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
