// How a fork is spawned, chosen, and then run or dropped.

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../pool/producer.hh"
#include "../waiting/frame.hh"
#include "../waiting/permits.hh"
#include "fork_scheduler.hh"

namespace threadpool::detail {
void TaskSet::run(Runner& runner, ErasedTask& task) {
    Fork fork{this, task};
    ForkScheduler::of(*pool).run(runner, fork);
}

void TaskSet::drop(ErasedTask& task) noexcept {
    Fork fork{this, task};
    ForkScheduler::of(*pool).drop(fork);
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::inject(
    PushGuard guard, TaskSet& set, const ErasedTask& task) noexcept {
    const auto alive = pool_.shared_from_this();  // The task may destroy the set, and the pool.
    void* const cell = pool_.allocate(sizeof(Injected), alignof(Injected));
    if (!cell) return withdraw(guard, set);
    const Precedence precedence =
        pool_.backlog().precedence_of(pool_.ageing().key({set.priority}).value);
    const bool holds_place = pool_.admission().try_hold_place(set.priority);
    pool_.sources().expect(precedence.key);
    injected_.push(*::new (cell)
                       Injected{{}, {&set, task}, precedence, guard.next_stamp(), holds_place});
    announce(guard, &set);
    pool_.reporter().count_lock_wait();
    return Spawned::yes;
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::spawn_limited(
    PushGuard guard, TaskSet& set, const ErasedTask& task, Route route) noexcept {
    const auto alive = pool_.shared_from_this();
    const PushResult result =
        set.limiter->push_for(set, {set.priority}, {task}, route == Route::for_waiter);
    if (result == PushResult::out_of_memory) return withdraw(guard, set);
    announce(guard, &set);
    pool_.reporter().count_lock_wait();
    return Spawned::yes;
}

// Whoever drops a finished pool's tasks may have missed it on its way.
THREADPOOL_DETAIL_NOINLINE void ForkScheduler::pass_to_limit(Fork& fork) noexcept {
    TaskSet& set = *fork.set;
    if (set.limiter->push_for(set, {set.priority}, {fork.task}, false) ==
        PushResult::out_of_memory) {
        drop(fork);
        return;
    }
    wake_for(&set);
    pool_.shutdown().clear_if_finished();
}

THREADPOOL_DETAIL_NOINLINE ForkScheduler::Spawned ForkScheduler::withdraw(PushGuard guard,
                                                                          TaskSet& set) noexcept {
    count_down(&set);
    Producer::withdraw(pool_, guard);
    return Spawned::out_of_memory;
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
        return &other == &set || (!other.limiter && other.scope() && other.scope()->is_within(set));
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

THREADPOOL_DETAIL_NOINLINE void ForkScheduler::drop(Fork& fork) noexcept {
    pool_.shutdown().discard([this, &fork] {
        const Frame frame(nullptr, fork.set);
        fork.set->on_dropped();
        fork.task.destroy();
        count_down(set_of(frame));
    });
}

// The rest is the ForkScheduler as a TaskSource: which fork a worker takes next.

namespace {

constexpr auto any_set = [](const TaskSet& /*set*/) { return true; };

}  // namespace

void ForkScheduler::equip(Runner& runner) {
    auto local = std::make_unique<Local>();
    deques_.add(local->deque);
    runner.local = std::move(local);
}

std::size_t ForkScheduler::runnable(std::size_t enough) const noexcept {
    std::size_t count = injected_.size();
    deques_.find(DequeSet::all_bits, 0, [&count, enough](const WorkDeque& deque) {
        count += deque.size();
        return count >= enough;
    });
    return count;
}

bool ForkScheduler::has_task_before(std::int64_t key) const noexcept {
    const std::optional<Precedence> injected = injected_.best();
    return (injected && injected->key < key) ||
           deques_.find(DequeSet::all_bits, 0, [key](const WorkDeque& deque) {
               return deque.key() < key && deque.size() != 0;
           });
}

// Among equals, the deques go first unless the last task was theirs, and the worker's own goes
// before the others. Thieves start at different deques, so that they do not all meet at one.
std::optional<Precedence> ForkScheduler::peek(Runner& runner, bool was_last) noexcept {
    Local& self = local_of(runner);
    Precedence precedence{INT64_MAX, was_last && !self.last_was_injected ? UINT64_MAX : 0};
    self.victim = nullptr;
    const auto consider = [&self, &precedence, &runner](WorkDeque& deque) {
        if ((self.victim && deque.key() >= precedence.key) || deque.size() == 0) return false;
        if (const std::optional<Clock::time_point> end = deque.reservation()) {
            runner.reservation = end;
            return false;
        }
        self.victim = &deque;
        self.level = deque.priority();
        precedence.key = deque.key();
        return false;
    };
    consider(self.deque);
    ++self.searches;
    deques_.find(DequeSet::all_bits, self.deque.number() + 37 * self.searches, consider);
    const std::optional<Precedence> injected = injected_.best();
    if (self.victim && !(injected && *injected < precedence)) return precedence;
    self.victim = nullptr;
    self.level = injected ? injected->key : 0;
    return injected;
}

bool ForkScheduler::take(Runner& runner, bool insists, QueuedTask& proxy) noexcept {
    Local& self = local_of(runner);
    proxy.stamp = QueuedTask::proxy;
    if (self.victim) {
        if (!take_from_deque(self, insists)) return false;
    } else {
        Injected* const task = injected_.pop_best(self.level);
        if (task) proxy.stamp |= task->stamp;
        if (!unpack(task, self.fork)) return false;
    }
    self.last_was_injected = !self.victim;
    const auto run_it = [this, &runner] {
        Fork& fork = local_of(runner).fork;
        if (unlikely(fork.set->limiter)) {
            pass_to_limit(fork);
        } else {
            run(runner, fork);
        }
    };
    proxy.task.emplace<decltype(run_it)>(Cells{}, run_it);
    return true;
}

bool ForkScheduler::take_from_deque(Local& self, bool insists) noexcept {
    const auto as_good = [&self](const TaskSet& set) { return set.priority <= self.level; };
    if (self.oldest_first.is_due(self.deque)) {
        return next_in_rotation(self).steal_oldest(as_good, SIZE_MAX, self.fork);
    }
    if (self.victim != &self.deque) {
        return insists ? self.victim->steal_oldest(as_good, SIZE_MAX, self.fork)
                       : self.victim->try_steal_oldest(as_good, self.fork);
    }
    return (!has_won_by_age(self.level) && self.deque.pop(nullptr, self.fork)) ||
           self.deque.steal_oldest(as_good, SIZE_MAX, self.fork);
}

// A deque has the key of its oldest fork. If a new fork of that priority would have had to wait,
// only the oldest has earned its place.
bool ForkScheduler::has_won_by_age(std::int64_t priority) const noexcept {
    if (!pool_.ageing().is_on()) return false;
    const std::int64_t key = pool_.ageing().key({priority}).value;
    const std::optional<Precedence> injected = injected_.best();
    return pool_.queue().has_task_before(key, false) || (injected && injected->key < key) ||
           pool_.sources().has_task_before(key, this);
}

// Each deque of the chosen priority comes up in turn, however busy the others are.
WorkDeque& ForkScheduler::next_in_rotation(Local& self) const noexcept {
    const auto distance = [&self](const WorkDeque& deque) {
        return static_cast<const DequeSet::Member&>(deque).number() - self.last_in_rotation - 1;
    };
    WorkDeque* next = self.victim;
    deques_.find(DequeSet::all_bits, 0, [&](WorkDeque& deque) {
        const bool has_equals = deque.priority() == self.level && deque.size() != 0;
        if (has_equals && distance(deque) < distance(*next)) next = &deque;
        return false;
    });
    self.last_in_rotation += distance(*next) + 1;
    return *next;
}

// It takes no more than it first saw in each place.
void ForkScheduler::clear() noexcept {
    Fork fork;
    for (std::size_t left = injected_.size();
         left != 0 && unpack(injected_.pop_best(INT64_MAX), fork); --left) {
        drop(fork);
    }
    deques_.find(DequeSet::all_bits, 0, [this, &fork](WorkDeque& deque) {
        for (std::size_t left = deque.size(); left != 0 && deque.steal_oldest(any_set, 1, fork);
             --left) {
            drop(fork);
        }
        return false;
    });
}

// Those who wait for this thread's tasks may help with a new one. Nothing depends on it.
THREADPOOL_DETAIL_NOINLINE void ForkScheduler::wake_helpers() noexcept {
    for (const Frame* frame = Frame::innermost(); frame; frame = frame->outer()) {
        if (const Awaited* work = frame->work()) {
            ParkingLot::instance().unpark_if_alone(ParkingLot::key_of(work));
        }
    }
}

}  // namespace threadpool::detail
