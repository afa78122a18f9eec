#pragma once

#include "../../detail/compiler.hh"
#include "../../executor.hh"
#include "../sync/first_error.hh"
#include "join.hh"

namespace threadpool::detail {

// Forks that offer to share work which the caller will otherwise do itself. One that is refused or
// dropped is not missed. They catch their own exceptions.
class Helpers final : public TaskSet {
public:
    // The calling thread is a Participant, with that runner.
    Helpers(Scheduler& pool, Runner& runner, const Executor& where) noexcept
        : TaskSet(where.priority().value, scheduler_of(where).limit(), Frame::innermost(),
                  runner.deque.bit()),
          pool_(pool),
          runner_(runner) {}

    // For pthread_exit.
    ~Helpers() {
        if (!is_done()) Join(pool_, *this).abandon();
    }

    // Takes the task, and is true if an inspector watches it. A helper may call this too.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool offer(ErasedTask& task) noexcept {
        const bool is_watched = pool_.watch_point().is_watched();
        if (is_watched) pool_.watch_point().wrap({priority}, task);
        if (!pool_.forks().offer(*this, task)) {
            WatchPoint::unwrap(task);
            task.destroy();
        }
        return is_watched;
    }

    // For a set of one offer, which is not watched and has nothing to destroy. True if nobody had
    // taken it. A guest runs it through join() instead, which makes that thread an insider
    // meanwhile.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool take_back() noexcept {
        Fork fork;
        if (pool_.is_forked_child() || !runner_.counts.is_running()) return false;
        if (!runner_.deque.pop(this, fork)) return false;
        forget_pending();
        pool_.forks().count_taken_back(runner_);
        return true;
    }

    // Throws std::runtime_error in a forked child, where the helpers' work is lost.
    THREADPOOL_DETAIL_NOINLINE void join() {
        if (!Join(pool_, *this).help(runner_)) throw_failure(nullptr);
    }

private:
    Scheduler& pool_;
    Runner& runner_;
};

}  // namespace threadpool::detail
