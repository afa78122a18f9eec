// The ForkScheduler as a TaskSource: which fork a worker takes next.

#include <cstdint>
#include <memory>
#include <optional>

#include "fork_scheduler.hh"

namespace threadpool::detail {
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
    const std::optional<Claim> injected = injected_.best();
    return (injected && injected->key < key) ||
           deques_.find(DequeSet::all_bits, 0, [key](const WorkDeque& deque) {
               return deque.key() < key && deque.size() != 0;
           });
}

// Among equals, the deques go first unless they had the last turn, and the worker's own goes before
// the others. Thieves start at different deques, so that they do not all meet at one.
std::optional<Claim> ForkScheduler::peek(Runner& runner, bool had_turn) noexcept {
    Local& self = local_of(runner);
    Claim claim{INT64_MAX, had_turn && !self.last_was_injected ? UINT64_MAX : 0};
    self.victim = nullptr;
    const auto consider = [&self, &claim](WorkDeque& deque) {
        if ((!self.victim || deque.key() < claim.key) && deque.size() != 0) {
            self.victim = &deque;
            self.level = deque.priority();
            claim.key = deque.key();
        }
        return false;
    };
    consider(self.deque);
    deques_.find(DequeSet::all_bits, self.deque.number() + 37 * ++self.searches, consider);
    const std::optional<Claim> injected = injected_.best();
    if (self.victim && !(injected && *injected < claim)) return claim;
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
    const auto run_it = [this, &runner] { run(runner, local_of(runner).fork); };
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
// the turn belongs to the oldest.
bool ForkScheduler::has_won_by_age(std::int64_t priority) const noexcept {
    if (!pool_.ageing().is_on()) return false;
    const std::int64_t key = pool_.ageing().key({priority}).value;
    const std::optional<Claim> injected = injected_.best();
    return pool_.queue().has_task_before(key, false) || (injected && injected->key < key) ||
           pool_.sources().find([this, key](const TaskSource& other) {
               return &other != this && other.has_task_before(key);
           });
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

}  // namespace threadpool::detail
