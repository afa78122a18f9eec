#pragma once

#include <cstdint>
#include <utility>

#include "../../detail/compiler.hh"
#include "../os/intrinsics.hh"
#include "../fork_join/task_set.hh"
#include "../sched/runners.hh"
#include "../sched/thread_context.hh"

namespace threadpool::detail {

// A stretch of a thread's stack in which it works for a pool: a worker's loop, a guest's visit, or
// one fork. A frame cannot end before those inside it, so it is waiting for all that they wait for.
class Frame {
public:
    // `runner` is null if the frame runs no task. If `set` is not null, the frame holds one of its
    // pending counts.
    THREADPOOL_DETAIL_ALWAYS_INLINE Frame(Runner* runner, TaskSet* set) noexcept
        : runner_(runner),
          set_(set),
          base_(os::stack_address()),
          outer_(std::exchange(ThreadContext::current().frame, this)) {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { ThreadContext::current().frame = outer_; }

    static Frame* innermost() noexcept { return ThreadContext::current().frame; }

    // The calling thread's, or null.
    static Runner* runner_for(const Scheduler& pool) noexcept {
        for (const Frame* frame = innermost(); frame; frame = frame->outer_) {
            if (frame->runner_ && frame->runner_->pool == &pool) return frame->runner_;
        }
        return nullptr;
    }

    // The innermost frame, if it runs tasks of `pool` and `object` is on the stack inside it.
    THREADPOOL_DETAIL_ALWAYS_INLINE static const Frame* holding(const void* object,
                                                                const Scheduler* pool) noexcept {
        const Frame* const frame = innermost();
        if (!frame || !frame->runner_ || frame->runner_->pool != pool) return nullptr;
        const std::uintptr_t top = os::stack_address();
        const std::uintptr_t length = frame->base_ - top;
        const bool inside = reinterpret_cast<std::uintptr_t>(object) - top < length;
        return inside && length <= longest ? frame : nullptr;
    }

    Runner* runner() const noexcept { return runner_; }
    Frame* outer() const noexcept { return outer_; }

    // Null once the frame's own user code has destroyed the set.
    TaskSet* set() const noexcept { return set_.load(std::memory_order_relaxed); }
    void forget_set() noexcept { set_.store(nullptr, std::memory_order_relaxed); }

    // True if this frame, or one outside it, is a task of `wanted`. Any thread may ask.
    bool is_within(const TaskSet& wanted) const noexcept {
        for (const Frame* frame = this; frame; frame = frame->outer_) {
            if (frame->set() == &wanted) return true;
        }
        return false;
    }

private:
    // Further from its base, the thread may be on a fiber's stack, which can outlive the frame.
    static constexpr std::uintptr_t longest = std::uintptr_t{64} * 1024;

    Runner* const runner_;
    Atomic<TaskSet*> set_;
    const std::uintptr_t base_;
    Frame* const outer_;
};

}  // namespace threadpool::detail
