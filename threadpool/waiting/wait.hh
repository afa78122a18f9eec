// Who is waiting for whom, as far as limits need to know.
//
// A limit is a lock, and work that its own task is waiting for runs under that task's permits. So a
// task that waits *opens* its wait, which offers its permits, and a waiter that cannot get a permit
// searches for some to borrow. It goes from its own frame to those that are waiting for it:
//
//  - the frame outside it on the same stack;
//  - the scope of the frame's work, which has that work on its stack;
//  - each open Wait for the frame's work.
//
// The first two cost a waiter nothing, and are all that most forks need. Permits have one borrower
// at a time, and their owner goes on only when it has them back.
//
// A search that fails flags what it passed through. Only a change to something that is flagged can
// help that waiter, so any other change wakes nobody.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "../base/utility.hh"
#include "../os/os.hh"
#include "../sync/parking_lot.hh"
#include "frame.hh"
#include "permits.hh"
#include "task_clock.hh"

namespace threadpool::detail {

// A request that a limit could not meet. It is listed there for as long as its waiter sleeps.
struct Refusal : ListLinks<Refusal> {
    Wait& wait;
    const SchedulerHandle where;  // It keeps the limit and its pool alive.
    const Awaited* const work;    // It is only compared.
    const Limiter::Request request;
    Refusal* const next_of_wait;
    bool is_woken = false;  // The limit's lock guards it.
};

// One thread's wait for some work. Until it is opened or refused, no other thread knows of it.
class Wait : public ListLinks<Wait> {
public:
    // Takes the place of the wait's refusals with those that are made while it lasts. The old ones
    // go last, or they would wake other waiters for a permit that this one is about to take.
    class Attempt {
    public:
        explicit Attempt(Wait& wait) noexcept : old_(std::exchange(wait.refusals_, nullptr)) {}
        Attempt(const Attempt&) = delete;
        Attempt& operator=(const Attempt&) = delete;
        ~Attempt() {
            if (old_) forget(old_);
        }

    private:
        Refusal* const old_;
    };

    // The thread sleeps on `key`. `forks` is null for a future, whose steps know their own waits.
    // `is_implied` says that the forks' scope already leads to the calling thread's frame.
    Wait(ParkingLot::Key key, const Awaited* forks, bool is_implied) noexcept
        : key_(key), forks_(forks), is_implied_(is_implied) {}
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() {
        forget_refusals();
        if (opened_) close();
    }

    // Call it before sleeping, and before running a task that the thread's permits do not cover.
    void open() noexcept {
        if (!opened_ && (Permits::current() || !is_implied_)) open_if_needed();
    }

    // The same, even if it is implied. Call it before borrowing, or no change could find the wait.
    void open_to_borrow() noexcept {
        if (!opened_) open_if_needed();
    }
    bool is_open() const noexcept { return opened_.has_value(); }

    // The permits that the thread had when it opened this wait, or null.
    const Permits* permits() const noexcept { return opened_->permits; }

    // Whether other threads could be waiting for the calling thread's task, or for its permits.
    static bool is_traceable() noexcept;

    // Says that a task which the waiter was refused may now be had. Unpark the key that it returns.
    ParkingLot::Key give_news() noexcept {
        has_news_.store(true, std::memory_order_seq_cst);
        return key_;
    }
    bool take_news() noexcept {
        return has_news_.load(std::memory_order_seq_cst) &&
               has_news_.exchange(false, std::memory_order_seq_cst);
    }

    // These two are for Limiter::take(). If the second returns null, the limit must wake all its
    // waiters instead.
    bool has_refusal(const Limiter& limiter, const Limiter::Request& request) const noexcept;
    Refusal* add_refusal(Scheduler& pool, Limiter& limiter, const Awaited& work,
                         const Limiter::Request& request) noexcept;

    // Call it before running a task, since a limit wakes only one waiter at a time. Returns true if
    // there were any.
    bool forget_refusals() noexcept {
        if (!refusals_) return false;
        forget(std::exchange(refusals_, nullptr));
        return true;
    }

private:
    friend class WaitGraph;

    struct Opened {
        explicit Opened(Wait& wait) noexcept
            : permits(std::exchange(Permits::current(), nullptr)), frame(nullptr, nullptr, &wait) {}

        const Permits* const permits;  // It may be null.
        const Frame frame;
        const os::ProcessStamp process;
        const TaskClock::Pause pause;
    };

    static void forget(Refusal* refusals) noexcept;
    void open_if_needed() noexcept;
    void close() noexcept;

    const ParkingLot::Key key_;
    const Awaited* const forks_;
    Refusal* refusals_ = nullptr;
    const bool is_implied_;
    Atomic<bool> has_news_{false};

    // The graph's lock guards these.
    bool is_listed_ = false;
    bool is_lent_ = false;
    bool is_flagged_ = false;
    bool wants_permits_ = false;  // Its last search failed.

    std::optional<Opened> opened_;
    DestroyOnExit on_exit_{*this};
};

// The process's open waits. Its lock is taken after a Tracer's, and before a limiter's.
class WaitGraph {
public:
    using Accept = FunctionRef<bool(const Permits&)>;

    static WaitGraph& instance() noexcept { return per_process<WaitGraph>(); }

    // Offers `accept` all the permits that the calling thread could borrow, nearest first, under
    // the lock. Returns the wait whose permits it accepted, for give_back(), or null. Then `own`
    // gets news when there may be more.
    Wait* borrow(Wait& own, Accept accept) noexcept;
    void give_back(Wait& lender) noexcept;

    // Call it when a future's wait has come to cover work that is flagged.
    void on_new_edge(Wait& wait) noexcept;

    // The frame's own task is about to destroy the work that it belongs to.
    void forget_work(Frame& frame) noexcept;

private:
    friend class Wait;

    void add(Wait& wait) noexcept;

    // Returns once the wait's permits are not lent.
    void remove(Wait& wait) noexcept;

    // Returns the nearest open wait that `first` leads to, and for which `is_wanted` is true.
    Wait* search(const Frame& first, FunctionRef<bool(Wait&)> is_wanted) noexcept
        THREADPOOL_REQUIRES(mutex_);
    void wake_borrowers_of(Wait& wait) noexcept THREADPOOL_REQUIRES(mutex_);
    IntrusiveList<Wait>& list_for(ParkingLot::Key key) noexcept THREADPOOL_REQUIRES(mutex_) {
        return waits_[place_of(key, waits_.size())];
    }

    Mutex mutex_;

    // A wait for forks is found by their address.
    std::array<IntrusiveList<Wait>, tuned(128) / 2> waits_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
