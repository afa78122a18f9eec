// What is behind limit() and strand().
//
// Tasks wait in the limit's own *line*, and are counted as the pool's from the start. To run one, a
// thread needs a *permit*. For each free permit that has a task, an *invoker* waits in the pool's
// queue, or in the line of the limit outside this one. An invoker is in none of the counts, and
// belongs to no one task: it takes a permit and runs the oldest few. The invariant:
//
//     While a task is in line, an invoker is queued or a permit is taken.
//
// Locks are taken from an inner limit to an outer one, and then the queue's.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "../../options.hh"
#include "../queue/segment_queue.hh"
#include "../fork_join/task_set.hh"
#include "../sync/mutex.hh"
#include "../sync/padding.hh"
#include "../sched/thread_context.hh"

namespace threadpool::detail {

class Limit : public ListLinks<Limit> {
public:
    class Invoker;

    // With one reference. `outer` may be null.
    Limit(std::shared_ptr<Scheduler> pool, Limit* outer, std::size_t most) noexcept;
    Limit(const Limit&) = delete;
    Limit& operator=(const Limit&) = delete;

    // These pass null through.
    static Limit* retain(Limit* limit) noexcept {
        if (limit) limit->references_.fetch_add(1, std::memory_order_relaxed);
        return limit;
    }
    static void release(Limit* limit) noexcept {
        if (limit) release_chain(limit);
    }

    // The caller has counted the task, and wakes a worker if this says `queued`. Out of memory, the
    // task is still the caller's. Otherwise the limit may be gone when this returns.
    PushResult push(Priority priority, TaskSet* set, const QueuedTask& task) noexcept;

    // Any task of `set`, to be dropped.
    bool take(TaskSet& set, Fork& fork) noexcept;

    // A task of `set` to run, if the limit allows. Then the caller must make a Permit. If not, the
    // pool's waiters are woken when that may have changed.
    bool take_with_permit(TaskSet& set, bool may_pass_others, Fork& fork) noexcept;

    // The least of this limit and those outside it.
    std::size_t most() const noexcept;

    // A hint that a new task would need no place in the pool's queue.
    bool is_saturated() const noexcept;

    // Whether the calling thread has one of its permits.
    bool is_held() const noexcept;

private:
    friend class LimitList;
    friend class Permit;

    struct Place : ListLinks<Place> {};

    // `Injected` links it in its set's list, if it has a set.
    struct Entry : Injected, Place {
        Priority priority;
    };

    ~Limit() = default;

    static void release_chain(Limit* limit) noexcept;
    static Place* closed() noexcept;

    bool push_without_lock(Entry& entry) noexcept;
    void invoke(Priority priority);
    bool run_a_few(Priority priority);
    Entry* take_next(Priority at_least) noexcept;
    void run(Entry& entry);
    bool acquire_permit() noexcept;
    bool give_up(std::uint32_t Limit::*count, bool can_invoke) noexcept;
    void drop_line() noexcept;

    bool has_free_permit() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return running_ + invokers_ < most_;
    }
    bool acquire_permit_locked() noexcept THREADPOOL_REQUIRES(mutex_);
    void append(Place* newest) noexcept THREADPOOL_REQUIRES(mutex_);
    void collect() noexcept THREADPOOL_REQUIRES(mutex_);
    void close_intake() noexcept THREADPOOL_REQUIRES(mutex_);
    void open_intake_if_saturated() noexcept THREADPOOL_REQUIRES(mutex_);
    PushResult queue_invoker(Priority priority) noexcept THREADPOOL_REQUIRES(mutex_);
    Entry& oldest() const noexcept THREADPOOL_REQUIRES(mutex_);
    Entry& remove(Entry& entry) noexcept THREADPOOL_REQUIRES(mutex_);

    const std::shared_ptr<Scheduler> pool_;
    Limit* const outer_;  // Retained.
    std::atomic<std::uint32_t> references_{1};
    const std::uint32_t most_;

    // While every permit is spoken for, producers take no lock. They push on this stack, and the
    // lock's holder moves it to the line. At other times it is closed().
    Atomic<Place*> intake_{closed()};

    Mutex mutex_;
    IntrusiveList<Place> line_ THREADPOOL_GUARDED_BY(mutex_);
    std::uint32_t running_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::uint32_t invokers_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    bool has_waiter_ THREADPOOL_GUARDED_BY(mutex_) = false;
};

// Owns the permits that the calling thread has just taken: of a limit, and of those outside it, as
// far as one that the thread already held. The caller keeps the limit alive.
class Permit {
public:
    explicit Permit(Limit& limit) noexcept
        : limit_(&limit), outer_(std::exchange(ThreadContext::current().permit, this)) {}
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit();

    // The caller gives them up instead.
    void disown() noexcept { is_owner_ = false; }

private:
    friend class Limit;

    Limit* const limit_;
    const Permit* const outer_;
    bool is_owner_ = true;
};

// A pool's limits, so that it can drop their tasks.
class LimitList {
public:
    bool empty() const noexcept { return !in_use_.load(std::memory_order_acquire); }

    void add(Limit& limit) noexcept;
    void remove(Limit& limit) noexcept;
    void drop_tasks() noexcept;

    // Those that are in the pool's queue or on a worker. Each needs a worker as a task does, even
    // while its limit has no task, since one can come without a wakeup.
    std::size_t invokers() const noexcept { return invokers_.load(std::memory_order_seq_cst); }
    void add_invoker() noexcept { invokers_.fetch_add(1, std::memory_order_seq_cst); }
    void remove_invoker() noexcept { invokers_.fetch_sub(1, std::memory_order_seq_cst); }

private:
    Limit* retain_next_with_tasks(const Limit* last) noexcept;

    std::atomic<bool> in_use_{false};  // Written under mutex_.
    Mutex mutex_;                      // Taken before a limit's.
    IntrusiveList<Limit> limits_ THREADPOOL_GUARDED_BY(mutex_);
    alignas(false_sharing_range) Atomic<std::size_t> invokers_{0};
};

// A task on its way through Scheduler::submit to a limit.
struct LimitedTask {
    Limit& limit;
    QueuedTask& task;
};

}  // namespace threadpool::detail
