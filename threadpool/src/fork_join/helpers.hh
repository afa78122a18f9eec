#pragma once

#include "../sync/first_error.hh"
#include "join.hh"

namespace threadpool::detail {

// Forks that offer to share work which the caller will otherwise do itself. One that is refused or
// dropped is not missed. They catch their own exceptions.
class Helpers final : public TaskSet {
public:
    // The calling thread is a Participant, with that runner.
    Helpers(Scheduler& pool, Runner& runner, Priority rank) noexcept
        : TaskSet(rank.value, Frame::innermost(), runner.deque.bit()),
          pool_(pool),
          runner_(runner) {}

    // For pthread_exit.
    ~Helpers() {
        if (!is_done()) Join(pool_, *this).abandon();
    }

    // Takes the task. A helper may call this too.
    [[gnu::always_inline]] void offer(ErasedTask& task) noexcept {
        const auto spawned = pool_.forks().spawn(*this, task, WorkDeque::Growth::forbidden);
        if (spawned != ForkScheduler::Spawned::yes) task.destroy();
    }

    // Throws std::runtime_error in a forked child, where the helpers' work is lost.
    [[gnu::always_inline]] void join() {
        if (!Join(pool_, *this).help(runner_)) throw_failure(nullptr);
    }

private:
    Scheduler& pool_;
    Runner& runner_;
};

}  // namespace threadpool::detail
