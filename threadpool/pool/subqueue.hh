// What a feature can put between an Executor and its pool.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../base/deadline.hh"
#include "../base/utility.hh"
#include "../event.hh"
#include "../options.hh"
#include "../queue/erased_task.hh"
#include "../queue/segment_queue.hh"
#include "../sync/sleep.hh"

namespace threadpool::detail {

// How a feature puts a queue of its own between an Executor and the pool.

// The pool admits and counts a task as it would any other, and then pushes it here. The subqueue
// gets it run through proxies or a TaskSource, and dropped through TaskSource::clear().
//
// Whoever has a reference to a subqueue also keeps its pool alive.
class Subqueue {
public:
    // A thread that wants a place for one task.
    struct Applicant {
        Deadline deadline;
        bool may_overfill;
        bool is_under_way;               // The task carries on work that was let in earlier.
        FunctionRef<bool()> is_welcome;  // Whether the pool's phase still lets the thread submit.
        const Stoppable* stop;           // Its stop ends a wait for room. It may be null.
    };

    // What the subqueue has noted of an applicant, since another thread may push its task.
    struct Pass {
        static constexpr std::uint32_t nowhere = UINT32_MAX;

        std::uint32_t new_from = nowhere;  // The task is new work at this depth, and further in.
        std::uint8_t generation = 0;
        bool has_place =
            false;  // The task counts towards the bound that the subqueue has from its pool.
    };

    Subqueue(const Subqueue&) = delete;
    Subqueue& operator=(const Subqueue&) = delete;

    void retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept {
        if (drop_reference()) destroy();
    }

    // Whether each task must be admitted here, before the pool admits it.
    virtual bool admits_tasks() noexcept = 0;

    // A pass is used up by a push that succeeds, or else by withdraw().
    virtual std::optional<Pass> admit(const Applicant& applicant) noexcept = 0;
    virtual void withdraw(Pass pass) noexcept = 0;

    // The caller wakes a worker if this says `queued`. Out of memory, the task is still the
    // caller's. Otherwise the subqueue may be gone when this returns.
    virtual PushResult push(Priority priority, const QueuedTask& task, Pass pass) noexcept = 0;

    // A hint that a new task would take no place in the pool's queue, and so need not wait for one.
    virtual bool is_saturated() const noexcept = 0;

    // These count a task that the pool has counted as rejected, or as failed after it has ended.
    virtual void count_rejection() noexcept = 0;
    virtual void count_failure() noexcept = 0;

    // The most tasks that it lets run at once.
    virtual std::size_t width() const noexcept = 0;

protected:
    // It starts with one reference.
    Subqueue() = default;
    ~Subqueue() = default;

    // Returns true if that was the last.
    bool drop_reference() noexcept {
        return references_.fetch_sub(1, std::memory_order_acq_rel) == 1;
    }

    virtual void destroy() noexcept = 0;

private:
    std::atomic<std::uint32_t> references_{1};
};

// How a feature sets conditions on all that one Executor and its copies submit.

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
