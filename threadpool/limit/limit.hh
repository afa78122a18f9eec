// What is behind limit(), strand() and Workload.
//
// Tasks wait in a limit's own *line*, and are counted as the pool's from the start. Limits form
// trees. An inner limit that has a task and a free permit stands in the line of the one outside it.
// The outermost has the tree's one lock, and asks the pool for workers. The invariant:
//
//     While the outermost has a line and a free permit, a worker has been asked for.
//
// It asks with a proxy in the pool's queue, which is cheap but cannot be taken back. So where a
// waiter might take the task, or a proxy would take room from producers, it *lists* itself in the
// LimitSource instead. That also needs no memory.
//
// A busy outermost limit moves its tasks to a LockFreeLine while they are all alike. Its own line
// is then empty, and its `running_` is out of date. Whoever needs either calls close_line() first.
//
// A workload is a limit with an WorkloadAccount. Those in one limit stand in its line together, and
// a FairQueue orders them. One that is outermost is listed in the FairSource.
//
// The tree's lock is taken after Admission's, and before the sources' and the queue's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../sync/mutex.hh"
#include "../waiting/permits.hh"
#include "../waiting/precedence_heap.hh"
#include "../workload/account.hh"
#include "lock_free_line.hh"

namespace threadpool::detail {

class Limit;
class LimitSource;
class OutermostLimit;
class Slice;

// A place in a line. It is a task's if `limit` has the line, and otherwise an inner limit's. If
// that is null, it is the inner workloads'.
struct LinePlace : ListLinks<LinePlace> {
    Limit* limit = nullptr;
};

// What a thread owes for a change to a tree, once it has released the lock.
struct LimitNews {
    bool must_wake = false;
    bool has_new_proxy = false;
    bool for_waiters = false;
};

// This is all that a worker reads of a task while it holds the tree's lock, so it is kept together.
struct TaskPlace : LinePlace {
    Awaited* work;  // It is null unless a waiter may take the task.
    Priority priority;
    std::int64_t key;
};

// A task in a line. It lives in a cell. A tree is listed through one of its tasks' heap nodes.
struct Limiter::Taken : TaskPlace, Awaited::Link, PrecedenceHeap::Node {
    QueuedTask queued;
    LimitNews news;  // A waiter that has taken the task owes this.

    Pass pass;

    // These are for a task in a workload. Only new work has an arrival.
    bool is_shed = false;
    Clock::time_point arrival;
};

class Limit : public Limiter, public ListLinks<Limit> {
public:
    using Entry = Taken;

    // The result of these two has one reference. `parent` may be null. They throw std::bad_alloc.
    // The limit takes `account` over, unless that is null.
    static Limit& make(Scheduler& pool, Limit* parent, std::size_t permits,
                       WorkloadAccount* account = nullptr);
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
    PushResult push_for(Awaited& work, Priority priority, const QueuedTask& task) noexcept final;
    Entry* take(Awaited& work, const Request& request) noexcept final;
    void finish(Entry& entry, Runner* runner, const Limiter* held, const Permits* lender) final;

    OutermostLimit& tree() noexcept;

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
        std::size_t in_line;       // An inner limit counts as one.
        std::uint64_t first_task;  // It is an inspector's id, or 0.
    };
    Load load() noexcept;
    std::size_t permits() const noexcept { return permits_.get(); }
    bool has_task_of(const Awaited& work) noexcept;

    // Retains the limit, and is true, if it may have tasks. It may be on its way to destruction.
    bool retain_if_it_has_tasks() noexcept;

    // Lets in the producers that its pool's new bound has room for.
    void on_bound_change() noexcept;

    // Drops the tasks in its line, but no more than it first saw.
    void clear() noexcept;

protected:
    Limit(Limit* parent, std::uint32_t permits) noexcept : Limiter(parent), permits_(permits) {}
    virtual ~Limit() {
        delete children_;
        delete pool_bound_.load(std::memory_order_relaxed);
    }

private:
    friend class LimitSource;
    friend class OutermostLimit;

    struct Children : FairQueue {
        Children() noexcept : FairQueue(timing::limit_slice) {}

        LinePlace place;
    };

    // A limit retains itself unless it is idle.
    enum class Demand : std::uint8_t {
        idle,
        has_tasks,
        saturated,  // A new task would change nothing but the line.
    };
    static std::uint32_t as_permits(std::size_t count) noexcept {
        return static_cast<std::uint32_t>(std::min<std::size_t>(count, INT32_MAX));
    }

    Limit* parent() const noexcept { return static_cast<Limit*>(outer); }
    void destroy() noexcept final;
    PushResult add(Awaited* work, Priority priority, const QueuedTask& task, Pass pass) noexcept;
    std::optional<PushResult> add_under_lock(Entry& entry, bool closes_line,
                                             bool is_promoted = false) noexcept;

