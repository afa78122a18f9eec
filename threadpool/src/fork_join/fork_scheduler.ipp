// A fork's life: it is spawned, taken, and then run or dropped.

#include <cstdint>
#include <exception>
#include <new>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../../detail/scope_exit.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

THREADPOOL_DETAIL_ALWAYS_INLINE ForkScheduler::Spawned ForkScheduler::spawn(
    TaskSet& set, const ErasedTask& task) noexcept {
    Runner* const runner = Frame::runner_for(pool_);
    const PushGuard guard = enter(runner);
    if (unlikely(!guard)) return Spawned::refused;
    set.count_up();
    if (unlikely(set.limit)) return spawn_limited(guard, set, task);
    if (unlikely(!runner || !runner->deque.adopt_priority(set.priority)))
        return inject(guard, set, task);

    const bool scoped_here = set.scope == Frame::innermost();
    set.add_deque(runner->deque.bit());
    runner->deque.activate();
    if (!runner->deque.push(set, task)) return withdraw(guard, set);
    if (!waiters_.empty() && scoped_here && runner->deque.size() == 1) wake_helpers();
    announce(guard, &set);
    return Spawned::yes;
}

THREADPOOL_DETAIL_ALWAYS_INLINE bool ForkScheduler::offer(TaskSet& set,
                                                          const ErasedTask& task) noexcept {
    return !Frame::runner_for(pool_)->deque.is_full() && spawn(set, task) == Spawned::yes;
}

