// How a feature sets conditions on all that one Executor and its copies submit.
#pragma once

#include <atomic>
#include <cstddef>

#include "../../detail/erased_task.hh"
#include "../../detail/function_ref.hh"
#include "../sync/stoppable.hh"

namespace threadpool::detail {

class Scheduler;
class Subqueue;

// Once they have stopped, the handle's tasks are to be discarded.
class Terms : public Stoppable {
public:
    Terms(const Terms&) = delete;
    Terms& operator=(const Terms&) = delete;

    void retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept {
        if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
    }

    // Whether the pool accepts the handle's tasks while it is ending.
    virtual bool keeps_alive() const noexcept = 0;

    // Gives `submit` the task or a proxy for it, and returns its result. Out of memory, it is false
    // without that call. If it is false, the task is still the caller's.
    virtual bool pass(Scheduler& pool, Subqueue* subqueue, QueuedTask& task,
                      FunctionRef<bool(QueuedTask&)> submit) noexcept = 0;

protected:
    Terms() = default;  // It starts with one reference.
    virtual ~Terms() = default;

private:
    std::atomic<std::size_t> references_{1};
};

}  // namespace threadpool::detail
