// How a feature makes work that has yet to come to a pool a part of that pool's shutdown.
#pragma once

#include <cstdint>
#include <exception>

#include "../../detail/function_ref.hh"
#include "../queue/life_cycle.hh"

namespace threadpool::detail {

// What a thread may wait for a pool to be.
enum class Goal : std::uint8_t {
    idle,     // It is what wait() waits for.
    drained,  // An ending pool may end.
};

// Who drops the work that can no longer run, when a pool stops.
enum class Dropper : std::uint8_t { caller, another_thread };

// The caller of each method keeps the scheduler alive, and holds no lock but where it says so.
class Dependents {
public:
    Dependents() = default;
    Dependents(const Dependents&) = delete;
    Dependents& operator=(const Dependents&) = delete;
    virtual ~Dependents() = default;

    // Whether `is_quiescent()` was true at a moment when nothing held the pool back from the goal.
    // It takes no lock, and may be called under one.
    virtual bool has_reached(Goal goal, FunctionRef<bool()> is_quiescent) const noexcept = 0;

    // Call it after each change to `ending`, or to a later phase.
    virtual void on_stop(Phase phase, Dropper dropper) noexcept = 0;

    // The pool's destructor has begun to run what is queued.
    virtual void on_closing() noexcept = 0;

    // These two are for such a destructor. They cover the work that an ending pool would wait for.
    virtual bool has_any() noexcept = 0;
    virtual void drop_all() noexcept = 0;

    // Drops what on_stop() has left, if it could make no thread for that.
    virtual void clear_if_unattended() noexcept = 0;

    // Drops what can no longer run, and is true if no other thread is still doing so. The pool's
    // thread_changes() is notified when that may have changed.
    virtual bool clear() noexcept = 0;

    // Whether a task that threw `error` has only obeyed the pool's own stop token.
    virtual bool excuses(const std::exception_ptr& error) const noexcept = 0;

    // Call it once no task can be running any more.
    virtual void on_joined() noexcept = 0;
};

}  // namespace threadpool::detail
