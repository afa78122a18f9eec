// Lists the limits that need a worker, and hands out the LockFreeQueues.

#include <algorithm>
#include <new>
#include <utility>

#include "../sync/parking_lot.hh"
#include "../sync/timing.hh"
#include "limit_source.hh"

namespace threadpool::detail {
namespace {

std::chrono::nanoseconds workload_slice_on(std::size_t cpus) noexcept {
    constexpr std::size_t cpus_to_a_slice = 8;
    return timing::limit_slice * static_cast<int>(std::max<std::size_t>(cpus / cpus_to_a_slice, 1));
}

}  // namespace

LimitSource::LimitSource(Scheduler& owner) noexcept
    : pool(owner), workload_slice(workload_slice_on(owner.threads().cpus)) {}

LimitSource::~LimitSource() {
    while (LockFreeQueue* const queue = queues_) {
        queues_ = queue->next_in_pool;
        if (OutermostLimit* const owner = queue->owner()) owner->release();
        delete queue;
    }
}

void LimitSource::notify(const Notifications& owed) noexcept {
    wake_waiters(owed);
    if (owed.wakes_worker) pool.waker().on_queued(1);
    pool.reporter().count_lock_wait();
    if (owed.has_new_proxy) pool.shutdown().clear_if_finished();
}

void LimitSource::wake_waiters(const Notifications& owed) const noexcept {
    if (owed.waiter != 0) ParkingLot::instance().unpark(owed.waiter);
    if (owed.wakes_all_waiters) ParkingLot::instance().broadcast(topic::of_pool(&pool));
}

// All the limits.

void LimitSource::add(Limit& limit) noexcept {
    const Lock lock(limits_mutex_);
    limits_.push(limit);
    count_.set(limits_.size());
}

void LimitSource::remove(Limit& limit) noexcept {
    const Lock lock(limits_mutex_);
    limits_.remove(limit);
    count_.set(limits_.size());
}

void LimitSource::for_each_with_tasks(FunctionRef<void(Limit&)> visit) {
    Limit* next = retain_next_with_tasks(nullptr);
    while (next) {
        Limit& limit = *next;
        const ScopeExit even_if_thrown([&limit] { limit.release(); });
        visit(limit);
        next = retain_next_with_tasks(&limit);
    }
}

Limit* LimitSource::retain_next_with_tasks(const Limit* last) noexcept {
    const Lock lock(limits_mutex_);
    Limit* limit = last ? last->older : limits_.newest();
    while (limit && !limit->retain_if_it_has_tasks()) limit = limit->older;
    return limit;
}

void LimitSource::clear() noexcept {
    if (pool.tasks().not_started() == 0) return;
    for_each_with_tasks([](Limit& limit) { limit.clear(); });
}

// Producers may be waiting for room, and waiters for their workload's share.
void LimitSource::on_phase_change() noexcept {
    ParkingLot::instance().broadcast(topic::finish | topic::of_pool(&pool));
}

// A producer waits only while its limit has a task, or is about to get one.
void LimitSource::on_bound_change() noexcept {
    close_workloads_queue();
    for_each_with_tasks([](Limit& limit) { limit.on_bound_change(); });
}

// The workloads' queue asks for no more workers than the pool could have awake when it opened.
void LimitSource::on_more_workers() noexcept {
    close_workloads_queue();
}

// A workload that is alone has no sibling to let in, and keeps its LockFreeQueue.
void LimitSource::on_yield() noexcept {
    if (counts_every_wait() || workload_count_.get() < 2) return;
    counts_every_wait_.set(true);
    close_workloads_queue();
    for_each_with_tasks([](Limit& limit) { limit.tree().count_as_waiting(); });
}

// Those that need a worker.

void LimitSource::join(Share& share, Priority made_at) {
    const Lock lock(listed_mutex_);
    workloads_.join(share, made_at);
    workload_count_.set(workload_count_.get() + 1);
}

void LimitSource::leave(Share& share) noexcept {
    const Lock lock(listed_mutex_);
    workloads_.leave(share);
    workload_count_.set(workload_count_.get() - 1);
}

void LimitSource::list(Limit::Entry& entry, std::int64_t key) noexcept {
    pool.sources().expect(key);
    const Precedence precedence = pool.backlog().precedence_of(key);
    const TimedLock lock(listed_mutex_);
    listed_.add(entry, precedence);
    ++listed_limits_;
    publish();
}

void LimitSource::list(Share& share) noexcept {
    const TimedLock lock(listed_mutex_);
    workloads_.add(share);
    relist_workloads(false);
}

void LimitSource::unlist(Limit::Entry& entry) noexcept {
    const TimedLock lock(listed_mutex_);
    listed_.remove(entry);
    --listed_limits_;
    publish();
}

void LimitSource::unlist(Share& share) noexcept {
    const TimedLock lock(listed_mutex_);
    workloads_.remove(share);
    relist_workloads(false);
}

void LimitSource::reorder(Share& share) noexcept {
    const TimedLock lock(listed_mutex_);
    workloads_.reorder(share);
    relist_workloads(false);
}

// The workloads are listed where the most urgent of their tasks would be. They keep their place
// while that has the same priority, or each new workload would send them all to the back.
void LimitSource::relist_workloads(bool goes_to_back) noexcept {
    const bool is_needed = workloads_.size() != 0;
    const Urgency urgency = is_needed ? workloads_.urgency_among_proxies(pool.ageing()) : Urgency{};
    const bool stays = is_needed && !goes_to_back && workloads_priority_ == urgency.priority;
    if (workloads_priority_ && !stays) {
        listed_.remove(workloads_listing_);
        workloads_priority_.reset();
    }
    if (is_needed && !stays) {
        pool.sources().expect(urgency.key);
        listed_.add(workloads_listing_, pool.backlog().precedence_of(urgency.key));
        workloads_priority_ = urgency.priority;
    }
    has_listed_workload_.set_if_changed(is_needed);
    publish();
}

void LimitSource::publish() noexcept {
    listed_.publish(listed_limits_ + workloads_.size());
}

bool LimitSource::is_outranked(std::int64_t key) const noexcept {
    return pool.queue().has_task_before(key, false) || pool.sources().has_task_before(key, this);
}

bool LimitSource::has_task_before(std::int64_t key) const noexcept {
    const std::optional<Precedence> best = listed_.best();
    return best && best->key < key;
}

std::optional<Precedence> LimitSource::peek(Runner& /*runner*/, bool /*was_last*/) noexcept {
    std::optional<Precedence> best = listed_.best();
    if (best) best->due = std::max(best->due, deferred_until_.get());
    return best;
}

bool LimitSource::may_make_way() const noexcept {
    constexpr std::size_t deferrals_per_worker = tuned(4);
    return !has_listed_workload_.get() ||
           deferrals_.get() / deferrals_per_worker < pool.workers().max_threads();
}

void LimitSource::make_way() noexcept {
    if (!has_listed_workload_.get()) return;
    deferrals_.add(1);
    deferred_until_.set(pool.queue().end_of_backlog());
}

// A limit that is listed has a task, and so is alive.
bool LimitSource::take(Runner& /*runner*/, bool /*insists*/, QueuedTask& proxy) noexcept {
    Limit* limit = nullptr;
    {
        const TimedLock lock(listed_mutex_);
        if (!listed_.top()) return false;
        deferrals_.set_if_changed(0);
        if (listed_.top() == &workloads_listing_) {
            listed_.remove(workloads_listing_);
            workloads_priority_.reset();
            const auto is_outranked_here = [this](std::int64_t key) {
                return is_outranked(key) || listed_.has_node_before(key);
            };
            auto& chosen = static_cast<WorkloadAccount&>(workloads_.begin_slice(is_outranked_here));
            chosen.limit->tree().make_slice_proxy(proxy);
            relist_workloads(true);
            return true;
        }
        limit = static_cast<Limit::Entry*>(listed_.top())->limit;
        limit->retain();
    }
    const bool is_taken = limit->tree().take_listing(proxy);
    limit->release();
    return is_taken;
}

// The LockFreeQueues. Each retains its owner.

Notifications LimitSource::close(LockFreeQueue& queue) noexcept {
    const Lock lock(queues_mutex_);
    OutermostLimit& owner = owner_of(queue);
    const Lock tree_lock(owner.mutex_);
    owner.close_lock_free();
    return owner.update(nullptr);
}

void LimitSource::close_workloads_queue() noexcept {
    LockFreeQueue* const queue = workloads_queue_.load(std::memory_order_seq_cst);
    if (queue && queue->is_open()) notify(close(*queue));
}

void LimitSource::find_queue_for(OutermostLimit& limit) noexcept {
    OutermostLimit* last_owner = nullptr;
    Notifications owed;
    {
        const Lock lock(queues_mutex_);
        if (limit.lock_free_.load(std::memory_order_acquire)) return;
        LockFreeQueue* const queue =
            limit.account_ ? find_for_workload(owed) : find_for_limit(owed);
        if (queue) {
            last_owner = queue->owner();
            limit.retain();
            queue->set_owner(&limit);
            limit.lock_free_.store(queue, std::memory_order_release);
        }
    }
    notify(owed);
    if (last_owner) last_owner->release();
}

// Limits have one for each CPU at most, since no more than that can be busy at once.
LockFreeQueue* LimitSource::find_for_limit(Notifications& owed) noexcept {
    if (LockFreeQueue* const added = limits_queues_ < pool.threads().cpus ? add_queue() : nullptr) {
        ++limits_queues_;
        return added;
    }
    const LockFreeQueue* const for_workloads = workloads_queue_.load(std::memory_order_relaxed);
    for (LockFreeQueue* queue = queues_; queue; queue = queue->next_in_pool) {
        if (queue != for_workloads && try_to_take(*queue, owed)) return queue;
    }
    return nullptr;
}

LockFreeQueue* LimitSource::find_for_workload(Notifications& owed) noexcept {
    if (LockFreeQueue* const queue = workloads_queue_.load(std::memory_order_relaxed)) {
        return try_to_take(*queue, owed) ? queue : nullptr;
    }
    LockFreeQueue* const added = add_queue();
    workloads_queue_.store(added, std::memory_order_seq_cst);
    return added;
}

// Takes the queue from its owner, if that is idle.
bool LimitSource::try_to_take(LockFreeQueue& queue, Notifications& owed) noexcept {
    if (queue.is_open() && queue.tasks() != 0) return false;
    OutermostLimit& owner = owner_of(queue);
    const Lock tree_lock(owner.mutex_);
    owner.close_lock_free();
    const Notifications more = owner.update(nullptr);
    wake_waiters(more);
    owed.wakes_worker = owed.wakes_worker || more.wakes_worker;
    if (owner.running_ != 0) return false;
    owner.lock_free_.store(nullptr, std::memory_order_relaxed);
    return true;
}

// Returns null if out of memory.
LockFreeQueue* LimitSource::add_queue() noexcept {
    THREADPOOL_DETAIL_TRY {
        auto* const queue = new LockFreeQueue;
        queue->next_in_pool = queues_;
        queues_ = queue;
        return queue;
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        return nullptr;
    }
}

}  // namespace threadpool::detail
