// How a pool's workers find its limits, and how long they stay with one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "../pool/scheduler.hh"
#include "../sync/parking_lot.hh"
#include "../sync/timing.hh"
#include "../workload/fair_source.hh"
#include "limit.hh"

namespace threadpool::detail {

// A pool's limits, and those among them that are listed as needing a worker.
class LimitSource final : public TaskSource {
public:
    explicit LimitSource(Scheduler& owner) noexcept : pool(owner) {}
    LimitSource(const LimitSource&) = delete;
    LimitSource& operator=(const LimitSource&) = delete;
    ~LimitSource() override;

    // Does what a change to a tree calls for. No lock may be held.
    void tell(const LimitNews& news) noexcept {
        if (news.for_waiters) ParkingLot::instance().broadcast(topic::of_pool(&pool));
        if (news.must_wake) pool.waker().on_queued(1);
        pool.reporter().count_lock_wait();
        if (news.has_new_proxy) pool.shutdown().clear_if_finished();
    }

    // Makes fair() valid for the calling thread, and those that it tells. Throws std::bad_alloc.
    FairSource& add_fair() {
        FairSource& source = pool.sources().find_or_add<FairSource>(pool);
        fair_.set_if_changed(&source);
        return source;
    }
    FairSource& fair() const noexcept { return *fair_.get(); }

    // The next two are defined in lock_free_line.ipp.

    // It may find none.
    void find_line_for(OutermostLimit& limit) noexcept;

    // Has the line's owner take its tasks back, whichever limit that is by now.
    LimitNews close(LockFreeLine& line) noexcept;

    void add(Limit& limit) noexcept {
        const Lock lock(limits_mutex_);
        limits_.push(limit);
        count_.set(limits_.size());
    }

    void remove(Limit& limit) noexcept {
        const Lock lock(limits_mutex_);
        limits_.remove(limit);
        count_.set(limits_.size());
    }

    // The caller of these two holds the lock of the entry's tree.

    void list(Limit::Entry& entry) noexcept {
        pool.sources().expect(entry.key);
        const Precedence precedence = pool.backlog().precedence_of(entry.key);
        const TimedLock lock(listed_mutex_);
        listed_.add(entry, precedence);
        listed_.publish(listed_.size() + 1);
    }

    void unlist(Limit::Entry& entry) noexcept {
        const TimedLock lock(listed_mutex_);
        listed_.remove(entry);
        listed_.publish(listed_.size() - 1);
    }

    // Producers may be waiting for room, and waiters for their workload's share.
    void on_phase_change() noexcept override {
        ParkingLot::instance().broadcast(topic::finish | topic::of_pool(&pool));
    }

    // A producer waits only while its limit has a task, or is about to get one.
    void on_bound_change() noexcept override {
        for_each_with_tasks([](Limit& limit) { limit.on_bound_change(); });
    }

    bool is_active() const noexcept override { return listed_.size() != 0; }
    std::size_t runnable(std::size_t /*enough*/) const noexcept override { return listed_.size(); }
    std::size_t backlog() const noexcept override { return count_.get() != 0 ? SIZE_MAX : 0; }

    bool has_task_before(std::int64_t key) const noexcept override {
        const std::optional<Precedence> best = listed_.best();
        return best && best->key < key;
    }

    std::optional<Precedence> peek(Runner& /*runner*/, bool /*was_last*/) noexcept override {
        return listed_.best();
    }

    // A limit that is listed has a task, and so is alive.
    bool take(Runner& /*runner*/, bool /*insists*/, QueuedTask& proxy) noexcept override {
        Limit* limit = nullptr;
        {
            const TimedLock lock(listed_mutex_);
            if (!listed_.top()) return false;
            limit = static_cast<Limit::Entry*>(listed_.top())->limit;
            limit->retain();
        }
        const bool taken = limit->tree().take_listing(proxy);
        limit->release();
        return taken;
    }

    void clear() noexcept override {
        if (pool.tasks().not_started() != 0)
            for_each_with_tasks([](Limit& limit) { limit.clear(); });
    }

    // It goes from the newest limit to the oldest, so it ends though limits go on being made.
    template <typename Visit>
    void for_each_with_tasks(const Visit& visit) {
        Limit* limit = retain_next_with_tasks(nullptr);
        const ScopeExit if_thrown([&limit] { limit ? limit->release() : void(); });
        for (; limit; std::exchange(limit, retain_next_with_tasks(limit))->release()) visit(*limit);
    }

    Scheduler& pool;

private:
    Limit* retain_next_with_tasks(const Limit* last) noexcept {
        const Lock lock(limits_mutex_);
        Limit* limit = last ? last->older : limits_.newest();
        while (limit && !limit->retain_if_it_has_tasks()) limit = limit->older;
        return limit;
    }

    bool try_to_take(LockFreeLine& line, LimitNews& news) noexcept
        THREADPOOL_REQUIRES(lines_mutex_);
    LockFreeLine* add_line() noexcept THREADPOOL_REQUIRES(lines_mutex_);

    Relaxed<FairSource*> fair_;
    [[maybe_unused]] Padding before_limits_{};
    Mutex lines_mutex_;  // It guards each line's owner too, and is taken before a tree's lock.
    LockFreeLine* lines_ THREADPOOL_GUARDED_BY(lines_mutex_) = nullptr;
    std::size_t line_count_ THREADPOOL_GUARDED_BY(lines_mutex_) = 0;
    Mutex limits_mutex_;  // It is taken before a tree's lock.
    IntrusiveList<Limit> limits_ THREADPOOL_GUARDED_BY(limits_mutex_);
    Relaxed<std::size_t> count_;

    [[maybe_unused]] Padding before_listed_{};
    Mutex listed_mutex_;
    PrecedenceHeap listed_;
};

// How long a worker stays with one tree, before that goes to the back of the pool's queue.
class Slice {
public:
    explicit Slice(Scheduler& pool) noexcept
        : time(pool.clock().now()), pool_(pool), end_(time + timing::limit_slice) {}

    // For a tree whose outermost limit is a workload.
    Slice(Scheduler& pool, FairSource& fair, WorkloadAccount& account) noexcept
        : time(pool.clock().now()),
          pool_(pool),
          fair_(&fair),
          account_(&account),
          end_(time + fair.slice) {}

    // Call it after each task. Any may be the first slow one, so it reads the clock every time that
    // the pool has other work. With none, the limit would be first in the queue again.
    bool allows_another(std::int64_t key) noexcept {
        if (pool_.life().is_halted() || pool_.should_give_way(key)) return false;
        if (fair_)
            return time < end_ && !pool_.clock().is_manual() ? !fair_->wants_this_worker()
                                                             : renew();
        ++tasks_;
        return pool_.backlog().runnable() == 0 ||
               (tasks_ < most_tasks && pool_.clock().now() < end_);
    }

    // A workload's tasks keep it up to date: the end of one is the start of the next.
    Clock::time_point time;

private:
    static constexpr std::size_t most_tasks = tuned(64);

    bool renew() noexcept {
        if (pool_.backlog().runnable() != 0) return false;
        account_->queue.advance_to(*account_);
        end_ = time + fair_->slice;
        return true;
    }

    Scheduler& pool_;
    FairSource* const fair_ = nullptr;
    WorkloadAccount* const account_ = nullptr;
    Clock::time_point end_;
    std::size_t tasks_ = 0;
};

}  // namespace threadpool::detail
