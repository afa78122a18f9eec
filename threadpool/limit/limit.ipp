// Limits and strands. limit.hh describes the design.

#include <algorithm>
#include <cassert>
#include <memory>
#include <new>
#include <utility>

#include "../base/require.hh"
#include "../limit.hh"
#include "../waiting/wait.hh"
#include "limit_source.hh"

#include "../waiting/awaited_proxy.hh"
#include "limit_source.ipp"
#include "outermost_limit.ipp"

namespace threadpool::detail {
namespace {

class InnerLimit final : public Limit {
public:
    InnerLimit(Limit& parent, std::uint32_t permits) noexcept
        : Limit(&parent, permits), root(parent.tree()) {
        parent.retain();
        own_place.limit = this;
    }

    OutermostLimit& root;
    QueuePlace own_place;
};

}  // namespace

SchedulerHandle make_limit(const SchedulerHandle& where, std::size_t count) {
    require(count != 0, "a limit must be at least 1");
    Scheduler* const pool = where.live();
    if (!pool) return where;
    return {where, Limit::make(*pool, static_cast<Limit*>(where.limiter()), count)};
}

// A limit's life.

Limit& Limit::make(Scheduler& pool, Limit* parent, std::size_t permits) {
    auto& source = pool.sources().find_or_add<LimitSource>(pool);
    Limit* made = nullptr;
    if (parent) {
        made = new InnerLimit(*parent, as_permits(permits));
        made->account_ = parent->account_;
    } else {
        made = new OutermostLimit(source, as_permits(permits));
    }
    source.add(*made);
    return *made;
}

Limit& Limit::make_workload(Scheduler& pool, Limit* parent, Priority priority,
                            const WorkloadOptions& options) {
    auto account = std::make_unique<WorkloadAccount>(options, parent ? parent->account_ : nullptr);
    Limit& made = make(pool, parent, options.max_running);
    ScopeExit if_failed([&made] { made.release(); });
    made.join_siblings(*account, priority);
    if_failed.cancel();
    account->limit = &made;
    made.account_ = account.release();
    return made;
}

void Limit::join_siblings(WorkloadAccount& account, Priority priority) {
    OutermostLimit& root = tree();
    const Lock lock(root.mutex_);
    if (!outer) {
        root.source_.join(account, priority);
        return;
    }
    root.has_inner_workloads_ = true;
    if (!parent()->workloads_) parent()->workloads_ = std::make_unique<Workloads>();
    parent()->workloads_->join(account, priority);
}

void Limit::leave_siblings() noexcept {
    OutermostLimit& root = tree();
    if (!outer) {
        root.source_.leave(*account_);
        return;
    }
    const Lock lock(root.mutex_);
    parent()->workloads_->leave(*account_);
}

Limit::~Limit() {
    delete pool_bound_.load(std::memory_order_relaxed);
}

// It does not recurse, so limits may nest to any depth.
void Limit::destroy() noexcept {
    LimitSource& source = tree().source_;
    Limit* limit = this;
    while (limit) {
        source.remove(*limit);
        Limit* const next = limit->parent();
        if (limit->is_workload()) {
            limit->leave_siblings();
            delete limit->account_;
        }
        delete limit;
        limit = next && next->drop_reference() ? next : nullptr;
    }
}

OutermostLimit& Limit::tree() noexcept {
    return outer ? static_cast<InnerLimit*>(this)->root : *static_cast<OutermostLimit*>(this);
}

// Changes.

void Limit::change(FunctionRef<void()> apply) noexcept {
    OutermostLimit& root = tree();
    Notifications owed;
    {
        const Lock lock(root.mutex_);
        root.close_lock_free();
        apply();
        update_inner();
        owed = root.update(nullptr);
    }
    root.source_.notify(owed);
}

// The weight changes while the share is out of its FairQueue. change() then puts it back.
void Limit::set_weight(double weight) noexcept {
    change([this, weight] {
        if (outer) {
            update_share(false);
        } else if (account_->is_queued()) {
            tree().unlist();
        }
        account_->set_weight(weight);
    });
}

// A waiter that no permit could ever have helped has left no Refusal, so all must look again.
void Limit::set_permits(std::size_t count) noexcept {
    change([this, count] {
        permits_.set(as_permits(count));
        tree().has_unlisted_waiter_ = true;
    });
}

void Limit::set_max_queued(std::size_t count) noexcept {
    account_->max_queued.store(count, std::memory_order_relaxed);
    account_->bound.admit_waiters();
}

void Limit::on_bound_change() noexcept {
    QueueBound* const bound = pool_bound_.load(std::memory_order_acquire);
    if (bound) bound->admit_waiters();
}

// Admission.

bool Limit::admits_tasks() noexcept {
    return account_ || has_pool_bound();
}

// A task is new to the workloads that its submitter is not running in.
std::optional<Limiter::Pass> Limit::admit(const Applicant& applicant) noexcept {
    Scheduler& pool = tree().pool();
    Pass pass;
    if (has_pool_bound()) {
        QueueBound* const bound = make_pool_bound();
        if (!bound || !bound->enter(pool, applicant)) return std::nullopt;
        pass.has_place = true;
    }
    for (WorkloadAccount* each = account_; each; each = each->outer) {
        if (each->bound.enter(pool, applicant)) continue;
        leave_bounds(each);
        leave_pool_bound(pass);
        return std::nullopt;
    }
    if (!account_ || !account_->times_arrivals) return pass;
    const Permits* const permits = Permits::current();
    const Limiter* const own = permits ? permits->innermost_held(*this) : nullptr;
    if (!applicant.is_under_way) pass.new_from = own ? own->depth + 1 : 0;
    pass.generation = ChargedTask::next_generation();
    return pass;
}

void Limit::withdraw(Pass pass) noexcept {
    leave_bounds(nullptr);
    leave_pool_bound(pass);
}

void Limit::leave_bounds(const WorkloadAccount* end) noexcept {
    for (WorkloadAccount* each = account_; each != end; each = each->outer) each->bound.leave();
}

// A limit has its pool's bound, unless it is a workload that has one of its own.
bool Limit::has_pool_bound() noexcept {
    if (tree().pool().admission().max_queued() == 0) return false;
    return !is_workload() || account_->max_queued.load(std::memory_order_relaxed) == 0;
}

// Returns null if out of memory.
QueueBound* Limit::make_pool_bound() noexcept {
    QueueBound* found = pool_bound_.load(std::memory_order_acquire);
    if (found) return found;
    const Atomic<std::size_t>& most = tree().pool().admission().bound();
    std::unique_ptr<QueueBound> made(new (std::nothrow) QueueBound(most));
    if (!made) return nullptr;
    const bool is_first = pool_bound_.compare_exchange_strong(
        found, made.get(), std::memory_order_acq_rel, std::memory_order_acquire);
    return is_first ? made.release() : found;
}

void Limit::leave_pool_bound(Pass pass) noexcept {
    if (pass.has_place) pool_bound_.load(std::memory_order_acquire)->leave();
}

bool Limit::is_saturated() const noexcept {
    if (!outer) {
        const LockFreeQueue* const queue =
            static_cast<const OutermostLimit*>(this)->lock_free_.load(std::memory_order_acquire);
        if (queue && queue->is_open()) return queue->tasks() >= queue->permits();
    }
    const Limit* limit = this;
    while (limit && limit->demand_.get() != Demand::saturated) limit = limit->parent();
    return limit != nullptr;
}

// Adding a task.

PushResult Limit::push(Priority priority, const QueuedTask& task, Pass pass) noexcept {
    if (!task.is_proxy()) return add(nullptr, priority, task, pass, Where::last);
    ErasedTask proxy = task.task;
    Awaited& work = proxy.target<AwaitedProxy>()->work();
    return add(&work, priority, task, pass,
               work.is_successor() ? Where::last_quietly : Where::last);
}

// A fork's waiter would run it in any case, so it waits for no room.
PushResult Limit::push_for(Awaited& work, Priority priority, const QueuedTask& task,
                           bool is_about_to_wait) noexcept {
    for (WorkloadAccount* each = account_; each; each = each->outer) each->bound.overfill();
    const Pass pass{Pass::nowhere, ChargedTask::next_generation()};
    const Where where = is_about_to_wait ? Where::last_quietly : Where::last;
    const PushResult result = add(&work, priority, task, pass, where);
    if (result == PushResult::out_of_memory) {
        withdraw(pass);
        count_rejection();
    }
    return result;
}

PushResult Limit::add(Awaited* work, Priority priority, const QueuedTask& task, Pass pass,
                      Where where) noexcept {
    Scheduler& pool = tree().pool();
    const std::size_t readings = account_ ? account_->levels * sizeof(WaitReading) : 0;
    void* const cell = pool.allocate(sizeof(Entry) + readings, alignof(Entry));
    if (!cell) return PushResult::out_of_memory;
    Entry& entry = *::new (cell) Entry;
    entry.limit = this;
    entry.work = work;
    entry.queued = task;
    entry.pass = pass;
    entry.priority = priority;
    entry.key = pool.ageing().key(priority).value;
    if (place(entry, where) == PushResult::queued) return PushResult::queued;

    // An earlier proxy will find the task, and the pool may not have spawned a worker for that.
    return pool.workers().may_grow() ? PushResult::queued : PushResult::handed_off;
}

PushResult Limit::place(Entry& entry, Where where) noexcept {
    if (account_ && note_arrival(entry)) return *add_under_lock(entry, Where::promoted);
    if (entry.work || outer) return *add_under_lock(entry, where);
    OutermostLimit& root = tree();
    if (const std::optional<PushResult> result = root.push_lock_free(entry)) return *result;
    const std::optional<PushResult> added = add_under_lock(entry, Where::last_unless_lock_free);
    if (added) return *added;

    // The LockFreeQueue is open. It may have opened while this thread waited for the lock.
    if (const std::optional<PushResult> result = root.push_lock_free(entry)) return *result;
    return *add_under_lock(entry, Where::last);
}

// A future's task from outside the pool has waited for room, and so takes its place in the queue.
std::optional<PushResult> Limit::add_under_lock(Entry& entry, Where where) noexcept {
    OutermostLimit& root = tree();
    const bool suits_proxy = !entry.work || (entry.queued.is_proxy() && !is_inside(&root.pool()));
    const Lock lock(root.mutex_);
    if (where == Where::last_unless_lock_free && root.is_lock_free()) return std::nullopt;
    root.close_lock_free();
    if (outer) root.has_had_inner_task_ = true;
    root.note_priority(entry.priority);
    if (where == Where::promoted) {
        queue_.insert_after(account_->last_promoted, entry);
        account_->last_promoted = &entry;
    } else {
        queue_.push(entry);
    }
    if (entry.work) entry.work->queued.push(entry);
    update_inner();
    if (where == Where::last_quietly) return PushResult::handed_off;
    const Notifications owed = root.update(suits_proxy ? &entry : nullptr);
    root.source_.wake_waiters(owed);
    return owed.wakes_worker ? PushResult::queued : PushResult::handed_off;
}

// Returns true if the task is to be *promoted*, which puts it before the others in the queue.
//
// In a standing queue, work that is under way goes first. Otherwise each step of a request would
// wait again, and a cheap first step would let in far more than could be finished. A chain of tasks
// is promoted only for so long, or it could keep new work out for ever.
bool Limit::note_arrival(Entry& entry) noexcept {
    constexpr std::uint8_t last_promoted_generation = tuned(64);
    account_->count(&WorkloadAccount::submitted);
    if (!account_->times_arrivals) return false;
    if (entry.pass.new_from <= account_->limit->depth) {
        entry.arrival = tree().pool().clock().now();
        return false;
    }
    return is_workload() && account_->shedder.is_standing() &&
           entry.pass.generation <= last_promoted_generation;
}

void Limit::note_departure(Entry& entry, bool starts) noexcept {
    account_->count(&WorkloadAccount::taken);
    leave_bounds(nullptr);
    if (!starts) return;
    if (account_->times_arrivals && entry.pass.new_from <= account_->limit->depth) {
        const Clock::time_point now = tree().pool().clock().now();
        for (WorkloadAccount* each = account_; each; each = each->outer) {
            const bool may_shed =
                each->shedder.is_on() && entry.pass.new_from <= each->limit->depth;
            if (may_shed && each->shedder.on_start(entry.arrival, now)) entry.is_shed = true;
        }
    }
    const bool is_sampled = (entry.queued.stamp & QueuedTask::sample) != 0;
    if (!is_sampled || entry.is_shed) return;
    const WaitSampler::Sample sample = WaitSampler::read(entry.queued.stamp);
    for (WorkloadAccount* each = account_; each; each = each->outer) {
        each->waits.add_concurrently(sample);
    }
}

// Waiters.

// The notifications are left for finish(), since the caller may hold a lock.
Limit::Entry* Limit::take(Awaited& work, const Request& request, Wait* wait) noexcept {
    OutermostLimit& root = tree();
    const Lock lock(root.mutex_);
    auto* const own = static_cast<Entry*>(work.queued.oldest());
    if (!own) return nullptr;
    if (can_meet(&work, request)) {
        Entry& entry = request.pick == Pick::first ? first() : *own;
        root.remove(entry, request.held, !request.is_to_drop);
        entry.owed = root.update(nullptr);
        return &entry;
    }
    if (!wait || !may_ever_meet(request) || wait->has_refusal(*this, request)) return nullptr;
    if (Refusal* const refusal = wait->add_refusal(root.pool(), *this, work, request)) {
        root.add_refusal(*refusal);
    } else {
        root.has_unlisted_waiter_ = true;
    }
    return nullptr;
}

// An earlier proxy may be the one to find the task, and the pool may have spawned no worker for it.
bool Limit::leave_to_workers(const Awaited& work) noexcept {
    OutermostLimit& root = tree();
    Notifications owed;
    {
        const Lock lock(root.mutex_);
        if (work.queued.empty()) return false;
        root.close_lock_free();
        owed = root.update(nullptr);
    }
    owed.wakes_worker = true;
    root.source_.notify(owed);
    return true;
}

// If its waiter was the one that had been woken, another may take that one's place.
void Limit::forget(Refusal& refusal) noexcept {
    OutermostLimit& root = tree();
    Notifications owed;
    {
        const Lock lock(root.mutex_);
        root.remove_refusal(refusal);
        if (refusal.is_woken) root.choose_waiter(owed);
    }
    root.source_.wake_waiters(owed);
}

void Limit::finish(Entry& entry, Runner* runner, const Limiter* held, const Permits* lender) {
    OutermostLimit& root = tree();
    Limit& limit = *entry.limit;
    root.source_.notify(entry.owed);
    const UnwindGuard even_if_unwound([&] {
        // The tree's proxy for the task may be left in the pool's queue.
        if (!root.pool().is_forked_child()) root.pool().proxies().on_dead_entry();
        root.give_back(limit, held);
    });
    root.run(entry, runner, lender, nullptr);
}

// `work` is only compared.
bool Limit::can_meet(const Awaited* work, const Request& request) noexcept {
    if (queue_.empty()) return false;
    bool is_held = false;
    bool any_is_full = false;
    for (const Limit* limit = this; limit; limit = limit->parent()) {
        is_held = is_held || limit == request.held;
        if (limit->is_full() && !is_held) return false;
        any_is_full = any_is_full || limit->is_full();
    }
    if (request.only_if_full && !any_is_full) return false;
    return request.pick != Pick::own_if_first || (first().work == work && is_owed_time());
}

// Most workloads have no max_running, and so are never full.
bool Limit::may_ever_meet(const Request& request) const noexcept {
    return !request.only_if_full || (request.held && request.held->width() != unlimited);
}

// A waiter from outside the pool adds a thread to its workload, and so keeps to the same order as
// the workers. In a pause no sibling can start, so it deprives none.
bool Limit::is_owed_time() noexcept {
    const bool must_give_way = account_ && account_->any(&Share::must_give_way);
    return !must_give_way || tree().pool().life().is_paused();
}

// It drops one at a time, since a task's destructor may wait for a group whose task is next.
void Limit::clear() noexcept {
    OutermostLimit& root = tree();
    for (std::size_t left = SIZE_MAX; left != 0; --left) {
        Entry* entry = nullptr;
        change([&] {
            left = std::min(left, queue_.size());
            QueuePlace* place = queue_.oldest();
            while (place && place->limit != this) place = place->newer;
            entry = static_cast<Entry*>(place);
            if (entry) root.remove(*entry, this, false);
        });
        if (!entry) return;
        drop(*entry);
    }
}

// Queries.

void Limit::count_rejection() noexcept {
    if (account_) account_->count(&WorkloadAccount::rejected);
}

void Limit::count_failure() noexcept {
    if (account_) account_->count(&WorkloadAccount::failed);
}

std::size_t Limit::width() const noexcept {
    std::uint32_t least = permits_.get();
    for (const Limit* limit = parent(); limit; limit = limit->parent()) {
        least = std::min(least, limit->permits_.get());
    }
    return least;
}

bool Limit::counts_waits() const noexcept {
    if (!account_) return false;
    return account_->any(&Share::has_waiting_sibling) || tree().source_.counts_every_wait();
}

bool Limit::has_had_its_time() noexcept {
    const TaskClock* const clock = account_ ? TaskClock::current() : nullptr;
    return clock && clock->elapsed(tree().pool().clock().now()) > timing::share_allowance;
}

Limit::Load Limit::load() noexcept {
    Load found{};
    change([this, &found] {
        found = {running_, queue_.size(), 0};
        if (queue_.empty()) return;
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
    const bool has_tasks = !queue_.empty() || (!outer && tree().is_lock_free());
    if (has_tasks) retain();
    return has_tasks;
}

// The tree, under its lock.

Limit::Entry& Limit::first() noexcept {
    const auto is_outranked = [this](std::int64_t key) { return tree().source_.is_outranked(key); };
    Limit* limit = this;
    for (;;) {
        QueuePlace& place = *limit->queue_.oldest();
        if (place.limit == limit) return static_cast<Entry&>(place);
        if (place.limit) {
            limit = place.limit;
        } else {
            limit = static_cast<WorkloadAccount&>(limit->workloads_->next(is_outranked)).limit;
        }
    }
}

Urgency Limit::urgency() const noexcept {
    const Limit* limit = this;
    for (;;) {
        const QueuePlace& place = *limit->queue_.oldest();
        if (!place.limit) return limit->workloads_->urgency();
        if (place.limit == limit) {
            const auto& entry = static_cast<const Entry&>(place);
            return {entry.key, entry.priority.value, false};
        }
        limit = place.limit;
    }
}

QueuePlace& Limit::place_outside() noexcept {
    return is_workload() ? parent()->workloads_->place : static_cast<InnerLimit*>(this)->own_place;
}

void Limit::take_out(Entry& entry, bool starts) noexcept {
    if (account_) {
        if (account_->last_promoted == &entry) account_->last_promoted = entry.QueuePlace::older;
        for (WorkloadAccount* each = account_; each; each = each->outer) {
            if (!each->is_queued()) each->drop_credit();
        }
        note_departure(entry, starts);
    }
    if (entry.work) entry.work->queued.remove(entry);
    queue_.remove(entry);
}

// The caller has a reference to this limit, or to one inside it, so this drops no last one.
void Limit::set_demand(bool is_saturated) noexcept {
    const bool was_idle = demand_.get() == Demand::idle;
    const bool is_idle = !is_saturated && queue_.empty();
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

void Limit::update_inner() noexcept {
    for (Limit* limit = this; limit->outer; limit = limit->parent()) {
        Limit& next = *limit->parent();
        limit->set_demand(limit->is_full() || !limit->queue_.empty());
        bool needs_place = !limit->is_full() && !limit->queue_.empty();
        if (limit->is_workload()) {
            limit->update_share(needs_place);
            needs_place = next.workloads_->size() != 0;
        }
        QueuePlace& place = limit->place_outside();
        const bool has_place = next.queue_.contains(place);
        if (needs_place && !has_place) next.queue_.push(place);
        if (has_place && !needs_place) next.queue_.remove(place);
    }
}

// For an inner workload. `is_ready` says that it has a task and a free permit.
void Limit::update_share(bool is_ready) noexcept {
    FairQueue& siblings = *parent()->workloads_;
    Share& share = *account_;
    share.set_waiting(is_ready, tree().pool().clock());
    if (is_ready) share.show(urgency());
    if (is_ready && share.is_queued()) {
        siblings.reorder(share);
    } else if (is_ready) {
        siblings.add(share);
    } else if (share.is_queued()) {
        siblings.remove(share);
    }
}

}  // namespace threadpool::detail
