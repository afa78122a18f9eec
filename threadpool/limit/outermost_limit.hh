// A tree of limits as the pool sees it: it asks for workers, and they run its tasks.
//
//     While the outermost limit has a task and a free permit, a worker has been asked for, or a
//     thread is about to look for one: the task's waiter, or the thread whose step it follows.
//
// It asks with a proxy in the pool's queue, which is cheap but cannot be taken back or moved. So it
// *lists* itself in the LimitSource instead where a waiter might take the task, where a proxy would
// take room from producers, or where priorities or workloads' shares may move it. That needs no
// memory.
//
// A busy one moves its tasks to a LockFreeQueue while they are all alike. Its own queue is then
// empty, and its `running_` is out of date. Whoever needs either calls close_lock_free() first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "limit.hh"
#include "lock_free_queue.hh"

namespace threadpool::detail {

class Slice;

class OutermostLimit final : public Limit {
public:
    class Proxy;
    class SliceProxy;
    class LockFreeProxy;

    OutermostLimit(LimitSource& limits, std::uint32_t permits) noexcept
        : Limit(nullptr, permits),
          has_unlisted_waiter_(false),
          has_had_inner_task_(false),
          has_inner_workloads_(false),
          has_mixed_priorities_(false),
          source_(limits) {}

    // Turns the tree's listing into a proxy, and is false if it is no longer listed.
    bool take_listing(QueuedTask& proxy) noexcept;

    // For a workload that the LimitSource has chosen for a slice.
    void make_slice_proxy(QueuedTask& proxy) noexcept;

private:
    friend class Limit;
    friend class LimitSource;

    using Epoch = LockFreeQueue::Epoch;

    Scheduler& pool() const noexcept;

    // Running tasks. `time` is the present, which a workload's task moves on. It may be null.
    // `proxy_key` is where the worker's Proxy stood in the pool's queue, if it had one.
    void serve(std::optional<std::int64_t> proxy_key);
    void run(Entry& entry, Runner* runner, const Permits* lender, Clock::time_point* time);
    void run_charged(Entry& entry, Runner& runner, Clock::time_point& time);
    void start(Entry& entry, Runner& runner, FunctionRef<bool()> owes_sibling);
    void discard(Entry& entry, InsidePool::Reason reason) noexcept;
    void give_back(Limit& limit, const Limiter* held) noexcept;
    void on_proxy_dropped() noexcept;
    void count_as_waiting() noexcept;

    // The same with no lock. The first is empty if the entry is still the caller's.
    std::optional<PushResult> push_lock_free(Entry& entry) noexcept;
    void serve_lock_free(LockFreeQueue& queue, Slice& slice, bool has_task);
    void run_lock_free(Entry& entry, Slice& slice);
    bool stop_running(LockFreeQueue& queue, Epoch epoch) noexcept;
    void stop_running_under_lock() noexcept;
    void open_lock_free(Priority priority) noexcept;

    // The rest need the lock.

    void remove(Entry& entry, const Limiter* held, bool starts) noexcept;
    void release_permits(Limit& own, const Limiter* held) noexcept;
    Entry* take_first() noexcept;
    bool may_follow(Priority priority, std::int64_t key) noexcept;
    Entry* pass_permit_on(Priority priority, std::int64_t key) noexcept;

    // Restores the invariant, with a proxy at the key of `proxy_for` if that is not null. Then it
    // chooses a waiter to wake.
    Notifications update(const Entry* proxy_for) noexcept;
    std::size_t workers_wanted() const noexcept {
        return std::min<std::size_t>(free_permits(), queue_.size());
    }

    // While a workload is listed, its proxies count for nothing, or they would pass its siblings.
    // Nor do those that may have another priority than the task which is first by now.
    std::size_t workers_asked_by_proxy() const noexcept {
        return has_mixed_priorities_ || (account_ && is_listed()) ? 0 : proxies_;
    }
    void note_priority(Priority of_new_task) noexcept;
    const Entry* first_if_proxy_suits() noexcept;
    bool has_shares() const noexcept { return account_ || has_inner_workloads_; }
    bool may_use_proxy(Priority priority) noexcept;
    bool proxy_must_wait() const noexcept;
    Notifications ask_with_proxy(const Entry& entry) noexcept;
    bool is_listed() const noexcept {
        return account_ ? account_->is_queued() : listed_ != nullptr;
    }
    void list() noexcept;
    void unlist() noexcept;

    void add_refusal(Refusal& refusal) noexcept;
    void remove_refusal(Refusal& refusal) noexcept;
    void choose_waiter(Notifications& owed) noexcept;

    bool is_lock_free() const noexcept;
    bool may_open() const noexcept;
    bool is_time_to_open() noexcept;
    void postpone_opening() noexcept;
    bool try_to_open(LockFreeQueue& queue, Priority priority, std::uint32_t permits) noexcept;
    void close_lock_free() noexcept;
    void take_tasks_back(LockFreeQueue& queue) noexcept;

    // There may be millions of strands, so these are packed.
    bool has_unlisted_waiter_ : 1;  // It has left no Refusal.
    bool has_had_inner_task_ : 1;
    bool has_inner_workloads_ : 1;   // It has had one, at any depth.
    bool has_mixed_priorities_ : 1;  // Tasks or proxies of two priorities have waited at once.
    std::uint16_t tasks_until_open_ = tuned(8) - 2;
    std::uint32_t proxies_ = 0;  // This many have yet to look for a task.
    Priority last_priority_;
    Entry* listed_ = nullptr;            // A workload is listed through its share instead.
    Refusal* oldest_refusal_ = nullptr;  // They form a ring.
    Atomic<LockFreeQueue*> lock_free_{nullptr};
    LimitSource& source_;
    Mutex mutex_;
};

}  // namespace threadpool::detail
