// What is behind limit(), strand() and Workload.
//
// Tasks wait in a limit's own queue, and are counted as the pool's from the start. Limits form
// trees. An inner limit that has a task and a free permit has a place in the queue of the one
// outside it. Inner workloads share one such place, and a FairQueue orders them.
//
// The OutermostLimit has the tree's one lock, and asks the pool for workers. That lock is taken
// after Admission's and the WaitGraph's, and before the LimitSource's and the RunQueue's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "../sync/mutex.hh"
#include "../waiting/awaited.hh"
#include "../waiting/permits.hh"
#include "../waiting/precedence_heap.hh"
#include "../workload/account.hh"

namespace threadpool::detail {

class Limit;
class LimitSource;
class OutermostLimit;

// A place in a limit's queue. If `limit` is that limit, the place is a task's. If it is another, it
// is that inner limit's. If it is null, the place is the inner workloads'.
struct QueuePlace : ListLinks<QueuePlace> {
    Limit* limit = nullptr;
};

// What a thread must do for a change to a tree, once it has released the lock. See
// LimitSource::notify().
struct Notifications {
    bool wakes_worker = false;
    bool has_new_proxy = false;
    bool wakes_all_waiters = false;
    ParkingLot::Key waiter = 0;  // One waiter to wake, or 0.
};

// This is all that a worker reads of a task while it holds the tree's lock, so it is kept together.
struct TaskPlace : QueuePlace {
    Awaited* work;  // It is null unless a waiter may take the task.
    Priority priority;
    std::int64_t key;
};

// A task in a limit. It lives in a cell. A tree is listed through one of its tasks' heap nodes.
struct Limiter::Taken : TaskPlace, Awaited::Link, PrecedenceHeap::Node {
    // In a workload, the cell goes on with these, for the ChargedTask.
    WaitReading* readings() noexcept { return reinterpret_cast<WaitReading*>(this + 1); }

    QueuedTask queued;
    Notifications owed;  // A waiter that has taken the task owes these.
    Pass pass;

    // These are for a task in a workload. Only new work has an arrival.
    bool is_shed = false;
    Clock::time_point arrival;
};

class Limit : public Limiter, public ListLinks<Limit> {
public:
    using Entry = Taken;

    // The result of these two has one reference. `parent` may be null. They throw std::bad_alloc.
    static Limit& make(Scheduler& pool, Limit* parent, std::size_t permits);
    static Limit& make_workload(Scheduler& pool, Limit* parent, Priority priority,
                                const WorkloadOptions& options);

    bool admits_tasks() noexcept final;
    std::optional<Pass> admit(const Applicant& applicant) noexcept final;
    void withdraw(Pass pass) noexcept final;
    PushResult push(Priority priority, const QueuedTask& task, Pass pass) noexcept final;
    bool has_had_its_time() noexcept final;
    bool is_saturated() const noexcept final;
    void count_rejection() noexcept final;
    void count_failure() noexcept final;
    std::size_t width() const noexcept final;
    PushResult push_for(Awaited& work, Priority priority, const QueuedTask& task,
                        bool is_about_to_wait) noexcept final;
    bool leave_to_workers(const Awaited& work) noexcept final;
    bool counts_waits() const noexcept final;
    Entry* take(Awaited& work, const Request& request, Wait* wait) noexcept final;
    void forget(Refusal& refusal) noexcept final;
    void finish(Entry& entry, Runner* runner, const Limiter* held, const Permits* lender) final;

    OutermostLimit& tree() noexcept;
    const OutermostLimit& tree() const noexcept { return const_cast<Limit*>(this)->tree(); }

    // That of the innermost workload that is, or is outside, this limit. It may be null.
    const WorkloadAccount* account() const noexcept { return account_; }
    bool is_workload() const noexcept { return account_ && account_->limit == this; }

    // These are for a workload.
    void set_weight(double weight) noexcept;
    void set_permits(std::size_t count) noexcept;
    void set_max_queued(std::size_t count) noexcept;

