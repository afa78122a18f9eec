#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "../sched/scheduler.hh"
#include "../sync/parking_lot.hh"
#include "deque_set.hh"
#include "injection_queue.hh"
#include "oldest_first.hh"

namespace threadpool::detail {

// A pool's forks, which promise no order. A fork goes on its spawner's deque, or in the
// InjectionQueue if the spawner has none for it, or to its set's limiter.
//
// Except in spawn(), the caller keeps the scheduler alive.
class ForkScheduler final : public TaskSource {
public:
    enum class Spawned : std::uint8_t { yes, refused, out_of_memory };

    // Where take_for() last found a task, or is to look first.
    struct Cursor {
        WorkDeque* deque = nullptr;
        WorkDeque::Index index = 0;
        std::size_t start = 0;  // See DequeSet::find.
    };

    explicit ForkScheduler(Scheduler& pool) noexcept : pool_(pool) {}

    static std::unique_ptr<TaskSource> make(Scheduler& pool) {
        return std::make_unique<ForkScheduler>(pool);
    }
    static ForkScheduler& of(Scheduler& pool) noexcept {
        return *static_cast<ForkScheduler*>(pool.sources().first());
    }
    static DequeSet::Member& deque_of(const Runner& runner) noexcept {
        return local_of(runner).deque;
    }

    // Unless it says yes, the task is still the caller's. If it does, the set may be gone.
    Spawned spawn(TaskSet& set, const ErasedTask& task) noexcept;

    // Takes a task of a set that has no limiter. With `nested`, it may instead take one of a set
    // that such a task has on its stack. Each fork that is taken goes to run() or to drop().
    bool take_for(TaskSet& set, bool nested, Cursor& cursor, Fork& fork) noexcept;

    // It drops the fork instead if its set is cancelled, or the pool has finished.
    void run(Runner& runner, Fork& fork);
    void drop(Fork& fork) noexcept;

    // Sleeps until `ready()`, which is asked again when the set is done or wake_waiters() is
    // called. With `wants_tasks`, a new task of the set wakes the thread too.
    template <typename Ready>
    bool sleep(TaskSet& set, bool wants_tasks, const Topics& topics, Deadline deadline,
               Ready ready) noexcept {
        sleepers_.fetch_add(1, std::memory_order_seq_cst);
        const bool is_ready =
            ParkingLot::instance().wait_until(key_of(&set, wants_tasks), topics, deadline, ready,
                                              {WaitReason::Kind::forks, &pool_, &set});
        sleepers_.fetch_sub(1, std::memory_order_relaxed);
        return is_ready;
    }

    // `set` is only an address to these two.
    static void wake_waiters(const TaskSet* set) noexcept;
    static ParkingLot::Key key_of(const TaskSet* set, bool wants_tasks) noexcept {
        return ParkingLot::key_of(set) + (wants_tasks ? 0 : 1);
    }

    // It ignores null.
    void count_down(TaskSet* set) const noexcept {
        if (set && set->count_down() && has_sleepers()) wake_waiters(set);
    }

    void equip(Runner& runner) override;
    bool is_active() const noexcept override {
        return injected_.size() != 0 || deques_.any_active();
    }
    std::size_t runnable(std::size_t enough) const noexcept override;
    std::size_t backlog() const noexcept override { return runnable(SIZE_MAX); }
    bool has_task_before(std::int64_t key) const noexcept override;
    std::optional<Claim> peek(Runner& runner, bool had_turn) noexcept override;
    bool take(Runner& runner, bool insists, QueuedTask& proxy) noexcept override;
    void clear() noexcept override;

private:
    struct Local final : Runner::Local {
        void rest() noexcept override { deque.deactivate_if_empty(); }

        DequeSet::Member deque;

        // The rest is for a worker between tasks.
        Fork fork;                    // It is the one that the worker's proxy stands for.
        WorkDeque* victim = nullptr;  // peek() chose this, or the InjectionQueue if it is null.
        std::int64_t level = 0;       // It is that deque's priority, or the injected task's key.
        std::size_t searches = 0;
        std::size_t last_in_rotation = 0;
        OldestFirst oldest_first;
        bool last_was_injected = false;
    };

    static Local& local_of(const Runner& runner) noexcept {
        return static_cast<Local&>(*runner.local);
    }

    bool has_sleepers() const noexcept { return sleepers_.load(std::memory_order_seq_cst) != 0; }

    PushGuard enter(Runner* runner) noexcept;
    Spawned inject(PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept;
    Spawned spawn_limited(PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept;
    Spawned withdraw(PushGuard guard, TaskSet& set) noexcept;
    void announce(PushGuard guard, const TaskSet* set) noexcept;
    bool take_from_deque(Local& self, bool insists) noexcept;
    bool has_won_by_age(std::int64_t priority) const noexcept;
    WorkDeque& next_in_rotation(Local& self) const noexcept;
    bool unpack(Injected* task, Fork& fork) noexcept;

    Scheduler& pool_;
    Atomic<std::size_t> sleepers_{0};
    DequeSet deques_;
    alignas(false_sharing_range) InjectionQueue injected_;
};

}  // namespace threadpool::detail
