#pragma once

#include <cstddef>
#include <cstdint>

#include "injection_queue.hh"
#include "../sync/parking_lot.hh"
#include "../waiting/frame.hh"
#include "../sched/runners.hh"

namespace threadpool::detail {

// The part of a pool's scheduler that handles forks, which promise no order.
//
// A fork goes on its spawner's deque, or in the InjectionQueue if the spawner has none for it, or
// in its set's Limit. It
// is counted as any task is, and takes part in the wake protocol of idle_workers.hh.
//
// Except in spawn(), the caller keeps the scheduler alive.
class ForkScheduler {
public:
    enum class Spawned : std::uint8_t { yes, refused, out_of_memory };

    enum class Source : std::uint8_t {
        deque,
        injected,
        run_queue,  // Nothing was taken, because a task there goes first.
        contended,  // Nothing was taken, because another thread was quicker.
        none,
    };

    struct Search {
        std::size_t start;  // See DequeSet::find.
        bool had_turn;      // The worker's last task came from a deque.
        bool waits;         // For its turn at a deque that has another thief.
    };

    // Where take_for() last found a task.
    struct Cursor {
        WorkDeque* deque = nullptr;
        WorkDeque::Index index = 0;
    };

    ForkScheduler(Scheduler& pool, TaskCounts& tasks) : pool_(pool), runners_(pool, tasks) {}

    Runners& runners() noexcept { return runners_; }

    // Unless it says yes, the task is still the caller's. If it does, the set may be gone.
    Spawned spawn(TaskSet& set, const ErasedTask& task) noexcept;

    // The same for a thread that has a runner, but false where its deque would have to grow.
    bool offer(TaskSet& set, const ErasedTask& task) noexcept;

    // Taking. Each fork that is taken goes to run() or to drop().

    // The best for a worker. Among equals, the deques go first unless they had the last turn.
    Source take_next(Runner& self, const Search& search, Fork& fork) noexcept;

    // A task of `set`. With `nested`, also one of a set that such a task has on its stack.
    bool take_for(TaskSet& set, bool nested, Cursor& cursor, Fork& fork) noexcept;

    // Drops it if its set is cancelled, or the pool has finished.
    void run(Runner& runner, Fork& fork);
    void drop(Fork& fork) noexcept;

    // For an offer that its spawner, inside a task, has popped again.
    void count_taken_back(Runner& runner) const noexcept;

    // Counts a task as accepted and dropped.
    void discard(ErasedTask& task) noexcept;

    // Drops those that are waiting.
    void clear() noexcept;

    // Threads that wait for a set.

    // Sleeps until the set is done or wake_waiters() is called, unless `ready()`. With
    // `wants_tasks`, a new task wakes it too.
    template <typename Ready>
    void sleep(const TaskSet& set, bool wants_tasks, Deadline deadline, Ready ready) noexcept {
        waiters_.park_until(key_of(&set, wants_tasks), deadline, ready);
    }
    void wake_waiters(const TaskSet* set) noexcept;
    void wake_all_waiters() noexcept { waiters_.unpark_all(); }

    void count_down(TaskSet* set) noexcept {
        if (set && set->count_down() && !waiters_.empty()) wake_waiters(set);
    }

    // None of the rest takes a lock.

    // False if no fork is waiting.
    bool in_use() const noexcept { return injected_.size() != 0 || runners_.deques().any_active(); }

    // About how many are waiting. It stops counting at `enough`, and is 0 only if none is.
    std::size_t size(std::size_t enough) const noexcept;

private:
    static ParkingLot::Key key_of(const TaskSet* set, bool wants_tasks) noexcept {
        return reinterpret_cast<ParkingLot::Key>(set) + (wants_tasks ? 0 : 1);
    }

    PushGuard enter(Runner* runner) noexcept;
    Spawned inject(PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept;
    Spawned spawn_limited(PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept;
    std::int64_t due_time(const TaskSet& set) const noexcept;
    bool queue_goes_first(std::int64_t priority, bool injected, bool had_turn) const noexcept;
    Spawned withdraw(PushGuard guard, TaskSet& set) noexcept;
    void announce(PushGuard guard, const TaskSet* set) noexcept;
    void wake_helpers() noexcept;
    bool unpack(Injected* task, Fork& fork, Runner* taker = nullptr) noexcept;

    Scheduler& pool_;
    InjectionQueue injected_;
    Runners runners_;
    ParkingLot waiters_;
};

}  // namespace threadpool::detail