    // These are defined in workload.ipp.
    FairQueue& add_children();
    void change(FunctionRef<void()> apply) noexcept;
    bool has_pool_bound() noexcept;
    LineBound* make_pool_bound() noexcept;
    void leave_pool_bound(Pass pass) noexcept;
    Pass admit_fork() noexcept;
    void leave_bounds(const WorkloadAccount* end) noexcept;
    bool note_arrival(Entry& entry) noexcept;
    void note_departure(Entry& entry, bool starts) noexcept;
    bool is_owed_time() noexcept;

    // The rest need the tree's lock.

    // There may be more running than permits: those can be lowered, and a LockFreeLine may hand
    // back workers that have yet to find that they have no task.
    bool is_full() const noexcept { return running_ >= permits_.get(); }
    std::uint32_t free_permits() const noexcept {
        return is_full() ? 0 : permits_.get() - running_;
    }

    // The task that would start next, from this line or an inner one. The line is not empty.
    Entry& first() const noexcept;

    // The place that leads to this inner limit, in the line outside it.
    LinePlace& place_outside() noexcept;

    void take_out(Entry& entry, bool starts) noexcept;
    void set_demand(bool is_saturated) noexcept;

    // Brings this limit and those outside it up to date, all but the outermost.
    void settle_inner() noexcept;

    IntrusiveList<LinePlace> line_;
    WorkloadAccount* account_ = nullptr;
    Children* children_ = nullptr;  // It is null until a workload is made in this limit.
    // It keeps this line within the pool's max_queued. It is made at first use, since most pools
    // have none.
    Atomic<LineBound*> pool_bound_{nullptr};

    Relaxed<std::uint32_t> permits_;
    std::uint32_t running_ = 0;
    Relaxed<Demand> demand_{Demand::idle};
};

class InnerLimit final : public Limit {
public:
    InnerLimit(Limit& parent, OutermostLimit& outermost, std::uint32_t permits) noexcept
        : Limit(&parent, permits), root(outermost) {
        parent.retain();
        place.limit = this;
    }

    OutermostLimit& root;
    LinePlace place;
};

class OutermostLimit final : public Limit {
public:
    class Proxy;
    class LineProxy;
    class SliceProxy;

    OutermostLimit(LimitSource& limits, std::uint32_t permits) noexcept
        : Limit(nullptr, permits),
          has_waiter_(false),
          has_had_inner_task_(false),
          source_(limits) {}

    // Turns the tree's listing into a proxy, and is false if it is no longer listed.
    bool take_listing(QueuedTask& proxy) noexcept;

private:
    friend class Limit;
    friend class LimitSource;

    using News = LimitNews;

    Scheduler& pool() const noexcept;
    void serve(bool has_proxy);
    void on_proxy_dropped() noexcept;

    // `time` may be null. Otherwise it is the present, which a workload's task moves on.
    void run(Entry& entry, Runner* runner, const Permits* lender,
             Clock::time_point* time = nullptr);
    void run_charged(Entry& entry, Runner& runner, Clock::time_point& time);
    void start(Entry& entry, Runner& runner);
    void give_back(Limit& limit, const Limiter* held) noexcept;

    // The result is empty if the entry is still the caller's.
    std::optional<PushResult> push_to_line(Entry& entry) noexcept;
    void serve_line(LockFreeLine& line, Slice& slice, bool has_task);
    bool stop_running(LockFreeLine& line, LockFreeLine::Epoch epoch) noexcept;
    void stop_running_under_lock() noexcept;
    void open_line(Priority priority) noexcept;

    // The rest need the lock.
    std::size_t wanted() const noexcept {
        return std::min<std::size_t>(free_permits(), line_.size());
    }
    void remove(Entry& entry, const Limiter* held, bool starts) noexcept;
    void release_permits(Limit& own, const Limiter* held) noexcept;
    Entry* take_first() noexcept;
    bool may_follow(Priority priority, std::int64_t key) noexcept;
    Entry* pass_permit_on(Priority priority, std::int64_t key) noexcept;
    const Entry* first_if_proxy_suits() noexcept;
    News ask_with_proxy(const Entry& entry) noexcept;
    void unlist() noexcept;
    News settle(const Entry* proxy_for) noexcept;
    News settle_and_report(const Entry* proxy_for) noexcept;
    News settle_workload(const Entry* proxy_for) noexcept;
    bool may_pass_listed() noexcept;
    void show_first() noexcept;
    bool is_lock_free() const noexcept;
    bool may_open_line() const noexcept;
    bool is_time_to_open_line() noexcept;
    void postpone_opening() noexcept;
    bool try_to_open(LockFreeLine& line, Priority priority) noexcept;
    void close_line() noexcept;
    void take_tasks_back(LockFreeLine& line) noexcept;

    // There may be millions of strands, so these are packed.
    bool has_waiter_ : 1;  // A waiter was refused, and must hear of a change.
    bool has_had_inner_task_ : 1;
    std::uint16_t turns_until_open_ = tuned(8) - 2;
    std::uint32_t proxies_ = 0;  // This many have yet to look for a task.
    Entry* listed_ = nullptr;
    Atomic<LockFreeLine*> lock_free_{nullptr};
    LimitSource& source_;
    Mutex mutex_;
};

}  // namespace threadpool::detail
