// A worker's life, as a state machine.
//
//                 +-----------------------------------+
//                 v                                   |
//     parked -> looking ---------------------------> running
//       ^       ^  |  |                               ^
//       |       |  |  +--------> watching ------------+
//       |       |  v                |
//       +------ idle <--------------+            Any state may lead to `retired`.
//
// The ThreadSource says what an idle worker does. A pool's own thread parks. A lent thread retires,
// and so goes back to its lender. A ManualPool calls step() itself, and leaves the worker idle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "../base/utility.hh"
#include "../sync/sleep.hh"
#include "scheduler.hh"
#include "spinning.hh"

namespace threadpool::detail {

// A ThreadSource calls enter(), work() and leave() on the worker's thread, in that order.
class alignas(false_sharing_range) Worker final : private BlockingListener {
public:
    enum class State : std::uint8_t {
        looking,   // It is to take the best task, if there is one.
        running,   // It has taken a task.
        watching,  // It has drawn an empty slot of the queue, and so will be handed the next task.
        idle,      // It has found no task, or the pool has too many workers awake.
        parked,    // It is on the idle stack, and sleeps until it is woken.
        retired,   // It will take no more tasks. So it is in the child of a task that forked.
    };

    // Returns the next state of a worker that is idle.
    using WhenIdle = FunctionRef<State()>;

    Worker(std::shared_ptr<Scheduler> pool, WorkerRecord& record, AdaptiveWait& wait) noexcept;

    // Makes the calling thread this worker.
    void enter();

    // Calls the start hook, goes from `first` until it has retired, and calls the stop hook.
    void work(State first, WhenIdle when_idle);

    // Runs the worker's last user code. Returns true if that dropped a finished pool's tasks.
    bool leave() noexcept;

    // Makes the calling thread this worker for the length of `action`, in place of the three above.
    void act_as_worker(FunctionRef<void()> action);

    // Does the work of a state that is neither idle nor retired, and returns the next.
    State step(State state);

    // These are for a ThreadSource whose worker is idle.

    // Yields the CPU if that has been paying, and parks unless it has brought a task.
    State yield_or_park() noexcept;
    State retire() noexcept;

    // Gives up all that it holds for finding tasks, so that it may stay idle for long.
    void stop_looking() noexcept;
    State resume_looking() noexcept;

private:
    // Where the next task comes from. With `park`, it is left to another worker that is searching.
    enum class Choice : std::uint8_t { source, queue, neither, park };

    State look() noexcept;
    State run();
    State watch() noexcept;
    State sleep() noexcept;

    State on_nothing_found(PopResult result) noexcept;
    State go_idle(Clock::time_point since) noexcept;
    State on_surplus(WorkerSet::Verdict verdict) noexcept;

    Choice choose() noexcept;
    Choice take_best_of_sources() noexcept;
    TaskSource* best_source(const TaskSource* last, Precedence& best_precedence) noexcept;
    bool must_leave() const noexcept;
    bool is_needed_elsewhere() const noexcept;
    bool wait_out() noexcept;
    bool spin_for_source() noexcept;
    PopResult pop() noexcept;
    PopResult spin_on_slot(bool& is_recalled) noexcept;
    void count_start() noexcept;
    void pace() noexcept;

    void begin_search() noexcept;
    void end_search() noexcept;
    void leave_queue() noexcept;
    void call_hook(std::function<void(std::size_t)> Callbacks::*which);

    bool needs_spare() const noexcept;
    void on_block() noexcept override;
    void on_unblock() noexcept override;
    bool yield() noexcept override;
    std::int64_t running_key() const noexcept;
    std::optional<StandIn>& stand_in() noexcept { return record_.yields.standing_in; }
    void end_standing_in() noexcept;

    QueuedTask task_;
    const std::shared_ptr<Scheduler> pool_reference_;
    Scheduler& pool_;
    std::shared_ptr<const Callbacks> callbacks_;
    RunQueue& queue_;
    WorkerSet& workers_;
    ThreadSource& threads_;
    WorkerRecord& record_;
    AdaptiveWait& wait_;
    RunQueue::Consumer consumer_;
    Pacer pacer_;
    TaskSource* source_ = nullptr;  // The last task came from it, or from the RunQueue if null.
    std::int64_t source_key_ = 0;   // That task had this key, if it came from a source.
    Clock::duration stay_out_{};    // It waits this long beyond the next reservation.
    Clock::time_point idle_since_;
    Deadline parked_until_ = no_deadline;
    const bool is_adaptive_;
    bool is_searching_ = false;  // It is among the searchers that idle_workers.hh counts.
    bool is_spare_in_start_hook_ = false;
    bool is_yielding_ = false;
};

}  // namespace threadpool::detail
