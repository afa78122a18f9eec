// Queues a pool's forks, and gives them to workers and waiters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "../pool/producer.hh"
#include "../pool/scheduler.hh"
#include "../sync/parking_lot.hh"
#include "../waiting/frame.hh"
#include "../waiting/permits.hh"
#include "fork_queues.hh"
#include "work_deque.hh"

namespace threadpool::detail {

// A pool's forks, which promise no order. A fork goes on its spawner's deque, or in the
// InjectionQueue if the spawner has none for it.
//
// A fork of a limit waits in that limit, unless it is *deferred* to a deque. Whoever takes it from
// there, and has no permit, passes it to the limit.
//
// Except in spawn(), the caller keeps the scheduler alive.
class ForkScheduler final : public TaskSource {
public:
    enum class Spawned : std::uint8_t { yes, refused, out_of_memory };

    // How a fork of a limit gets there. Other forks ignore it.
    enum class Route : std::uint8_t {
        direct,
        for_waiter,  // The spawner is about to wait, and so will probably run it.
        deferred,    // It goes on the deque if it can, since the spawner may well take it back.
    };

    // Where take_for() last found a task, or is to look first.
    struct Cursor {
        WorkDeque* deque = nullptr;
        WorkDeque::Index index = 0;
        std::size_t start = 0;  // See DequeSet::find.
    };

    explicit ForkScheduler(Scheduler& pool) noexcept : pool_(pool) {}

    static ForkScheduler& of(Scheduler& pool) noexcept {
        return *static_cast<ForkScheduler*>(pool.sources().first());
    }
    static DequeSet::Member& deque_of(const Runner& runner) noexcept {
        return local_of(runner).deque;
    }

    // Unless it says yes, the task is still the caller's. If it does, the set may be gone.
    Spawned spawn(TaskSet& set, const ErasedTask& task, Route route) noexcept;

    // Takes a task of the set. With `nested`, it may instead take one of a set that such a task has
    // on its stack. Each fork that is taken goes to one of the next three.
    bool take_for(TaskSet& set, bool nested, Cursor& cursor, Fork& fork) noexcept;

    // It drops the fork instead if its set is cancelled, or the pool has finished.
    void run(Runner& runner, Fork& fork);
    void drop(Fork& fork) noexcept;
    void pass_to_limit(Fork& fork) noexcept;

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
    std::optional<Precedence> peek(Runner& runner, bool was_last) noexcept override;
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

    // For a frame that was made for a fork.
    static TaskSet* set_of(const Frame& frame) noexcept {
        return static_cast<TaskSet*>(frame.work());
    }

    static void wake_helpers() noexcept;
    bool has_sleepers() const noexcept { return sleepers_.load(std::memory_order_seq_cst) != 0; }

    PushGuard enter(Runner* runner, const TaskSet& set) noexcept;
    Spawned inject(PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept;
    Spawned spawn_limited(PushGuard guard, TaskSet& set, const ErasedTask& task,
                          Route route) noexcept;
    Spawned withdraw(PushGuard guard, TaskSet& set) noexcept;
    void announce(PushGuard guard, const TaskSet* set) noexcept;
    void wake_for(const TaskSet* set) noexcept;
    bool take_from_deque(Local& self, bool insists) noexcept;
    bool has_won_by_age(std::int64_t priority) const noexcept;
    WorkDeque& next_in_rotation(Local& self) const noexcept;
    bool unpack(Injected* task, Fork& fork) noexcept;

    Scheduler& pool_;
    Atomic<std::size_t> sleepers_{0};
    DequeSet deques_;
    alignas(false_sharing_range) InjectionQueue injected_;
};

THREADPOOL_DETAIL_ALWAYS_INLINE ForkScheduler::Spawned ForkScheduler::spawn(TaskSet& set,
                                                                            const ErasedTask& task,
                                                                            Route route) noexcept {
    Runner* const runner = runner_for(&pool_);
    const PushGuard guard = enter(runner, set);
    if (unlikely(!guard)) return Spawned::refused;
    const bool is_first = set.count_up();
    const std::int64_t key = pool_.ageing().key({set.priority}).value;
    const bool may_use_deque = runner && (!set.limiter || route == Route::deferred);
    DequeSet::Member* const own = may_use_deque ? &deque_of(*runner) : nullptr;
    if (unlikely(!own || !own->adopt(set.priority, key))) {
        return set.limiter ? spawn_limited(guard, set, task, route) : inject(guard, set, task);
    }

    DequeSet::Member& deque = *own;
    const bool scoped_here = set.scope() == Frame::innermost();
    pool_.sources().expect(key);
    set.add_deque(deque.bit());
    deque.activate();
    if (!deque.push(set, task, key, is_first)) return withdraw(guard, set);
    if (has_sleepers() && scoped_here && deque.size() == 1) wake_helpers();
    announce(guard, &set);
    return Spawned::yes;
}

// A fork never waits for room.
inline PushGuard ForkScheduler::enter(Runner* runner, const TaskSet& set) noexcept {
    if (likely(runner && runner->counts.is_running())) {
        return pool_.life().is_finished() ? PushGuard() : runner->counts.enter(1);
    }
    return Producer(pool_, set.keeps_alive).enter_from_outside(1);
}

// `set` is only an address to these two.
inline void ForkScheduler::wake_for(const TaskSet* set) noexcept {
    if (has_sleepers()) ParkingLot::instance().unpark(key_of(set, true));
    pool_.waker().on_queued(1);
}

inline void ForkScheduler::announce(PushGuard guard, const TaskSet* set) noexcept {
    wake_for(set);
    guard.accept();
    pool_.reporter().trace(Event::submitted);
    pool_.shutdown().clear_if_finished();
}

// A waiter that sees the set done finds the task counted as completed, and one that sees the pool
// quiescent finds the set counted down.
THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::run(Runner& runner, Fork& fork) {
    if (fork.set->cancelled() || pool_.life().is_finished()) {
        drop(fork);
        return;
    }
    runner.counts.start_nested();
    fork.set->add_deque(deque_of(runner).bit());
    const Frame frame(&pool_, fork.set);
    const DestroyOnExit frame_on_exit(frame);
    const UnwindGuard even_if_unwound([this, &runner, &fork, &frame] {
        fork.task.destroy();
        if (pool_.is_forked_child()) return;
        pool_.reporter().trace(Event::completed);
        runner.counts.complete_nested();
        count_down(set_of(frame));
        runner.counts.release_nested();
    });
    UnwindGuard if_unwound([&frame] {
        if (TaskSet* const set = set_of(frame)) set->on_dropped();
    });
    THREADPOOL_DETAIL_TRY {
        fork.task.run();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        const std::exception_ptr error = caught_exception();
        TaskSet* const set = set_of(frame);
        if (!set) {
            pool_.on_task_failed(error);  // The task has destroyed its own group.
        } else if (set->on_thrown(error)) {
            runner.counts.on_failed();
            pool_.reporter().count(Event::failed);
        }
    }
    if_unwound.cancel();
}

}  // namespace threadpool::detail
