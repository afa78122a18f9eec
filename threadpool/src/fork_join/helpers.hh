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
    // The calling thread has that runner of the pool.
    THREADPOOL_DETAIL_ALWAYS_INLINE Helpers(Scheduler& owner, Runner& runner,
                                            const Executor& where) noexcept
        : TaskSet(&owner, where.priority().value, Limiter::of(scheduler_of(where).subqueue()),
                  Frame::innermost(), &ForkScheduler::deque_of(runner)),
          runner_(runner) {
        start_with_deque(ForkScheduler::deque_of(runner).bit());
    }

    // Some may be left if the thread is being unwound by pthread_exit.
    ~Helpers() {
        if (!is_done()) abandon();
    }

    // Takes the task, and is true if an inspector watches it. A helper may call this too. It gives
    // up where the deque would have to grow.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool offer(ErasedTask& task) noexcept {
        const Unwrapper unwrap = pool->watch_point().wrap({priority}, task);
        if ((!limiter && ForkScheduler::deque_of(*runner_for(pool)).is_full()) ||
            ForkScheduler::of(*pool).spawn(*this, task) != ForkScheduler::Spawned::yes) {
            unwrap(task);
            task.destroy();
        }
        return static_cast<bool>(unwrap);
    }

    // The same, but the deque grows. `origin` is as the Observer's.
    void insist(ErasedTask& task, const Origin* origin) noexcept;

    // For a helper that is inside no other task. A finished pool would not run it again, and has
    // nothing better to do. A guest would run no other task, but must keep to its workload's share.
    bool should_give_way() const noexcept {
        const bool is_wanted =
            pool->on_own_worker() && pool->should_give_way(pool->ageing().key({priority}).value);
        return (is_wanted || (limiter && limiter->has_had_its_time())) &&
               !pool->life().is_finished();
    }

    // For a set of one offer, which is not watched and has nothing to destroy. It is true if nobody
    // had taken that. A guest runs it through join() instead, which puts the thread inside the pool
    // meanwhile.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool take_back() noexcept {
        Fork fork;
        if (pool->is_forked_child() || !runner_.counts.is_running()) return false;
        if (!ForkScheduler::deque_of(runner_).pop(this, fork)) return false;
        forget_pending();
        pool->reporter().trace(Event::completed);
        runner_.counts.start_nested();
        runner_.counts.complete_nested();
        runner_.counts.release_nested();
        return true;
    }

    // Throws std::runtime_error in a forked child, where the helpers' work is lost.
    void join();

    // For a helper on a limit, once no work is left. The rest end in its turn, so that the caller
    // does not wait for each to come to the front of the line.
    void finish_the_rest() {
        while (Limiter::Taken* const other = limiter->take(*this, {Limiter::Pick::own, limiter})) {
            limiter->finish(*other, runner_for(pool), limiter, Turn::current());
        }
    }

private:
    THREADPOOL_DETAIL_NOINLINE void abandon() noexcept { Join(*this).abandon(); }

    Runner& runner_;
};

}  // namespace threadpool::detail
