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

class Awaited;
struct Runner;
class Permits;
struct Refusal;
class Wait;

// What the rest of the library knows of a limit: a queue that lets only a few of its tasks run at
// once, each with a *permit*. Limiters nest, and a task needs a permit of its own limiter and of
// each one outside that.
//
// The pool admits and counts a task as it would any other, and then pushes it here. The limiter
// gets it run through proxies or a TaskSource, and dropped through TaskSource::clear().
//
// Whoever has a reference to a limiter also keeps its pool alive.
class Limiter {
public:
    // A thread that wants a place for one task.
    struct Applicant {
        Deadline deadline;
        bool may_overfill;
        bool is_under_way;               // The task carries on work that was let in earlier.
        FunctionRef<bool()> is_welcome;  // Whether the pool's phase still lets the thread submit.
        const Stoppable* stop;           // Its stop ends a wait for room. It may be null.
    };

    // What the limiter has noted of an applicant, since another thread may push its task.
    struct Pass {
        static constexpr std::uint32_t nowhere = UINT32_MAX;

        std::uint32_t new_from = nowhere;  // The task is new work at this depth, and further in.
        std::uint8_t generation = 0;
        bool has_place = false;  // It counts towards the bound that the limiter has from its pool.
    };

    Limiter(const Limiter&) = delete;
    Limiter& operator=(const Limiter&) = delete;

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
    // caller's. Otherwise the limiter may be gone when this returns.
    virtual PushResult push(Priority priority, const QueuedTask& task, Pass pass) noexcept = 0;

    // A hint that a new task would take no place in the pool's queue, and so need not wait for one.
    virtual bool is_saturated() const noexcept = 0;

    // These count a task that the pool has counted as rejected, or as failed after it has ended.
    virtual void count_rejection() noexcept = 0;
    virtual void count_failure() noexcept = 0;

    // The most tasks that it lets run at once.
    virtual std::size_t width() const noexcept = 0;

    // The rest are for threads that wait for one of its tasks.

    // A task that has been taken, with its permits.
    struct Taken;

    enum class Pick : std::uint8_t {
        own,           // The oldest task of the awaited work, wherever it is in the queue.
        own_if_first,  // That task, only if no other is ahead of it.
        first,         // Whichever task is first, if the awaited work has one in the queue.
    };

    struct Request {
        bool operator==(const Request& other) const noexcept {
            return pick == other.pick && held == other.held && only_if_full == other.only_if_full;
        }

        Pick pick;

        // The waiter has the permits of this limiter and of those outside it. It may be null.
        const Limiter* held = nullptr;

        // The waiter takes nothing while the workers could get all the permits themselves.
        bool only_if_full = false;

        bool is_to_drop = false;
    };

    // Queues a task of `work`, and is otherwise as push(). That treats an AwaitedProxy so. If the
    // caller is about to wait, no worker is asked for until it takes a task or stops trying.
    virtual PushResult push_for(Awaited& work, Priority priority, const QueuedTask& task,
                                bool is_about_to_wait) noexcept = 0;

    // For a waiter that has taken nothing. Returns false if the work has no task here.
    virtual bool leave_to_workers(const Awaited& work) noexcept = 0;

    // A hint that workloads are competing for workers. A task must then do all its waiting here,
    // where that counts towards its share.
    virtual bool counts_waits() const noexcept = 0;

    // Returns null if the work has no task here, or the request cannot be met now. In the second
    // case it leaves a Refusal with `wait`, unless that is null, and gives it news when the request
    // could be met. It runs no user code.
    virtual Taken* take(Awaited& work, const Request& request, Wait* wait) noexcept = 0;
    virtual void forget(Refusal& refusal) noexcept = 0;

    // Runs the task, or drops it if `runner` is null, and gives its permits back. `held` is the
    // request's, and `lender` has those permits.
    virtual void finish(Taken& task, Runner* runner, const Limiter* held,
                        const Permits* lender) = 0;

    // Whether the calling thread's task, which is one of this limiter's, has had a workload's time
    // for long enough that it should give way if it can.
    virtual bool has_had_its_time() noexcept = 0;

    // As take() and finish(), for a task that is to be dropped, which needs no permit.
    Taken* take_to_drop(Awaited& work) noexcept {
        return take(work, {Pick::own, this, false, true}, nullptr);
    }
    void drop(Taken& task) noexcept { finish(task, nullptr, this, nullptr); }

    // The innermost limiter that is, or is outside, both this one and `other`. It may be null.
    const Limiter* shared_with(const Limiter* other) const noexcept {
        const Limiter* one = this;
        while (one && other && one != other) {
            const Limiter*& inner = one->depth > other->depth ? one : other;
            inner = inner->outer;
        }
        return one == other ? one : nullptr;
    }

    Limiter* const outer;
    const std::uint32_t depth;  // This many are outside it.

protected:
    // It starts with one reference.
    explicit Limiter(Limiter* parent) noexcept
        : outer(parent), depth(parent ? parent->depth + 1 : 0) {}
    ~Limiter() = default;

    // Returns true if that was the last.
    bool drop_reference() noexcept {
        return references_.fetch_sub(1, std::memory_order_acq_rel) == 1;
    }

    virtual void destroy() noexcept = 0;

private:
    std::atomic<std::uint32_t> references_{1};
};

class Scheduler;

// What until() and keep_alive() add to all that one Executor and its copies submit. Once they have
// stopped, the handle's tasks are to be discarded.
class Conditions : public Stoppable {
public:
    Conditions(const Conditions&) = delete;
    Conditions& operator=(const Conditions&) = delete;

    void retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept {
        if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
    }

    // Whether the pool accepts the handle's tasks while it is ending.
    virtual bool keeps_alive() const noexcept = 0;

    // Gives `submit` the task or a proxy for it, and returns its result. Out of memory, it is false
    // without that call. If it is false, the task is still the caller's.
    virtual bool pass(Scheduler& pool, Limiter* limiter, QueuedTask& task,
                      FunctionRef<bool(QueuedTask&)> submit) noexcept = 0;

protected:
    Conditions() = default;  // It starts with one reference.
    virtual ~Conditions() = default;

private:
    std::atomic<std::size_t> references_{1};
};

}  // namespace threadpool::detail
