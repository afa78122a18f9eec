#pragma once

#include <utility>

#include "../sync/primitives.hh"
#include "worker_slot.hh"

namespace threadpool::detail {

class Borrower;
class Frame;
class InsidePool;
class Lender;
class Permit;
class Scheduler;

// What the calling thread is doing for the pools.
struct ThreadContext {
    static ThreadContext& current() noexcept { return per_thread<ThreadContext>(); }

    Scheduler* owner = nullptr;  // The pool whose join waits for this thread.
    WorkerSlot* slot = nullptr;  // From before its start hook until after its stop hook.
    const InsidePool* innermost = nullptr;
    Frame* frame = nullptr;
    const Permit* permit = nullptr;  // The innermost.
    const Lender* lender = nullptr;  // Whose thread this is.
    Borrower* borrower = nullptr;    // While this thread counts against the lender's budget.
    bool has_spare = false;          // Inside a Blocking scope that its pool knows of.
};

// Marks user code that a pool is waiting for, on any thread. If that code waited for the pool in
// turn, it would wait for itself.
class InsidePool {
public:
    enum class Kind : unsigned char {
        dropping,  // The destructors of discarded tasks.
        reserved,  // The submission of a task that is sure of a place in the queue.
    };

    InsidePool(const Scheduler& pool, Kind kind) noexcept
        : pool_(&pool),
          kind_(kind),
          outer_(std::exchange(ThreadContext::current().innermost, this)) {}
    InsidePool(const InsidePool&) = delete;
    InsidePool& operator=(const InsidePool&) = delete;
    ~InsidePool() { ThreadContext::current().innermost = outer_; }

    static bool is(const Scheduler& pool, Kind kind) noexcept {
        for (const auto* scope = ThreadContext::current().innermost; scope; scope = scope->outer_) {
            if (scope->pool_ == &pool && scope->kind_ == kind) return true;
        }
        return false;
    }

private:
    const Scheduler* pool_;
    Kind kind_;
    const InsidePool* outer_;
};

}  // namespace threadpool::detail