// As Scheduler::try_enter, but a fork never waits for room.
THREADPOOL_DETAIL_ALWAYS_INLINE PushGuard ForkScheduler::enter(Runner* runner) noexcept {
    if (likely(runner && runner->counts.is_running())) {
        return pool_.finished() ? PushGuard() : runner->counts.enter(1);
    }
    return pool_.enter_from_outside(1);
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::inject(
    PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept {
    const auto share = pool_.shared_from_this();  // The task may destroy the set, and the pool.
    void* const cell = pool_.allocate(sizeof(Injected), alignof(Injected));
    if (!cell) return withdraw(guard, set);
    injected_.push(*::new (cell) Injected{{},
                                          {&set, task},
                                          guard.next_stamp(),
                                          due_time(set),
                                          pool_.admission_.try_hold_place(set.priority)});
    announce(guard, &set);
    pool_.count_lock_wait();
    return Spawned::yes;
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::spawn_limited(
    PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept {
    const auto share = pool_.shared_from_this();
    const PushResult result = set.limit->push({set.priority}, &set, {task});
    if (result == PushResult::out_of_memory) return withdraw(guard, set);
    announce(guard, &set);
    pool_.count_lock_wait();
    return Spawned::yes;
}

// An injected fork keeps the place that it would have had in the RunQueue. With ageing that is its
// key. Otherwise its turn among equals comes after this many pops.
std::int64_t ForkScheduler::due_time(const TaskSet& set) const noexcept {
    return pool_.ageing_.is_on() ? pool_.ageing_.key({set.priority}).value
                                 : static_cast<std::int64_t>(pool_.queue_.end_of_backlog());
}

// Than the best fork. One on a deque does not age, and takes turns with the tasks of its level.
bool ForkScheduler::queue_goes_first(std::int64_t priority, bool injected,
                                     bool had_turn) const noexcept {
    const RunQueue& queue = pool_.queue_;
    if (pool_.ageing_.is_on()) {
        const Priority level{had_turn ? priority : std::max(priority, INT64_MIN + 1) - 1};
        return queue.has_task_before(injected ? injected_.due() : pool_.ageing_.key(level).value,
                                     true);
    }
    const auto is_early = [&] {
        return static_cast<std::int64_t>(queue.traffic().pops) < injected_.due();
    };
    return queue.has_task_before(priority, injected ? is_early() : had_turn);
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::withdraw(PushGuard guard,
                                                                          TaskSet& set) noexcept {
    count_down(&set);
    pool_.withdraw(guard);
    return Spawned::out_of_memory;
}

// Step 1 of idle_workers.hh. `set` is only an address by now.
THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::announce(PushGuard guard,
                                                             const TaskSet* set) noexcept {
    if (!waiters_.empty()) waiters_.unpark(key_of(set, true));
    const std::size_t most_searching = pool_.enough_searchers();
    if (pool_.workers_.idle().needs_wakeup(most_searching)) pool_.wake_workers(1, most_searching);
    guard.accept();
    pool_.trace(Event::submitted, 1);
    if (pool_.finished()) pool_.clear();  // Whoever dropped the rest may have come too early.
}

// Those who wait for this thread's tasks may help with the new one. Nothing depends on it.
THREADPOOL_DETAIL_NOINLINE void ForkScheduler::wake_helpers() noexcept {
    for (const Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
        if (const TaskSet* set = frame->set()) waiters_.unpark_if_alone(key_of(set, true));
    }
}

THREADPOOL_DETAIL_NOINLINE void ForkScheduler::wake_waiters(const TaskSet* set) noexcept {
    waiters_.unpark(key_of(set, true));
    waiters_.unpark(key_of(set, false));
}

ForkScheduler::Source ForkScheduler::take_next(Runner& self, const Search& search,
                                               Fork& fork) noexcept {
    WorkDeque* victim = nullptr;
    std::int64_t best = INT64_MAX;
    const auto consider = [&victim, &best](WorkDeque& deque) {
        if ((!victim || deque.priority() < best) && deque.size() != 0) {
            victim = &deque;
            best = deque.priority();
        }
        return false;
    };
    consider(self.deque);
    runners_.deques().find(DequeSet::all_bits, search.start, consider);

    // The injected tasks and the RunQueue share one turn.
    const auto goes_before = [](std::int64_t one, std::int64_t other, bool wins_ties) {
        return one < other || (one == other && wins_ties);
    };
    const bool injected = injected_.size() != 0 &&
                          (!victim || goes_before(injected_.priority(), best, search.had_turn));
    if ((!victim && !injected) || pool_.queue_.is_held()) return Source::none;
    if (injected) best = injected_.priority();
    if (queue_goes_first(best, injected, search.had_turn)) return Source::run_queue;

    if (injected) {
        return unpack(injected_.pop_best(best), fork, &self) ? Source::injected : Source::contended;
    }
    const auto as_good = [best](const TaskSet& set) { return set.priority <= best; };
    WorkDeque::Index oldest = 0;
    const bool taken =
        (victim == &self.deque && self.deque.pop(nullptr, fork)) ||
        (search.waits ? victim->steal(as_good, oldest, fork) : victim->try_steal(as_good, fork));
    return taken ? Source::deque : Source::contended;
}

bool ForkScheduler::take_for(TaskSet& set, bool nested, Cursor& cursor, Fork& fork) noexcept {
    if (set.limit) return set.limit->take(set, fork);
    const auto wanted = [&set, nested](const TaskSet& other) {
        return &other == &set || (nested && other.scope && other.scope->is_within(set));
    };
    const auto steal = [&](WorkDeque& deque) {
        if (deque.size() == 0) return false;
        if (cursor.deque != &deque) cursor = {&deque, 0};
        return deque.steal(wanted, cursor.index, fork);
    };
    if (unpack(injected_.pop(set), fork)) return true;
    WorkDeque* const last = cursor.deque;
    return (last && steal(*last)) || runners_.deques().find(set.deques(), 0, [&](WorkDeque& deque) {
        return &deque != last && steal(deque);
    });
}

// False if `task` is null. Its wait is counted if a worker took it.
bool ForkScheduler::unpack(Injected* task, Fork& fork, Runner* taker) noexcept {
    if (task) {
        fork = task->fork;
        if (task->holds_place) pool_.admission_.release_place();
        if (taker) pool_.count_wait(taker->counts, task->stamp);
        release_cell(task);
    }
    pool_.count_lock_wait();
    return task != nullptr;
}

// A waiter that sees the set done finds the task counted as completed, and one that sees the pool
// quiescent finds the set counted down.
THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::run(Runner& runner, Fork& fork) {
    if (fork.set->cancelled() || pool_.finished()) return drop(fork);
    runner.counts.start_fork();
    fork.set->add_deque(runner.deque.bit());
    const Frame frame(&runner, fork.set);
    const DestroyOnExit frame_on_exit(frame);
    const UnwindGuard even_if_unwound([this, &runner, &fork, &frame] {
        fork.task.destroy();
        if (pool_.is_forked_child()) return;
        pool_.trace(Event::completed, 1);
        runner.counts.complete_fork();
        count_down(frame.set());
        runner.counts.release_fork();
    });
    UnwindGuard if_unwound([&frame] {
        if (frame.set()) frame.set()->fail(nullptr);
    });
    THREADPOOL_DETAIL_TRY {
        fork.task.run();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        const std::exception_ptr error = caught_exception();
        pool_.count(Event::failed);
        if (frame.set()) frame.set()->fail(error);
    }
    if_unwound.cancel();
}

THREADPOOL_DETAIL_NOINLINE void ForkScheduler::drop(Fork& fork) noexcept {
    {
        const InsidePool inside(pool_, InsidePool::Kind::dropping);
        const Frame frame(nullptr, fork.set);
        pool_.tasks_.add_discarded();
        if (fork.set && !fork.set->cancelled()) fork.set->fail(nullptr);
        fork.task.destroy();
        pool_.trace(Event::discarded, 1);
        count_down(frame.set());
    }
    pool_.tasks_.add_destroyed(1);
    pool_.on_tasks_gone();
}

THREADPOOL_DETAIL_ALWAYS_INLINE void ForkScheduler::count_taken_back(
    Runner& runner) const noexcept {
    pool_.trace(Event::completed, 1);
    runner.counts.start_fork();
    runner.counts.complete_fork();
    runner.counts.release_fork();
}

void ForkScheduler::discard(ErasedTask& task) noexcept {
    const auto share = pool_.shared_from_this();
    pool_.tasks_.enter(1).accept();
    pool_.trace(Event::submitted, 1);
    Fork fork{nullptr, task};
    drop(fork);
}

// It takes no more than it first saw in each place, so it ends though spawning goes on.
void ForkScheduler::clear() noexcept {
    Fork fork;
    for (std::size_t left = injected_.size();
         left != 0 && unpack(injected_.pop_best(INT64_MAX), fork); --left) {
        drop(fork);
    }
    runners_.deques().find(DequeSet::all_bits, 0, [this, &fork](WorkDeque& deque) {
        WorkDeque::Index cursor = 0;
        const auto any = [](const TaskSet& /*set*/) { return true; };
        for (std::size_t left = deque.size(); left != 0 && deque.steal(any, cursor, fork); --left) {
            drop(fork);
        }
        return false;
    });
}

std::size_t ForkScheduler::size(std::size_t enough) const noexcept {
    std::size_t count = injected_.size();
    runners_.deques().find(DequeSet::all_bits, 0, [&count, enough](const WorkDeque& deque) {
        count += deque.size();
        return count >= enough;
    });
    return count;
}

}  // namespace threadpool::detail
