// Defined in src/async/continuation.ipp.
#pragma once

#include "../function_ref.hh"

namespace threadpool::detail {

class FutureState;

// What happens when a future is ready.
class alignas(8) Continuation {
public:
    // If this makes another future ready, it returns that one's continuation and does not call it.
    // So a chain of any length needs no stack.
    virtual Continuation* resume() noexcept = 0;

    // In place of resume(), if all that would do is submit a task. It runs no user code, and is
    // false if it has done nothing.
    virtual bool try_submit() noexcept { return false; }

    // It will be resumed later, when whatever made its source ready may be gone.
    virtual void on_delayed() noexcept {}

    // If resume() goes on with a coroutine's body, this is what the coroutine awaits.
    virtual FutureState* awaited_by_coroutine() noexcept { return nullptr; }

    Continuation* next_deferred = nullptr;
    bool source_failed = false;

protected:
    ~Continuation() = default;
};

// Until one returns null. `first` may be null.
void run_continuations(Continuation* first) noexcept;

// For a continuation that has several to follow it. They run, last first, once it has returned.
void defer_continuation(Continuation& continuation) noexcept;
void run_deferred_continuations() noexcept;

}  // namespace threadpool::detail
