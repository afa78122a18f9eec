// Limits and strands. limit.hh describes the design.

#include <algorithm>
#include <cassert>
#include <new>
#include <utility>

#include "../base/require.hh"
#include "../limit.hh"
#include "limit_source.hh"

#include "lock_free_line.ipp"
#include "outermost_limit.ipp"

namespace threadpool::detail {

// One limit: its life, its line, and what producers and waiters ask of it.

SchedulerHandle make_limit(const SchedulerHandle& where, std::size_t count) {
    require(count != 0, "a limit must be at least 1");
    Scheduler* const pool = where.live();
    if (!pool) return where;
    return {where, Limit::make(*pool, static_cast<Limit*>(where.limiter()), count)};
}

Limit& Limit::make(Scheduler& pool, Limit* parent, std::size_t permits, WorkloadAccount* account) {
    auto& source = pool.sources().find_or_add<LimitSource>(pool);
    const std::uint32_t count = as_permits(permits);
    Limit* const made = parent ? static_cast<Limit*>(new InnerLimit(*parent, parent->tree(), count))
                               : new OutermostLimit(source, count);
    if (account) account->limit = made;
    made->account_ = account || !parent ? account : parent->account_;
    source.add(*made);
    return *made;
}

// It does not recurse, so limits may nest to any depth.
void Limit::destroy() noexcept {
    LimitSource& source = tree().source_;
    for (Limit* limit = this;;) {
        source.remove(*limit);
        Limit* const next = limit->parent();
        if (limit->is_workload()) {
            if (!next) source.fair().leave(limit->account_->queue);
            delete limit->account_;
        }
        delete limit;
        if (!next || !next->drop_reference()) return;
        limit = next;
    }
}

OutermostLimit& Limit::tree() noexcept {
    return outer ? static_cast<InnerLimit*>(this)->root : *static_cast<OutermostLimit*>(this);
}

std::size_t Limit::width() const noexcept {
    std::uint32_t least = permits_.get();
    for (const Limit* limit = parent(); limit; limit = limit->parent()) {
        least = std::min(least, limit->permits_.get());
    }
    return least;
}

bool Limit::is_saturated() const noexcept {
    if (!outer) {
        const LockFreeLine* const line =
            static_cast<const OutermostLimit*>(this)->lock_free_.load(std::memory_order_acquire);
        if (line && LockFreeLine::is_open(line->epoch())) return line->tasks() >= permits_.get();
    }
    const Limit* limit = this;
    while (limit && limit->demand_.get() != Demand::saturated) {
        limit = limit->parent();
    }
    return limit != nullptr;
}

PushResult Limit::push(Priority priority, const QueuedTask& task, Pass pass) noexcept {
    if (!task.is_proxy()) return add(nullptr, priority, task, pass);
    ErasedTask proxy = task.task;
    return add(&proxy.target<AwaitedProxy>()->work(), priority, task, pass);
}

PushResult Limit::push_for(Awaited& work, Priority priority, const QueuedTask& task) noexcept {
    const Pass pass = account_ ? admit_fork() : Pass();
    const PushResult result = add(&work, priority, task, pass);
    if (result == PushResult::out_of_memory) {
        withdraw(pass);
        count_rejection();
    }
    return result;
}

// A future's task from outside the pool has waited for room, and so takes its place in the queue.
PushResult Limit::add(Awaited* work, Priority priority, const QueuedTask& task,
                      Pass pass) noexcept {
    OutermostLimit& root = tree();
    Scheduler& pool = root.pool();
    void* const cell = pool.allocate(sizeof(Entry), alignof(Entry));
    if (!cell) return PushResult::out_of_memory;
    Entry& entry = *::new (cell) Entry;
    entry.limit = this;
    entry.work = work;
    entry.queued = task;
    entry.pass = pass;
    entry.priority = priority;
    entry.key = pool.ageing().key(priority).value;
    const bool is_plain = !work && !outer && !account_;
    std::optional<PushResult> result;
    if (account_ && note_arrival(entry)) result = add_under_lock(entry, true, true);
    if (is_plain) result = root.push_to_line(entry);

    // The line may have opened while this thread waited for the lock.
    if (!result && is_plain) result = add_under_lock(entry, false);
    if (!result && is_plain) result = root.push_to_line(entry);
    if (!result) result = add_under_lock(entry, true);
    if (*result == PushResult::queued) return PushResult::queued;

    // An earlier proxy will find the task, and the pool may not have spawned a worker for that.
    return pool.workers().may_grow() ? PushResult::queued : PushResult::handed_off;
}

std::optional<PushResult> Limit::add_under_lock(Entry& entry, bool closes_line,
                                                bool is_promoted) noexcept {
    OutermostLimit& root = tree();
    const bool suits_proxy = !entry.work || (entry.queued.is_proxy() && !is_inside(&root.pool()));
    const Lock lock(root.mutex_);
    if (!closes_line && root.is_lock_free()) return std::nullopt;
    root.close_line();
    if (outer) root.has_had_inner_task_ = true;
    if (is_promoted) {
        line_.insert_after(std::exchange(account_->last_promoted, &entry), entry);
    } else {
        line_.push(entry);
    }
    if (entry.work) entry.work->queued.push(entry);
    settle_inner();
    return root.settle(suits_proxy ? &entry : nullptr).must_wake ? PushResult::queued
                                                                 : PushResult::handed_off;
}

// The tree's news is left for finish(), since the caller may hold a lock.
Limit::Entry* Limit::take(Awaited& work, const Request& request) noexcept {
    OutermostLimit& root = tree();
    const Lock lock(root.mutex_);
    auto* const own = static_cast<Entry*>(work.queued.oldest());
    if (!own) return nullptr;
    Entry& entry = request.pick == Pick::own ? *own : first();
    bool may_take = &entry == own || request.pick == Pick::first;
    bool is_held = false;
    bool any_is_full = false;
    for (const Limit* limit = this; limit; limit = limit->parent()) {
        is_held = is_held || limit == request.held;
        any_is_full = any_is_full || limit->is_full();
        may_take = may_take && (is_held || !limit->is_full());
    }
    if (request.pick == Pick::own_if_first) may_take = may_take && is_owed_time();
    if (!may_take || (request.only_if_full && !any_is_full)) {
        root.has_waiter_ = true;
        return nullptr;
    }
    root.remove(entry, request.held, !request.is_to_drop);
    entry.news = root.settle_and_report(nullptr);
    return &entry;
}

void Limit::finish(Entry& entry, Runner* runner, const Limiter* held, const Permits* lender) {
    OutermostLimit& root = tree();
    Limit& limit = *entry.limit;
    root.source_.tell(entry.news);
    const UnwindGuard even_if_unwound([&] { root.give_back(limit, held); });
    root.run(entry, runner, lender);
}

Limit::Load Limit::load() noexcept {
    Load found{};
    change([this, &found] {
        found = {running_, line_.size(), 0};
        if (line_.empty()) return;
        const Entry& entry = first();
        found.first_task = entry.queued.is_proxy()
                               ? entry.work->watched_id()
                               : tree().pool().watch_point().id_of(entry.queued.task);
    });
    return found;
}

bool Limit::has_task_of(const Awaited& work) noexcept {
    const Lock lock(tree().mutex_);
    return !work.queued.empty();
}

bool Limit::retain_if_it_has_tasks() noexcept {
    const Lock lock(tree().mutex_);
    const bool has_tasks = !line_.empty() || (!outer && tree().is_lock_free());
    if (has_tasks) retain();
    return has_tasks;
}

// It drops one at a time, since a task's destructor may wait for a group whose task is next.
void Limit::clear() noexcept {
    OutermostLimit& root = tree();
    for (std::size_t left = SIZE_MAX; left != 0; --left) {
        Entry* entry = nullptr;
        {
            const Lock lock(root.mutex_);
            root.close_line();
            left = std::min(left, line_.size());
            LinePlace* place = line_.oldest();
            while (place && place->limit != this) place = place->newer;
            if (!place) return;
            entry = static_cast<Entry*>(place);
            root.remove(*entry, this, false);
            entry->news = root.settle_and_report(nullptr);
        }
        drop(*entry);
    }
}

Limit::Entry& Limit::first() const noexcept {
    for (const Limit* limit = this;;) {
        LinePlace& place = *limit->line_.oldest();
        if (place.limit == limit) return static_cast<Entry&>(place);
        limit = place.limit ? place.limit
                            : static_cast<WorkloadAccount*>(limit->children_->top())->limit;
    }
}

LinePlace& Limit::place_outside() noexcept {
    return is_workload() ? parent()->children_->place : static_cast<InnerLimit*>(this)->place;
}

void Limit::take_out(Entry& entry, bool starts) noexcept {
    if (account_) note_departure(entry, starts);
    if (entry.work) entry.work->queued.remove(entry);
    line_.remove(entry);
}

// The caller has a reference to this limit, or to one inside it, so this drops no last one.
void Limit::set_demand(bool is_saturated) noexcept {
    const bool was_idle = demand_.get() == Demand::idle;
    const bool is_idle = !is_saturated && line_.empty();
    const Demand busy = is_saturated ? Demand::saturated : Demand::has_tasks;
    demand_.set_if_changed(is_idle ? Demand::idle : busy);
    if (was_idle == is_idle) return;
    if (was_idle) {
        retain();
        return;
    }
    [[maybe_unused]] const bool was_last = drop_reference();
    assert(!was_last);
}

void Limit::settle_inner() noexcept {
    for (Limit* limit = this; limit->outer; limit = limit->parent()) {
        limit->set_demand(limit->is_full() || !limit->line_.empty());
        bool is_ready = !limit->is_full() && !limit->line_.empty();
        if (limit->is_workload()) {
            WorkloadAccount& account = *limit->account_;
            account.queue.update(account, is_ready);
            is_ready = account.queue.size() != 0;
        }
        LinePlace& place = limit->place_outside();
        Limit& next = *limit->parent();
        if (is_ready == next.line_.contains(place)) continue;
        is_ready ? next.line_.push(place) : next.line_.remove(place);
    }
}

}  // namespace threadpool::detail
