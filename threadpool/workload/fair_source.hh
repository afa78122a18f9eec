// How the workloads that are in no limit share a pool.
//
// Each is a tree with a lock of its own, so workers that serve different ones do not meet. One that
// is within its share asks for a worker with a proxy, as any limit does. So below capacity a task
// meets no lock but its own workload's. Any other is *listed* here. A worker takes the one that is
// furthest behind, and stays with it for a slice. FQ-CoDel treats sparse flows in the same way.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../pool/scheduler.hh"
#include "../sync/parking_lot.hh"
#include "account.hh"

namespace threadpool::detail {

class FairSource final : public TaskSource {
public:
    explicit FairSource(Scheduler& pool) noexcept
        : slice(timing::limit_slice *
                static_cast<int>(std::max<std::size_t>(pool.threads().cpus / cpus_to_a_slice, 1))),
          pool_(pool) {}

    // The queue of the workloads that were made at that priority. leave() is owed for it. Throws
    // std::bad_alloc.
    FairQueue& join(Priority priority);
    void leave(FairQueue& queue) noexcept;

    // The caller of these three holds the lock of the account's tree.
    void list(WorkloadAccount& account) noexcept;
    void unlist(WorkloadAccount& account) noexcept;
    void on_new_priority(WorkloadAccount& account) noexcept;

    // Call it after queueing a proxy for a workload that is within its share. That then goes before
    // the listed ones, and a worker ends its slice for it.
    void make_way() noexcept {
        const std::size_t count = deferrals_.get();
        if (listed_.size() == 0 || count >= most_deferrals) return;
        deferrals_.set(count + 1);
        deferred_until_.set(pool_.queue().end_of_backlog());
        wants_worker_.store(true, std::memory_order_relaxed);
    }

    // Whether the calling worker is the one that should end its slice early.
    bool wants_this_worker() noexcept {
        return wants_worker_.load(std::memory_order_relaxed) &&
               wants_worker_.exchange(false, std::memory_order_relaxed);
    }

    bool is_active() const noexcept override { return listed_.size() != 0; }
    std::size_t runnable(std::size_t /*enough*/) const noexcept override { return listed_.size(); }

    bool has_task_before(std::int64_t key) const noexcept override {
        const std::optional<Precedence> best = listed_.best();
        return best && best->key < key;
    }

    std::optional<Precedence> peek(Runner& /*runner*/, bool /*was_last*/) noexcept override {
        std::optional<Precedence> best = listed_.best();
        if (best) best->due = std::max(best->due, deferred_until_.get());
        return best;
    }

    bool take(Runner& runner, bool insists, QueuedTask& proxy) noexcept override;

    // The LimitSource has every workload too, and covers these two.
    std::size_t backlog() const noexcept override { return 0; }
    void clear() noexcept override {}

    // It is longer on more CPUs, so that the lock here is taken no more often.
    const std::chrono::nanoseconds slice;

private:
    // The workloads of one priority. While any is listed, they stand in `listed_` together.
    struct Siblings : FairQueue, PrecedenceHeap::Node, ListLinks<Siblings> {
        Siblings(Priority made_at, std::chrono::nanoseconds length) noexcept
            : FairQueue(length), priority(made_at.value) {}

        const std::int64_t priority;
        std::size_t members = 0;
        std::optional<std::int64_t> listed_at;  // The priority of the task that it is listed for.
    };

    static constexpr std::size_t cpus_to_a_slice = 8;

    // Without a bound, a stream of new workloads could hold the listed ones back for ever.
    static constexpr std::size_t most_deferrals = tuned(4);

    void relist(Siblings& siblings, bool goes_to_back) noexcept THREADPOOL_REQUIRES(mutex_);

    Scheduler& pool_;
    std::atomic<bool> wants_worker_{false};
    Relaxed<std::size_t> deferrals_;
    Relaxed<std::uint64_t> deferred_until_;
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;  // It is taken after a tree's lock.
    IntrusiveList<Siblings> all_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t count_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    PrecedenceHeap listed_;
};

}  // namespace threadpool::detail