    // These three are for an inspector. The caller has a reference.
    struct Load {
        std::size_t running;
        std::size_t waiting;       // An inner limit counts as one.
        std::uint64_t first_task;  // It is an inspector's id, or 0.
    };
    Load load() noexcept;
    std::size_t permits() const noexcept { return permits_.get(); }
    bool has_task_of(const Awaited& work) noexcept;

    // Retains the limit, and is true, if it may have tasks. It may be on its way to destruction.
    bool retain_if_it_has_tasks() noexcept;

    // Lets in the producers that its pool's new bound has room for.
    void on_bound_change() noexcept;

    // Drops the tasks in its queue, but no more than it first saw.
    void clear() noexcept;

protected:
    Limit(Limit* parent, std::uint32_t permits) noexcept : Limiter(parent), permits_(permits) {}
    virtual ~Limit();

private:
    friend class LimitSource;
    friend class OutermostLimit;

    static constexpr std::uint32_t unlimited = INT32_MAX;

    struct Workloads : FairQueue {
        Workloads() noexcept : FairQueue(timing::limit_slice) {}

        QueuePlace place;
    };

    // A limit retains itself unless it is idle.
    enum class Demand : std::uint8_t {
        idle,
        has_tasks,
        saturated,  // A new task would change nothing but the queue.
    };

    // Where add_under_lock() is to put a task.
    enum class Where : std::uint8_t {
        last,
        last_unless_lock_free,
        last_quietly,  // It asks for no worker, since the caller will soon update the tree.
        promoted,
    };

    static std::uint32_t as_permits(std::size_t count) noexcept {
        return static_cast<std::uint32_t>(std::min<std::size_t>(count, unlimited));
    }

    Limit* parent() const noexcept { return static_cast<Limit*>(outer); }
    void join_siblings(WorkloadAccount& account, Priority priority);
    void leave_siblings() noexcept;
    void destroy() noexcept final;
    void change(FunctionRef<void()> apply) noexcept;

    // A task's way in.
    bool has_pool_bound() noexcept;
    QueueBound* make_pool_bound() noexcept;
    void leave_pool_bound(Pass pass) noexcept;
    void leave_bounds(const WorkloadAccount* end) noexcept;
    PushResult add(Awaited* work, Priority priority, const QueuedTask& task, Pass pass,
                   Where where) noexcept;
    PushResult place(Entry& entry, Where where) noexcept;
    std::optional<PushResult> add_under_lock(Entry& entry, Where where) noexcept;
    bool note_arrival(Entry& entry) noexcept;

    // `starts` is false for a task that is taken only to be dropped.
    void note_departure(Entry& entry, bool starts) noexcept;

    // The rest need the tree's lock.

    // There may be more running than permits: those can be lowered, and a LockFreeQueue may hand
    // back workers that have yet to find that they have no task.
    bool is_full() const noexcept { return running_ >= permits_.get(); }
    std::uint32_t free_permits() const noexcept {
        return is_full() ? 0 : permits_.get() - running_;
    }

    // These two are for a queue that is not empty. The first gives the task that would start next,
    // from this queue or an inner one. The second says how soon the limit needs a worker.
    Entry& first() noexcept;
    Urgency urgency() const noexcept;

    bool can_meet(const Awaited* work, const Request& request) noexcept;
    bool may_ever_meet(const Request& request) const noexcept;
    bool is_owed_time() noexcept;

    // The place that leads to this inner limit, in the queue outside it.
    QueuePlace& place_outside() noexcept;

    void take_out(Entry& entry, bool starts) noexcept;
    void set_demand(bool is_saturated) noexcept;

    // Brings this limit and those outside it up to date, all but the outermost.
    void update_inner() noexcept;
    void update_share(bool is_ready) noexcept;

    IntrusiveList<QueuePlace> queue_;
    WorkloadAccount* account_ = nullptr;
    std::unique_ptr<Workloads> workloads_;  // It is null until a workload is made in this limit.

    // It keeps the queue within the pool's max_queued. It is made at first use, since most pools
    // have none.
    Atomic<QueueBound*> pool_bound_{nullptr};

    Relaxed<std::uint32_t> permits_;
    std::uint32_t running_ = 0;
    Relaxed<Demand> demand_{Demand::idle};
};

}  // namespace threadpool::detail
