#pragma once

#include <cstdint>
#include <utility>

#include "../../detail/compiler.hh"
#include "../../detail/waiting/awaited.hh"
#include "../os/intrinsics.hh"
#include "../sched/thread_context.hh"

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
        if (frame ? frame->pool_ != pool : context.owner != pool || !context.slot) return false;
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

}  // namespace threadpool::detail
