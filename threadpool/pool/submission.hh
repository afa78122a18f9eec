// The one way in for a task, or for a block of them.
//
//  1. The limiter admits it, if there is one and that has a bound.
//  2. The pool admits it. That counts it, gives it a place under the pool's bound, and makes sure
//     of a worker. Only a pool that is full, is stopping or has no worker takes a lock for this.
//  3. For try_enqueue, the task is made now, so that a refusal leaves the caller's untouched.
//  4. It is pushed, to the limiter or to the RunQueue.
//  5. A worker is woken if one must be, and the task is counted as accepted.
//
// From step 4 the task may run, and destroy its pool. Only the PushGuard keeps the scheduler alive
// then, so step 5 ends with that.
//
// A background worker leaves all but step 3 to its deputy, unless the pool is a background one too.
//
// try_submit_to_fifo() is the fast case: the same steps, for a task that needs no admission.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "../base/utility.hh"
#include "limiter.hh"
#include "producer.hh"
#include "scheduler_handle.hh"

namespace threadpool::detail {

// Each is used once. If it is refused, its tasks are still the caller's, and count as rejected.
class Submission {
public:
    // The caller keeps the handle alive until the task has been pushed. Its pool is live.
    Submission(const SchedulerHandle& where, Priority priority, IfFull if_full) noexcept;
    Submission(const Submission&) = delete;
    Submission& operator=(const Submission&) = delete;

    // For a task of priority 0, with no limiter. If it is false, nothing has been done.
    static bool try_submit_to_fifo(Scheduler& pool, QueuedTask& task) noexcept;

    bool submit(QueuedTask& task) noexcept;

    // A limiter takes no block.
    bool submit(TaskBlock& block) noexcept;

    // Calls `pack` only once the task has a place. The caller keeps the pool alive. Throws what
    // `pack` does, or std::bad_alloc.
    bool try_submit(Deadline deadline, FunctionRef<Packed(ErasedTask&)> pack);

    // Counts the tasks as rejected.
    void reject() const noexcept;

    // These three are steps 2, 4 and 5, for a caller that has work to do between them. If the first
    // is false, that would need a lock, and nothing has been done. The last is false if `result`
    // says that memory ran out.
    bool try_enter(QueuedTask& task) noexcept;
    PushResult push() noexcept;
    bool conclude(PushResult result) noexcept;

private:
    // What it holds of a bounded queue's room.
    enum class Place : std::uint8_t {
        none,
        taken,     // See Admission::try_take_place().
        reserved,  // See Admission::end_reservation().
    };

    // How to ask for room. One that never waits goes over the bound, unless it is only a try.
    struct Patience {
        bool never_waits;
        bool overfills;
    };

    template <typename Steps>
    bool in_foreground(const Steps& steps) noexcept;
    bool needs_deputy() const noexcept;

    bool submit_tasks() noexcept;
    bool admit() noexcept;
    bool ask_for_room(bool (Submission::*ask)(Patience) noexcept) noexcept;
    bool ask_limiter(Patience patience) noexcept;
    bool try_enter() noexcept;
    bool enter_under_lock() noexcept;
    bool ask_admission(Patience patience) noexcept;
    bool on_granted() noexcept;
    Packed pack_task(FunctionRef<Packed(ErasedTask&)> pack, QueuedTask& queued);
    PushResult push_tasks(std::size_t most_steps) noexcept;
    void withdraw() noexcept;
    void return_pass() noexcept;

    bool is_under_way() const noexcept;
    bool is_stopped() const noexcept { return conditions_ && conditions_->is_stopped(); }
    bool is_sure_of_worker() const noexcept;

    Scheduler& pool_;
    Limiter* const limiter_;
    Conditions* const conditions_;
    const Producer producer_;
    const Priority priority_;
    const IfFull if_full_;

    // One of these is set before the push.
    QueuedTask* task_ = nullptr;
    TaskBlock* block_ = nullptr;
    std::size_t count_ = 1;

    bool is_try_ = false;
    Deadline deadline_ = no_deadline;

    // What it has been given so far.
    std::optional<Limiter::Pass> pass_;
    PushGuard guard_;
    Place place_ = Place::none;
    std::optional<PushResult> pushed_;  // The thread that made room for it may have pushed it too.
    std::shared_ptr<Scheduler> pool_reference_;  // The pool may be destroyed during a wait.
};

}  // namespace threadpool::detail
