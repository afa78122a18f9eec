// What the calling thread is doing for the pools.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>

#include "../sync/primitives.hh"
#include "idle_workers.hh"

namespace threadpool::detail {

class InsidePool;
class Scheduler;

// What yield() needs to know of a task that a limit is running. The queue has seen only a proxy.
struct LimitedRun {
    std::int64_t priority;

    // Whether a sibling of one of its workloads is waiting, and is owed time.
    FunctionRef<bool()> owes_sibling;
};

// Each thread has one.
struct ThreadContext {
    static ThreadContext& current() noexcept { return per_thread<ThreadContext>(); }

    // The pool whose join waits for this thread.
    Scheduler* owner = nullptr;

    // These are set from before the worker's start hook until after its stop hook. All its tasks
    // run further in on the stack than `stack_base`.
    WorkerRecord* worker = nullptr;
    std::uintptr_t stack_base = 0;

    const InsidePool* innermost = nullptr;
    const LimitedRun* limited = nullptr;  // It is the innermost.

    // It is set on a background worker, and not on that worker's deputy.
    bool is_background = false;
};

// An address that no other running thread gets.
inline const void* this_thread_id() noexcept {
    return &ThreadContext::current();
}

// Marks user code that a pool is waiting for, on any thread. If that code waited for the pool in
// turn, it would wait for itself.
class InsidePool {
public:
    enum class Kind : unsigned char {
        dropping,   // The thread destroys discarded tasks.
        reserved,   // It submits a task that is sure of a place in the queue.
        visiting,   // It is a guest, and has `runner`.
        invited,    // The pool accepts what it submits, even while it is ending.
        resuming,   // The same for a Task's next step, and even while the pool is being destroyed.
        finishing,  // It is in finish(), which destroys none of the pool's tasks.
    };

    // Makes the error for the future of a dropped task.
    using Reason = std::exception_ptr (*)() noexcept;

    // An invitation may be to whichever pool the thread submits to.
    static constexpr std::nullptr_t any_pool = nullptr;
    InsidePool(std::nullptr_t /*any_pool*/, Kind kind) noexcept
        : kind_(kind), outer_(std::exchange(ThreadContext::current().innermost, this)) {}

    InsidePool(Scheduler& pool, Kind kind, Runner* runner = nullptr, Reason why = nullptr) noexcept
        : pool_(&pool),
          kind_(kind),
          runner_(runner),
          reason_(why),
          outer_(std::exchange(ThreadContext::current().innermost, this)) {}
    InsidePool(const InsidePool&) = delete;
    InsidePool& operator=(const InsidePool&) = delete;
    ~InsidePool() { ThreadContext::current().innermost = outer_; }

    // The innermost such mark on the calling thread, or null. `pool` is only compared.
    static const InsidePool* find(const Scheduler* pool, Kind kind) noexcept {
        const InsidePool* mark = ThreadContext::current().innermost;
        while (mark && (mark->pool_ != pool || mark->kind_ != kind)) mark = mark->outer_;
        return mark;
    }

    // The pool whose tasks the calling thread is running or dropping, or null. It is alive.
    static Scheduler* current_pool() noexcept;

    Runner* runner() const noexcept { return runner_; }
    Reason reason() const noexcept { return reason_; }  // Null stands for a broken promise.

private:
    Scheduler* pool_ = nullptr;
    Kind kind_;
    Runner* runner_ = nullptr;
    Reason reason_ = nullptr;
    const InsidePool* outer_;
};

// In these two, `pool` is only compared.

// The calling thread's runner, as a worker or a guest of the pool, or null.
inline Runner* runner_for(const Scheduler* pool) noexcept {
    const ThreadContext& context = ThreadContext::current();
    if (context.owner == pool && context.worker) return &context.worker->runner;
    const InsidePool* const visit = InsidePool::find(pool, InsidePool::Kind::visiting);
    return visit ? visit->runner() : nullptr;
}

// True on the pool's worker, and on a guest that is inside one of its tasks.
inline bool is_inside(const Scheduler* pool) noexcept {
    const Runner* const runner = runner_for(pool);
    return ThreadContext::current().owner == pool || (runner && runner->counts.is_running());
}

}  // namespace threadpool::detail
