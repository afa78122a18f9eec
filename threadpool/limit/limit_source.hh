// How a pool's workers find its limits.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../pool/scheduler.hh"
#include "outermost_limit.hh"

namespace threadpool::detail {

// A pool's limits, those among them that are listed as needing a worker, and its LockFreeQueues.
//
// The listed workloads share one listing, as inner ones share a place in their limit. A worker that
// comes for that gets the one that is furthest behind, and stays with it for a slice.
class LimitSource final : public TaskSource {
public:
    explicit LimitSource(Scheduler& owner) noexcept;
    LimitSource(const LimitSource&) = delete;
    LimitSource& operator=(const LimitSource&) = delete;
    ~LimitSource() override;

    // Does what a change to a tree calls for. No lock may be held.
    void notify(const Notifications& owed) noexcept;

    // Does only that part. It runs no user code.
    void wake_waiters(const Notifications& owed) const noexcept;

    void add(Limit& limit) noexcept;
    void remove(Limit& limit) noexcept;

    // It goes from the newest limit to the oldest, so it ends though limits go on being made.
    void for_each_with_tasks(FunctionRef<void(Limit&)> visit);

    // These two are as FairQueue's, for an outermost workload.
    void join(Share& share, Priority made_at);
    void leave(Share& share) noexcept;

    // The caller of these holds the lock of the tree. The first of each pair is for a limit.
    void list(Limit::Entry& entry, std::int64_t key) noexcept;
    void list(Share& share) noexcept;
    void unlist(Limit::Entry& entry) noexcept;
    void unlist(Share& share) noexcept;
    void reorder(Share& share) noexcept;

    // Call it after queueing a proxy for a workload that owes nothing. That then goes before the
    // listed ones. FQ-CoDel treats sparse flows in the same way.
    void make_way() noexcept;

    // Once this is false, such a workload must be listed too. Otherwise a stream of those proxies
    // would hold the listed ones back for ever.
    bool may_make_way() const noexcept;

    // A hint that the pool has a task, outside its limits, that goes before that key.
    bool is_outranked(std::int64_t key) const noexcept;

    // Gives the limit a LockFreeQueue, if it can find one.
    void find_queue_for(OutermostLimit& limit) noexcept;

    // Has the queue's owner take its tasks back, whichever limit that is by now.
    Notifications close(LockFreeQueue& queue) noexcept;

    // A workload's wait behind a proxy, or in a LockFreeQueue, is usually too short to be worth
    // counting. Beside a long task it is not. So once a workload's task has tried to yield on a
    // busy pool, every wait counts. No lock may be held round the first of these.
    void on_yield() noexcept;
    bool counts_every_wait() const noexcept { return counts_every_wait_.get(); }

    void on_phase_change() noexcept override;
    void on_bound_change() noexcept override;
    void on_more_workers() noexcept override;

    bool is_active() const noexcept override { return listed_.size() != 0; }
    std::size_t runnable(std::size_t /*enough*/) const noexcept override { return listed_.size(); }
    std::size_t backlog() const noexcept override { return count_.get() != 0 ? SIZE_MAX : 0; }
    bool has_task_before(std::int64_t key) const noexcept override;
    std::optional<Precedence> peek(Runner& runner, bool was_last) noexcept override;
    bool take(Runner& runner, bool insists, QueuedTask& proxy) noexcept override;
    void clear() noexcept override;

    Scheduler& pool;

    // How long a worker stays with a workload. It is longer on more CPUs, so that the lock here is
    // taken no more often.
    const std::chrono::nanoseconds workload_slice;

private:
    Limit* retain_next_with_tasks(const Limit* last) noexcept;
    void relist_workloads(bool goes_to_back) noexcept THREADPOOL_REQUIRES(listed_mutex_);
    void publish() noexcept THREADPOOL_REQUIRES(listed_mutex_);
    LockFreeQueue* find_for_limit(Notifications& owed) noexcept THREADPOOL_REQUIRES(queues_mutex_);
    LockFreeQueue* find_for_workload(Notifications& owed) noexcept
        THREADPOOL_REQUIRES(queues_mutex_);
    bool try_to_take(LockFreeQueue& queue, Notifications& owed) noexcept
        THREADPOOL_REQUIRES(queues_mutex_);
    OutermostLimit& owner_of(const LockFreeQueue& queue) const noexcept
        THREADPOOL_REQUIRES(queues_mutex_) {
        return *queue.owner();
    }
    LockFreeQueue* add_queue() noexcept THREADPOOL_REQUIRES(queues_mutex_);
    void close_workloads_queue() noexcept;

    Relaxed<bool> counts_every_wait_;
    Relaxed<bool> has_listed_workload_;
    Relaxed<std::size_t> deferrals_;
    Relaxed<std::uint64_t> deferred_until_;

    // No workload is charged for keeping this one's owner waiting, so workloads have only one.
    Atomic<LockFreeQueue*> workloads_queue_{nullptr};

    [[maybe_unused]] Padding before_limits_{};
    Mutex queues_mutex_;  // It guards each queue's owner too, and is taken before a tree's lock.
    LockFreeQueue* queues_ THREADPOOL_GUARDED_BY(queues_mutex_) = nullptr;
    std::size_t limits_queues_ THREADPOOL_GUARDED_BY(queues_mutex_) = 0;
    Mutex limits_mutex_;  // It is taken before a tree's lock.
    IntrusiveList<Limit> limits_ THREADPOOL_GUARDED_BY(limits_mutex_);
    Relaxed<std::size_t> count_;

    [[maybe_unused]] Padding before_listed_{};
    Mutex listed_mutex_;
    Relaxed<std::size_t> workload_count_;
    std::size_t listed_limits_ THREADPOOL_GUARDED_BY(listed_mutex_) = 0;
    FairQueue workloads_ THREADPOOL_GUARDED_BY(listed_mutex_){workload_slice};
    PrecedenceHeap::Node workloads_listing_ THREADPOOL_GUARDED_BY(listed_mutex_);
    std::optional<std::int64_t> workloads_priority_ THREADPOOL_GUARDED_BY(listed_mutex_);
    PrecedenceHeap listed_;
};

}  // namespace threadpool::detail
