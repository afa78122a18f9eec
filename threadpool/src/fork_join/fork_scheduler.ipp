// A fork's life: it is spawned, taken by a waiter, and then run or dropped. fork_source.ipp has the
// workers' side.

#include <cstdint>
#include <exception>
#include <new>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../sched/producer.hh"
#include "../waiting/frame.hh"
#include "../waiting/limiter.hh"
#include "fork_scheduler.hh"

namespace threadpool::detail {
namespace {

// Those who wait for this thread's tasks may help with a new one. Nothing depends on it.
THREADPOOL_DETAIL_NOINLINE void wake_helpers() noexcept {
    for (const Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
        if (const Awaited* work = frame->work()) {
            ParkingLot::instance().unpark_if_alone(ParkingLot::key_of(work));
        }
    }
}

// For a frame that was made for a fork.
TaskSet* set_of(const Frame& frame) noexcept {
    return static_cast<TaskSet*>(frame.work());
}

}  // namespace

void TaskSet::run(Runner& runner, ErasedTask& task) {
    Fork fork{this, task};
    ForkScheduler::of(*pool).run(runner, fork);
}

void TaskSet::drop(ErasedTask& task) noexcept {
    Fork fork{this, task};
    ForkScheduler::of(*pool).drop(fork);
}

THREADPOOL_DETAIL_ALWAYS_INLINE ForkScheduler::Spawned ForkScheduler::spawn(
    TaskSet& set, const ErasedTask& task) noexcept {
    Runner* const runner = runner_for(&pool_);
    const PushGuard guard = enter(runner);
    if (unlikely(!guard)) return Spawned::refused;
    const bool is_first = set.count_up();
    if (unlikely(set.limiter)) return spawn_limited(guard, set, task);
    if (unlikely(!runner)) return inject(guard, set, task);
    DequeSet::Member& deque = deque_of(*runner);
    const std::int64_t key = pool_.ageing().key({set.priority}).value;
    if (unlikely(!deque.adopt(set.priority, key))) return inject(guard, set, task);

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
THREADPOOL_DETAIL_ALWAYS_INLINE PushGuard ForkScheduler::enter(Runner* runner) noexcept {
    if (likely(runner && runner->counts.is_running())) {
        return pool_.life().is_finished() ? PushGuard() : runner->counts.enter(1);
    }
    return Producer(pool_).enter_from_outside(1);
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::inject(
    PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept {
    const auto share = pool_.shared_from_this();  // The task may destroy the set, and the pool.
    void* const cell = pool_.allocate(sizeof(Injected), alignof(Injected));
    if (!cell) return withdraw(guard, set);
    const Claim claim = pool_.backlog().claim_of(pool_.ageing().key({set.priority}).value);
    const bool holds_place = pool_.admission().try_hold_place(set.priority);
    pool_.sources().expect(claim.key);
    injected_.push(*::new (cell)
                       Injected{{}, {&set, task}, claim, guard.next_stamp(), holds_place});
    announce(guard, &set);
    pool_.reporter().count_lock_wait();
    return Spawned::yes;
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::spawn_limited(
    PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept {
    const auto share = pool_.shared_from_this();
    const PushResult result = set.limiter->push_for(set, {set.priority}, {task});
    if (result == PushResult::out_of_memory) return withdraw(guard, set);
    announce(guard, &set);
    pool_.reporter().count_lock_wait();
    return Spawned::yes;
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::withdraw(PushGuard guard,
                                                                          TaskSet& set) noexcept {
    count_down(&set);
    Producer::withdraw(pool_, guard);
    return Spawned::out_of_memory;
}

// `set` is only an address by now.
THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::announce(PushGuard guard,
                                                             const TaskSet* set) noexcept {
    if (has_sleepers()) ParkingLot::instance().unpark(key_of(set, true));
    pool_.waker().on_queued(1);
    guard.accept();
    pool_.reporter().trace(Event::submitted);
    pool_.shutdown().clear_if_finished();
}

THREADPOOL_DETAIL_NOINLINE void ForkScheduler::wake_waiters(const TaskSet* set) noexcept {
    ParkingLot::instance().unpark(key_of(set, true));
    ParkingLot::instance().unpark(key_of(set, false));
}

// A nested fork's own waiter will run it, so the search for one is bounded. That keeps a short wait
// short beside a long group.
bool ForkScheduler::take_for(TaskSet& set, bool nested, Cursor& cursor, Fork& fork) noexcept {
    constexpr std::size_t most_for_nested = tuned(64);
    const auto is_own = [&set](const TaskSet& other) { return &other == &set; };
    const auto is_own_or_nested = [&set](const TaskSet& other) {
        return &other == &set || (other.scope() && other.scope()->is_within(set));
    };
    const auto steal = [&](WorkDeque& deque) {
        const std::size_t size = deque.size();
        if (size == 0) return false;
        if (nested && deque.steal_oldest(is_own_or_nested, most_for_nested, fork)) return true;
        const bool is_home = set.home() == &deque;
        if ((nested && size <= most_for_nested) || !(is_home || set.has_left_home())) return false;
        if (cursor.deque != &deque) cursor = {&deque, 0, cursor.start};
        return deque.steal(is_own, is_home ? &set.span : nullptr, cursor.index, fork);
    };
    if (unpack(injected_.pop(set), fork)) return true;
    WorkDeque* const last = cursor.deque;
    return (last && steal(*last)) ||
           deques_.find(set.deques(), cursor.start,
                        [&](WorkDeque& deque) { return &deque != last && steal(deque); });
}

// Returns false if `task` is null.
bool ForkScheduler::unpack(Injected* task, Fork& fork) noexcept {
    if (task) {
        fork = task->fork;
        if (task->holds_place) pool_.admission().release_place();
        release_cell(task);
    }
    pool_.reporter().count_lock_wait();
    return task != nullptr;
}

// A waiter that sees the set done finds the task counted as completed, and one that sees the pool
// quiescent finds the set counted down.
THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::run(Runner& runner, Fork& fork) {
    if (fork.set->cancelled() || pool_.life().is_finished()) return drop(fork);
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

THREADPOOL_DETAIL_NOINLINE void ForkScheduler::drop(Fork& fork) noexcept {
    pool_.shutdown().discard([this, &fork] {
        const Frame frame(nullptr, fork.set);
        fork.set->on_dropped();
        fork.task.destroy();
        count_down(set_of(frame));
    });
}

}  // namespace threadpool::detail
