// Who is waiting for whom, as far as limits need to know.
//
// A limit is a lock, and work that its own task is waiting for runs in that task's turn. So a task
// that waits *opens* its turn, and a waiter that cannot get a permit searches for one to borrow. It
// goes from its own frame to those that are waiting for it:
//
//  - the frame outside it on the same stack;
//  - the scope of the frame's work, which has that work on its stack;
//  - each open Wait whose subject is the frame's work.
//
// The first two cost a waiter nothing, and are all that most forks need. A turn has one borrower at
// a time, and its owner goes on only when it has the turn back.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "../base/utility.hh"
#include "../os/os.hh"
#include "../sync/parking_lot.hh"
#include "frame.hh"
#include "permits.hh"
#include "task_clock.hh"

namespace threadpool::detail {

// One thread's wait for some work. Until it is opened, no other thread knows of it.
class Wait : public ListLinks<Wait> {
public:
    // `is_implied` says that the work's scope already leads to the calling thread's frame.
    Wait(const void* subject, bool is_implied) noexcept
        : subject_(subject), is_implied_(is_implied) {}
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() {
        if (opened_) close();
    }

    // Call it before sleeping, and before running a task outside the thread's own turn.
    void open() noexcept {
        if (!opened_ && (Permits::current() || !is_implied_)) open_if_needed();
    }

    // Sets the other subjects of a wait that is open. `subjects` gets the ones that it had.
    void swap_other_subjects(std::vector<const void*>& subjects) noexcept;

    // The turn that the thread had when it opened this wait, or null.
    const Permits* turn() const noexcept { return opened_->turn; }

    // Whether other threads could be waiting for the calling thread's task, or for its turn.
    static bool is_traceable() noexcept;

private:
    friend class WaitGraph;

    struct Opened {
        explicit Opened(Wait& wait) noexcept
            : turn(std::exchange(Permits::current(), nullptr)), frame(nullptr, nullptr, &wait) {}

        const Permits* const turn;  // It may be null.
        const Frame frame;
        const os::ProcessStamp process;
        const TaskClock::Pause pause;

        // The graph's lock guards these.
        std::vector<const void*> other_subjects;
        bool is_on_offer = false;
        bool is_lent = false;
    };

    bool has_subject(const void* subject) const noexcept;
    void open_if_needed() noexcept;
    void close() noexcept;

    const void* const subject_;
    const bool is_implied_;
    std::optional<Opened> opened_;
    DestroyOnExit on_exit_{*this};
};

// The process's open waits. Its lock is taken before a limiter's.
class WaitGraph {
public:
    static WaitGraph& instance() noexcept { return per_process<WaitGraph>(); }

    // Offers `accept` each turn that the calling thread could borrow, nearest first, under the
    // lock. Returns the wait whose turn it accepted, for give_back(), or null. topic::permits is
    // broadcast when there may be another.
    Wait* borrow(FunctionRef<bool(const Permits&)> accept) noexcept;
    void give_back(Wait& lender) noexcept;

    // Call it when an open wait has come to cover a task that is running already.
    void on_new_edge() noexcept;

    // The frame's own task is about to destroy the work that it belongs to.
    void forget_work(Frame& frame) noexcept;

private:
    friend class Wait;

    void add(Wait& wait) noexcept;

    // Returns once the wait's turn is not lent.
    void remove(Wait& wait) noexcept;

    Wait* search(FunctionRef<bool(const Permits&)> accept) noexcept THREADPOOL_REQUIRES(mutex_);

    bool has_turns() const noexcept { return turns_.load(std::memory_order_seq_cst) != 0; }

    Mutex mutex_;
    IntrusiveList<Wait> waits_ THREADPOOL_GUARDED_BY(mutex_);
    Atomic<std::size_t> turns_{0};  // This many of them have a turn.
};

}  // namespace threadpool::detail
