// Records which pools and tasks a thread's stack is inside.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "../os/intrinsics.hh"
#include "../pool/scheduler.hh"
#include "../pool/thread_context.hh"
#include "awaited.hh"

namespace threadpool::detail {

class Wait;

// A stretch of a thread's stack: a task that others may be waiting for, a guest's visit, or a wait
// that has been opened. A frame cannot end before those inside it, so it is waiting for all that
// they wait for.
class Frame {
public:
    // The thread has a runner of `pool`, unless that is null. `work` lives as long as the frame
    // does, or until forget_work().
    THREADPOOL_DETAIL_ALWAYS_INLINE Frame(const Scheduler* pool, Awaited* work,
                                          Wait* wait = nullptr) noexcept
        : pool_(pool),
          work_(work),
          wait_(wait),
          base_(os::stack_address()),
          outer_(std::exchange(per_thread<Frame*>(), this)) {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { per_thread<Frame*>() = outer_; }

    // The calling thread's, or null.
    static Frame* innermost() noexcept { return per_thread<Frame*>(); }

    // Whether `object` is on the stack of the task that the calling thread is running for `pool`.
    // If so, it ends before the innermost frame does, and before the thread leaves the pool.
    THREADPOOL_DETAIL_ALWAYS_INLINE static bool holds(const void* object,
                                                      const Scheduler* pool) noexcept {
        const Frame* const frame = innermost();
        const ThreadContext& context = ThreadContext::current();
        if (frame ? frame->pool_ != pool : context.owner != pool || !context.worker) return false;
        const std::uintptr_t top = os::stack_address();
        const std::uintptr_t length = (frame ? frame->base_ : context.stack_base) - top;
        return reinterpret_cast<std::uintptr_t>(object) - top < length && length <= longest;
    }

    Frame* outer() const noexcept { return outer_; }
    const Scheduler* pool() const noexcept { return pool_; }
    Wait* wait() const noexcept { return wait_; }

    // It is null if the frame is no task, or once the task has destroyed the work it belongs to.
    Awaited* work() const noexcept { return work_.load(std::memory_order_relaxed); }

    // Whether this frame, or one outside it, is a task of `wanted`. Any thread may ask.
    bool is_within(const Awaited& wanted) const noexcept {
        const Frame* frame = this;
        while (frame && frame->work() != &wanted) frame = frame->outer_;
        return frame != nullptr;
    }

private:
    friend class WaitGraph;

    // Further from its base, the thread may be on a fiber's stack, which can outlive the frame.
    static constexpr std::uintptr_t longest = std::uintptr_t{64} * 1024;

    const Scheduler* const pool_;
    Atomic<Awaited*> work_;
    Wait* const wait_;
    const std::uintptr_t base_;
    Frame* const outer_;

    // The next in the WaitGraph's search, under its lock. It is null outside a search.
    mutable const Frame* next_found_ = nullptr;
};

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
        if (guest_->pool->is_forked_child()) {
            keep_for_ever(std::move(guest_->pool));
            return;
        }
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
