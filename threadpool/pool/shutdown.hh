// Waits for a pool, stops it, and drops its tasks.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>

#include "../base/deadline.hh"
#include "../base/utility.hh"
#include "../queue/life_cycle.hh"
#include "../sync/mutex.hh"
#include "../sync/parking_lot.hh"
#include "thread_context.hh"

namespace threadpool::detail {

// What a thread may wait for a pool to be.
enum class Goal : std::uint8_t {
    idle,     // It is what wait() waits for.
    drained,  // An ending pool may end.
};

// Who drops the work that can no longer run, when a pool stops.
enum class Dropper : std::uint8_t { caller, another_thread };

// How a feature makes work that has yet to come to a pool a part of that pool's shutdown. The
// caller of each method keeps the scheduler alive, and holds no lock but where it says so.
class Dependents {
public:
    Dependents() = default;
    Dependents(const Dependents&) = delete;
    Dependents& operator=(const Dependents&) = delete;
    virtual ~Dependents() = default;

    // Whether `is_quiescent()` was true at a moment when nothing held the pool back from the goal.
    // It takes no lock, and may be called under one.
    virtual bool has_reached(Goal goal, FunctionRef<bool()> is_quiescent) const noexcept = 0;

    // Call it after each change to `ending`, or to a later phase.
    virtual void on_stop(Phase phase, Dropper dropper) noexcept = 0;

    // The pool's destructor has begun to run what is queued.
    virtual void on_closing() noexcept = 0;

    // These two are for such a destructor. They cover the work that an ending pool would wait for.
    virtual bool has_any() noexcept = 0;
    virtual void drop_all() noexcept = 0;

    // Drops what on_stop() has left, if it could make no thread for that.
    virtual void clear_if_unattended() noexcept = 0;

    // Drops what can no longer run, and is true if no other thread is still doing so. The Waker
    // notifies a thread change when that may have changed.
    virtual bool clear() noexcept = 0;

    // Whether a task that threw `error` has only obeyed the pool's own stop token.
    virtual bool excuses(const std::exception_ptr& error) const noexcept = 0;

    // Call it once no task can be running any more.
    virtual void on_joined() noexcept = 0;
};

class Scheduler;

// The pools that have finished with tasks still queued. While there are none, a thread that waits
// for a future need not find out which pools that depends on.
struct UnclearedPools {
    static bool any() noexcept {
        return per_process<UnclearedPools>().count.load(std::memory_order_seq_cst) != 0;
    }

    Atomic<std::size_t> count{0};
};

// Waiting for a pool, stopping it, and dropping its tasks. shutdown.ipp has the steps. The caller
// of each method keeps the scheduler alive, and holds no lock.
class Shutdown {
public:
    explicit Shutdown(Scheduler& pool) noexcept : pool_(pool) {}
    Shutdown(const Shutdown&) = delete;
    Shutdown& operator=(const Shutdown&) = delete;
    ~Shutdown() {
        count_as_cleared();
        delete dependents();
    }

    // These are as ThreadPool's. drain() is its shutdown(), and on_destruction() its destructor.
    bool wait(Deadline deadline);
    bool join(Deadline deadline) noexcept;
    std::size_t drain(Deadline deadline);
    void end(Dropper dropper = Dropper::another_thread) noexcept;
    void finish(Dropper dropper = Dropper::another_thread) noexcept;
    void clear() noexcept;
    void on_destruction() noexcept;

    // Has on_destruction() run what is queued, unless an exception that is thrown after this call
    // is unwinding.
    void drain_on_destruction() noexcept;

    // Whether on_destruction() is doing so. KeepAlives then count for nothing, and invite nobody.
    bool is_closing() const noexcept { return is_closing_.load(std::memory_order_seq_cst); }

    // Finishes the pool, and waits for every worker but the calling one.
    void close() noexcept;

    // Drops a task that the caller has taken from where it waited. `destroy` destroys it.
    void discard(FunctionRef<void()> destroy, InsidePool::Reason reason = nullptr) noexcept;

    // The same for a task that has waited elsewhere, and so has yet to be counted as submitted.
    void accept_and_discard(FunctionRef<void()> destroy,
                            InsidePool::Reason reason = nullptr) noexcept;

    // A worker calls it after its last task. Returns true if that dropped a finished pool's tasks.
    bool on_worker_leaving() noexcept;

    // Call it after showing a task or a proxy to the workers, in case the pool has finished and
    // was cleared too early for that.
    void clear_if_finished() noexcept;

    // Starts a worker to drop a finished pool's tasks, if no other is going to.
    void ensure_dropping() noexcept;

    // Call it after completing a task and finding no other.
    void on_maybe_idle() noexcept;

    // Call it after a worker has parked, blocked or left.
    void on_worker_resting() noexcept {
        if (is_closing()) notify_event(this);
    }

    // Call it after tasks have gone without running.
    void on_tasks_gone() noexcept;

    bool has_tasks_to_drop() const noexcept;

    // The error that the next wait() throws.
    FirstError& first_error() noexcept { return first_error_; }

    // Whether the pool is over, and its owner has waited for its last task.
    bool is_joined() const noexcept { return is_joined_.load(std::memory_order_acquire); }

    // It is null until a feature adds them. That reads the phase afterwards.
    Dependents* dependents() const noexcept { return dependents_.load(std::memory_order_seq_cst); }

    // Returns those of another thread, if that was quicker.
    Dependents& add_dependents(std::unique_ptr<Dependents> added) noexcept;

private:
    bool await(const void* event, Deadline deadline, FunctionRef<bool()> condition) noexcept;
    bool await(Goal goal, Deadline deadline) noexcept;
    bool has_reached(Goal goal) const noexcept;
    bool are_dependents_cleared() const noexcept;
    void tell_dependents(Phase phase, Dropper dropper) const noexcept;
    void on_joined() noexcept;
    void clear_here() noexcept;
    void run_queued_tasks() noexcept;
    bool is_stuck() const noexcept;
    bool is_stuck_for_good() const noexcept;
    std::uint64_t dropped_from_queues() const noexcept;
    void report_dropped(std::uint64_t count) noexcept;
    bool pool_waits_for_caller() const noexcept;
    void refuse_own_wait(const char* call) const;
    void dismiss_workers() noexcept;
    void count_as_cleared() noexcept;

    Scheduler& pool_;
    alignas(false_sharing_range) FirstError first_error_;
    Atomic<Dependents*> dependents_{nullptr};
    Atomic<bool> is_joined_{false};
    Atomic<bool> is_closing_{false};

    // For a pool that drains, this many exceptions were unwinding when it was made.
    std::optional<int> uncaught_exceptions_;

    // This many of the discarded tasks were never queued.
    std::atomic<std::uint64_t> never_queued_{0};
    bool is_closed_by_worker_ = false;  // That is the only worker left by then.
    Atomic<bool> is_uncleared_{false};  // Whether the pool is among the UnclearedPools.
};

}  // namespace threadpool::detail
