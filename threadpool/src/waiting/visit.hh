#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "../../detail/compiler.hh"
#include "../../detail/no_destructor.hh"
#include "../sched/scheduler.hh"
#include "frame.hh"

namespace threadpool::detail {

// Gives the calling thread a runner for a pool: the one that it has, or else a guest's.
class Visit {
public:
    THREADPOOL_DETAIL_ALWAYS_INLINE explicit Visit(Scheduler& pool) noexcept
        : runner_(runner_for(&pool)) {
        if (!runner_) borrow(pool);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
        if (guest_) leave();
    }

    // It is null if out of memory.
    Runner* runner() const noexcept { return runner_; }

private:
    struct AsGuest {
        AsGuest(Scheduler& host, Runners::Guest& guest) noexcept
            : pool(host.shared_from_this()),
              runner(guest),
              inside(host, InsidePool::Kind::visiting, &guest),
              frame(&host, nullptr) {}

        std::shared_ptr<Scheduler> pool;
        Runners::Guest& runner;
        InsidePool inside;
        Frame frame;
    };

    THREADPOOL_DETAIL_NOINLINE void borrow(Scheduler& pool) noexcept {
        Runners::Guest* const guest = pool.runners().borrow();
        if (guest) guest_.emplace(pool, *guest);
        runner_ = guest;
    }

    // The pool may have been keeping its last worker for a task that the guest has run.
    THREADPOOL_DETAIL_NOINLINE void leave() noexcept {
        if (guest_->pool->is_forked_child()) return keep_for_ever(std::move(guest_->pool));
        guest_->runner.release();
        guest_->pool->workers().review();
    }

    Runner* runner_;
    std::optional<AsGuest> guest_;
    DestroyOnExit on_exit_{*this};
};

// The calling thread's runner, if the thread is inside the pool, or else null. `pool` is only
// compared.
inline Runner* runner_inside(const Scheduler* pool) noexcept {
    return is_inside(pool) ? runner_for(pool) : nullptr;
}

// A waiter calls it after each task that it has run. If the waiter is in no task of the pool
// itself, that one may have been the pool's last.
inline void after_helping(Scheduler& pool, const Runner& runner) noexcept {
    if (!runner.counts.is_running()) pool.shutdown().on_maybe_idle();
}

}  // namespace threadpool::detail
