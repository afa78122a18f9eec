// How a tree of limits asks for workers, and how they run its tasks. See outermost_limit.hh.

#include <algorithm>
#include <cassert>
#include <utility>

#include "../waiting/task_clock.hh"
#include "../waiting/wait.hh"
#include "limit_source.hh"

namespace threadpool::detail {

// Whether the calling worker is the spare of a task that has yielded.
inline bool is_standing_in() noexcept {
    return ThreadContext::current().worker->yields.standing_in.has_value();
}

// How long a worker stays with one tree, before that goes to the back of the pool's queue.
class Slice {
public:
    // `share` is null unless the tree is a workload.
    Slice(LimitSource& source, const Share* share) noexcept
        : pool_(source.pool),
          share_(share),
          time_(pool_.clock().now()),
          end_(time_ + (share ? source.workload_slice : timing::limit_slice)) {}

    // A workload's tasks keep it up to date: the end of one is the start of the next. Other tasks
    // read no clock, and then it is null.
    Clock::time_point* time() noexcept { return share_ ? &time_ : nullptr; }

    // Call it after each task. With no other work in the pool, the tree would only be first again.
    // A spare that was called for a workload stays with it, or each task would need a yield.
    bool allows_another(std::int64_t key) noexcept {
        if (pool_.life().is_halted() || pool_.should_give_way(key)) return false;
        if (share_) {
            const bool has_time = time_ < end_ && !pool_.clock().is_manual();
            if (has_time || pool_.backlog().runnable() == 0) return true;
            return is_standing_in() && !share_->must_give_way();
        }

        // Any task may be the first slow one, so this reads the clock after each.
        ++tasks_;
        if (pool_.backlog().runnable() == 0) return true;
        return tasks_ < most_tasks && pool_.clock().now() < end_;
    }

private:
    static constexpr std::size_t most_tasks = tuned(64);

    Scheduler& pool_;
    const Share* const share_;
    Clock::time_point time_;
    const Clock::time_point end_;
    std::size_t tasks_ = 0;
};

// The three kinds of proxy. None belongs to any one task: a worker that gets one has a slice.

class OutermostLimit::Proxy {
public:
    // A listing has no key of its own, and serves any task.
    explicit Proxy(OutermostLimit& root, std::int64_t key = INT64_MAX) noexcept
        : root_(&root), key_(key) {
        root.retain();
    }
    Proxy(const Proxy&) = delete;
    Proxy& operator=(const Proxy&) = delete;
    ~Proxy() {
        if (root_->pool().is_forked_child()) return;
        if (is_counted) root_->on_proxy_dropped();
        root_->release();
    }

    void operator()() {
        is_counted = false;
        root_->serve(key_);
    }

    bool is_counted = true;  // Whether it is among the tree's `proxies_`.

private:
    OutermostLimit* root_;
    std::int64_t key_;
};

// It goes straight from the LimitSource to a worker, and the workload stays listed meanwhile.
class OutermostLimit::SliceProxy {
public:
    explicit SliceProxy(OutermostLimit& root) noexcept : root_(root) { root.retain(); }
    SliceProxy(const SliceProxy&) = delete;
    SliceProxy& operator=(const SliceProxy&) = delete;
    ~SliceProxy() {
        if (root_.pool().is_forked_child()) return;
        root_.account_->end_slice();
        root_.release();
    }

    void operator()() { root_.serve(std::nullopt); }

private:
    OutermostLimit& root_;
};

// It stands for one of the workers that a LockFreeQueue's count asks for, and for nothing after its
// epoch. It does not retain the limit, since that would be one more count for all to write.
class OutermostLimit::LockFreeProxy {
public:
    // Returns `out_of_memory` if the queue has lost that worker, and so must be closed.
    static PushResult send(LimitSource& source, LockFreeQueue& queue, Epoch epoch) noexcept {
        QueuedTask queued{{}, QueuedTask::proxy};
        queued.task.emplace<LockFreeProxy>(Cells{}, source, queue, epoch);
        const std::int64_t priority = queue.priority();
        return source.pool.queue().push({priority, priority, false}, queued);
    }

    LockFreeProxy(LimitSource& source, LockFreeQueue& queue, Epoch epoch) noexcept
        : source_(source), queue_(&queue), epoch_(epoch) {}
    LockFreeProxy(const LockFreeProxy&) = delete;
    LockFreeProxy& operator=(const LockFreeProxy&) = delete;
    ~LockFreeProxy() {
        if (queue_ && !source_.pool.is_forked_child() && queue_->epoch() == epoch_) {
            source_.notify(source_.close(*queue_));
        }
    }

    void operator()() {
        LockFreeQueue& queue = *queue_;
        queue_ = nullptr;
        if (queue.epoch() != epoch_) return;
        const LockFreeQueue::Before before = queue.begin_running();
        if (!before.is_open()) return;
        OutermostLimit& limit = *queue.owner();
        if (before.epoch != epoch_) {
            limit.stop_running(queue, before.epoch);
            return;
        }
        Slice slice(source_, limit.account_);
        limit.serve_lock_free(queue, slice, true);
    }

private:
    LimitSource& source_;
    LockFreeQueue* queue_;
    const Epoch epoch_;
};

template <>
inline constexpr bool is_relocatable<OutermostLimit::Proxy> = true;
template <>
inline constexpr bool is_relocatable<OutermostLimit::SliceProxy> = true;
template <>
inline constexpr bool is_relocatable<OutermostLimit::LockFreeProxy> = true;

Scheduler& OutermostLimit::pool() const noexcept {
    return source_.pool;
}

bool OutermostLimit::take_listing(QueuedTask& proxy) noexcept {
    const Lock lock(mutex_);
    if (!listed_) return false;
    unlist();
    ++proxies_;
    proxy.task.emplace<Proxy>(Cells{}, *this);
    proxy.stamp = QueuedTask::proxy;
    return true;
}

void OutermostLimit::make_slice_proxy(QueuedTask& proxy) noexcept {
    proxy.task.emplace<SliceProxy>(Cells{}, *this);
    proxy.stamp = QueuedTask::proxy;
}

void OutermostLimit::on_proxy_dropped() noexcept {
    Notifications owed;
    {
        const Lock lock(mutex_);
        --proxies_;
        if (!is_lock_free()) owed = update(nullptr);
    }
    source_.notify(owed);
}

// For a workload whose tasks may have been waiting uncounted.
void OutermostLimit::count_as_waiting() noexcept {
    const Lock lock(mutex_);
    if (!account_ || is_lock_free()) return;
    account_->set_waiting(workers_wanted() != 0, pool().clock());
}

// Running tasks.

// It takes the lock once between two tasks.
void OutermostLimit::serve(std::optional<std::int64_t> proxy_key) {
    const bool has_proxy = proxy_key.has_value();
    Runner& runner = ThreadContext::current().worker->runner;
    Slice slice(source_, account_);
    Entry* entry = nullptr;
    bool opens = false;
    Notifications owed;
    {
        const Lock lock(mutex_);
        if (has_proxy) --proxies_;
        if (is_lock_free()) return;

        // The proxies of a listed workload count for nothing, but a yield must not be spent on one.
        if (has_proxy && account_ && is_listed() && !is_standing_in()) return;

        // The proxy was for a more urgent task, which has gone. The listing has the right place.
        if (has_proxy && has_mixed_priorities_ && is_listed() && urgency().key > *proxy_key) return;

        // A workload may have come to owe since it sent the proxy. It is then listed instead.
        if (!has_proxy || !account_ || !account_->must_give_way()) entry = take_first();
        owed = update(nullptr);

        // A workload's listing is still there for the next worker, and nobody else will wake that.
        if (account_ && is_listed()) owed.wakes_worker = true;
        opens = entry && is_time_to_open();
    }
    source_.notify(owed);
    while (entry) {
        Limit& limit = *entry->limit;
        const Priority priority = entry->priority;
        const std::int64_t key = entry->key;
        if (opens && !entry->work) open_lock_free(priority);
        UnwindGuard if_unwound([&] { give_back(limit, nullptr); });
        run(*entry, &runner, nullptr, slice.time());
        if_unwound.cancel();
        if (pool().is_forked_child()) return;
        const bool has_time = slice.allows_another(key);
        {
            const Lock lock(mutex_);
            if (is_lock_free()) break;
            opens = has_time && is_time_to_open();
            entry = has_time && &limit == this ? pass_permit_on(priority, key) : nullptr;
            if (entry) continue;
            release_permits(limit, nullptr);
            if (has_time && may_follow(priority, key)) entry = take_first();
            owed = update(entry ? nullptr : first_if_proxy_suits());
        }
        source_.notify(owed);
        if (&limit != this) limit.release();
    }
    if (entry) serve_lock_free(*lock_free_.load(std::memory_order_acquire), slice, false);
}

// It drops the task if `runner` is null.
void OutermostLimit::run(Entry& entry, Runner* runner, const Permits* lender,
                         Clock::time_point* time) {
    const UnwindGuard free_entry([&entry] { release_cell(&entry); });
    entry.limit->leave_pool_bound(entry.pass);
    WorkloadAccount* const account = entry.limit->account_;
    if (!runner) {
        if (account) account->count(&WorkloadAccount::discarded);
        discard(entry, nullptr);
        return;
    }
    const Permits permits(*entry.limit, lender);
    if (account) {
        Clock::time_point now = time ? *time : pool().clock().now();
        run_charged(entry, *runner, time ? *time : now);
        return;
    }
    const TaskClock::Pause pause;
    const DestroyOnExit pause_on_exit(pause);
    start(entry, *runner, [] { return false; });
}

// A task is shed under its permits, so a strand's are still destroyed one at a time and in order.
void OutermostLimit::run_charged(Entry& entry, Runner& runner, Clock::time_point& time) {
    ChargedTask charged(*entry.limit->account_, entry.readings(), pool(), runner.counts,
                        {entry.pass.generation}, time);
    if (!entry.is_shed) {
        const auto owes_sibling = [this, &charged] {
            source_.on_yield();
            return charged.owes_sibling();
        };
        start(entry, runner, owes_sibling);
        return;
    }
    charged.count_as_shed();
    discard(entry, make_error<Overloaded>);
    charged.charge();
}

void OutermostLimit::start(Entry& entry, Runner& runner, FunctionRef<bool()> owes_sibling) {
    const LimitedRun own{entry.priority.value, owes_sibling};
    const LimitedRun* const before = std::exchange(ThreadContext::current().limited, &own);
    const UnwindGuard afterwards([before] { ThreadContext::current().limited = before; });
    pool().reporter().count_wait(runner.counts, entry.queued.stamp);
    if (entry.work) {
        entry.work->run(runner, entry.queued.task);
    } else {
        pool().run_nested(runner.counts, entry.queued.task);
    }
}

void OutermostLimit::discard(Entry& entry, InsidePool::Reason reason) noexcept {
    if (entry.work) {
        entry.work->shed(entry.queued.task, reason);
    } else {
        pool().shutdown().discard([&entry] { entry.queued.task.destroy(); }, reason);
    }
}

// Undoes remove(), for a thread that will not go on to the next task.
void OutermostLimit::give_back(Limit& limit, const Limiter* held) noexcept {
    if (pool().is_forked_child()) return;
    if (&limit != held) {
        Notifications owed;
        {
            const Lock lock(mutex_);
            close_lock_free();
            release_permits(limit, held);
            owed = update(first_if_proxy_suits());
        }
        source_.notify(owed);
    }
    if (&limit != this) limit.release();
}

// Taking tasks, under the lock.

// Takes the entry out of its queue, with the permits that are not `held`. An inner limit goes to
// the back, and is retained until its task is done. The caller keeps the tree alive.
void OutermostLimit::remove(Entry& entry, const Limiter* held, bool starts) noexcept {
    Limit& own = *entry.limit;
    if (&entry == listed_) unlist();
    own.take_out(entry, starts);
    if (&own != this) own.retain();
    for (Limit* limit = &own; limit != held; limit = limit->parent()) {
        assert(!limit->is_full());
        ++limit->running_;
        if (limit == this) continue;
        Limit& next = *limit->parent();
        if (limit->is_workload() && limit->account_->is_queued()) {
            next.workloads_->on_served(*limit->account_);
        }
        QueuePlace& place = limit->place_outside();
        if (next.queue_.contains(place)) next.queue_.remove(place);
    }
    own.update_inner();
}

void OutermostLimit::release_permits(Limit& own, const Limiter* held) noexcept {
    for (Limit* limit = &own; limit != held; limit = limit->parent()) {
        assert(limit->running_ != 0);
        --limit->running_;
    }
    own.update_inner();
}

// The pool's phase is read after the queue, or a task that came after a pause could start.
Limit::Entry* OutermostLimit::take_first() noexcept {
    if (queue_.empty() || is_full() || pool().life().is_halted()) return nullptr;
    Entry& entry = first();
    remove(entry, nullptr, true);
    return &entry;
}

// Whether the first task may run straight after one of that priority and key.
bool OutermostLimit::may_follow(Priority priority, std::int64_t key) noexcept {
    if (queue_.empty() || pool().life().is_halted()) return false;
    const Entry& next = first();
    if (next.priority.value > priority.value) return false;
    return next.key <= key || !pool().should_give_way(next.key);
}

// A full limit that hands a permit to its own next task stays as it is to the pool. Returns that
// task, or null if the case is any other.
Limit::Entry* OutermostLimit::pass_permit_on(Priority priority, std::int64_t key) noexcept {
    if (running_ != permits_.get() || !may_follow(priority, key)) return nullptr;
    assert(!is_listed());
    Entry& entry = first();
    if (entry.limit != this) return nullptr;
    take_out(entry, true);
    return &entry;
}

// Asking for workers, under the lock.

// One listing stands for any number of workers, since each that comes for it wakes the next.
Notifications OutermostLimit::update(const Entry* proxy_for) noexcept {
    assert(!is_lock_free());
    Notifications owed;
    if (is_listed() && workers_asked_by_proxy() >= workers_wanted()) unlist();
    const std::size_t asked = proxies_ + (is_listed() ? 1U : 0U);
    if (proxy_for && asked < workers_wanted() && may_use_proxy(proxy_for->priority)) {
        owed = ask_with_proxy(*proxy_for);
        if (account_ && owed.wakes_worker) source_.make_way();
    }
    if (workers_asked_by_proxy() < workers_wanted()) {
        if (!is_listed()) owed.wakes_worker = true;
        list();
    }
    if (account_) {
        const bool lacks_worker =
            account_->is_waiting() || (owed.wakes_worker && proxy_must_wait());
        account_->set_waiting(workers_wanted() != 0 && lacks_worker, pool().clock());
    }
    set_demand(queue_.size() >= free_permits() || (has_shares() && is_listed()));
    choose_waiter(owed);
    return owed;
}

// A workload with none inside it has its band to do this. See may_use_proxy().
void OutermostLimit::note_priority(Priority of_new_task) noexcept {
    if (of_new_task.value == last_priority_.value) return;
    last_priority_ = of_new_task;
    const bool has_others = !queue_.empty() || proxies_ != 0;
    if (has_others && (!account_ || has_inner_workloads_)) has_mixed_priorities_ = true;
}

// Tasks that were let in earlier take no room from the producers of a bounded pool.
const Limit::Entry* OutermostLimit::first_if_proxy_suits() noexcept {
    if (queue_.empty() || pool().admission().max_queued() != 0) return nullptr;
    const Entry& entry = first();
    return entry.work ? nullptr : &entry;
}

// A proxy keeps its place, whatever its workload comes to owe. So there are never more than could
// all be served at once. Where priorities differ, only the FairQueue can weigh them against the
// shares, so there a proxy must be sure of a worker.
bool OutermostLimit::may_use_proxy(Priority priority) noexcept {
    if (has_mixed_priorities_) return false;
    if (!has_shares()) return true;
    if (is_listed() || pool().life().is_halted()) return false;
    if (proxies_ >= pool().workers().max_threads()) return false;
    if (!account_) return true;
    const bool has_one_priority = account_->has_one_priority(priority);
    if (account_->must_give_way() || !source_.may_make_way()) return false;
    return has_one_priority || pool().workers().idle().has_available() ||
           pool().queue().has_waiting_consumer();
}

// On many workers, the first few in the queue wait for only a small part of a task. If those
// counted as waiting, tenants would meet at that count even below capacity. On dozens of workers
// that slows the pool enough to keep a short backlog going, so there only a whole task's wait
// counts.
bool OutermostLimit::proxy_must_wait() const noexcept {
    constexpr std::size_t dozens = 24;
    if (source_.counts_every_wait()) return true;
    if (pool().workers().idle().has_available()) return false;
    const std::size_t workers = pool().workers().max_threads();
    const std::size_t part_of_task = workers >= dozens ? 1 : 4;
    return pool().queue().runnable() * part_of_task >= workers;
}

Notifications OutermostLimit::ask_with_proxy(const Entry& entry) noexcept {
    QueuedTask queued{{}, QueuedTask::proxy};
    Proxy& proxy = *queued.task.emplace<Proxy>(Cells{}, *this, entry.key);
    const PushResult result = pool().queue().push({entry.key, entry.priority.value, false}, queued);
    if (result == PushResult::out_of_memory) {
        proxy.is_counted = false;
        queued.task.destroy();  // The caller has a reference too.
        return {};
    }
    ++proxies_;
    return {result == PushResult::queued, true};
}

// Lists the tree, or moves its listing if that is no longer where its tasks belong.
void OutermostLimit::list() noexcept {
    if (listed_ && !has_inner_workloads_) return;
    const Urgency needed = urgency();
    if (account_) {
        account_->set_waiting(true, pool().clock());
        const bool has_moved = account_->show(needed);
        if (!is_listed()) {
            source_.list(*account_);
        } else if (has_moved) {
            source_.reorder(*account_);
        }
        return;
    }
    if (listed_ && listed_->key_in_heap() <= needed.key) return;
    if (listed_) unlist();
    listed_ = &first();
    source_.list(*listed_, needed.key);
}

void OutermostLimit::unlist() noexcept {
    if (account_) {
        source_.unlist(*account_);
        return;
    }
    source_.unlist(*listed_);
    listed_ = nullptr;
}

// Waiters that were refused a task, under the lock.

void OutermostLimit::add_refusal(Refusal& refusal) noexcept {
    if (!oldest_refusal_) {
        oldest_refusal_ = &refusal;
        refusal.older = &refusal;
        refusal.newer = &refusal;
        return;
    }
    refusal.older = oldest_refusal_->older;
    refusal.newer = oldest_refusal_;
    refusal.older->newer = &refusal;
    refusal.newer->older = &refusal;
}

void OutermostLimit::remove_refusal(Refusal& refusal) noexcept {
    refusal.older->newer = refusal.newer;
    refusal.newer->older = refusal.older;
    if (oldest_refusal_ != &refusal) return;
    oldest_refusal_ = refusal.newer == &refusal ? nullptr : refusal.newer;
}

// It wakes only the oldest waiter whose request could now be met, since that may take the one free
// permit. Whatever that waiter does, it then forgets its Refusal, which wakes the next.
void OutermostLimit::choose_waiter(Notifications& owed) noexcept {
    owed.wakes_all_waiters = has_unlisted_waiter_;
    has_unlisted_waiter_ = false;
    Refusal* refusal = oldest_refusal_;
    while (refusal && !refusal->is_woken) {
        if (static_cast<Limit*>(refusal->where.limiter())
                ->can_meet(refusal->work, refusal->request)) {
            refusal->is_woken = true;
            owed.waiter = refusal->wait.give_news();
            return;
        }
        refusal = refusal->newer == oldest_refusal_ ? nullptr : refusal->newer;
    }
}

// Running tasks with no lock. lock_free_queue.hh has the protocol.

// The limit may be gone once the task is in, so only the queue and the pool are used after that.
std::optional<PushResult> OutermostLimit::push_lock_free(Entry& entry) noexcept {
    LockFreeQueue* const queue = lock_free_.load(std::memory_order_acquire);
    LimitSource& source = source_;
    if (!queue || !queue->push(*this, entry.priority, entry)) return std::nullopt;
    const LockFreeQueue::Before before = queue->count_task();
    if (!before.is_open() || before.count >= queue->permits()) return PushResult::handed_off;
    const PushResult result = LockFreeProxy::send(source, *queue, before.epoch);
    if (result == PushResult::out_of_memory) source.wake_waiters(source.close(*queue));
    return result == PushResult::handed_off ? result : PushResult::queued;
}

// The caller is counted as running. Once it is not, the limit may be gone.
void OutermostLimit::serve_lock_free(LockFreeQueue& queue, Slice& slice, bool has_task) {
    LimitSource& source = source_;
    Scheduler& owner = source.pool;
    LockFreeQueue::Consumer consumer;
    const UnwindGuard leave([&] {
        if (!owner.is_forked_child()) queue.leave(consumer);
    });
    LockFreeQueue::Before before{};
    do {
        // The queue keeps no share.
        if (counts_waits()) {
            stop_running_under_lock();
            return;
        }
        if (Entry* const entry = has_task ? queue.pop(consumer) : nullptr) {
            run_lock_free(*entry, slice);
            if (owner.is_forked_child()) return;
        }
        has_task = true;
        before = queue.uncount_task();
        if (!before.is_open()) {
            stop_running_under_lock();
            return;
        }
        if (before.count <= queue.permits()) {
            stop_running(queue, before.epoch);
            return;
        }
    } while (slice.allows_another(queue.priority()));

    // A proxy would take room from producers, so the limit must be listed.
    if (owner.admission().max_queued() != 0) {
        stop_running_under_lock();
        return;
    }
    if (!stop_running(queue, before.epoch)) return;
    const PushResult result = LockFreeProxy::send(source, queue, before.epoch);
    if (result == PushResult::out_of_memory) {
        source.notify(source.close(queue));
    } else {
        source.notify({result == PushResult::queued, true});
    }
}

void OutermostLimit::run_lock_free(Entry& entry, Slice& slice) {
    UnwindGuard if_unwound([this] { stop_running_under_lock(); });
    if (account_) note_departure(entry, true);
    run(entry, &ThreadContext::current().worker->runner, nullptr, slice.time());
    if_unwound.cancel();
}

// Returns false if that epoch is over. A later one has counted on this worker, and so is closed.
bool OutermostLimit::stop_running(LockFreeQueue& queue, Epoch epoch) noexcept {
    LimitSource& source = source_;
    const LockFreeQueue::Before before = queue.end_running();
    if (before.epoch == epoch) return true;
    if (before.is_open()) {
        source.notify(source.close(queue));
    } else {
        stop_running_under_lock();
    }
    return false;
}

void OutermostLimit::stop_running_under_lock() noexcept {
    if (pool().is_forked_child()) return;
    retain();
    give_back(*this, nullptr);
    release();
}

// The caller is counted as running, so no other limit can take the queue meanwhile.
//
// A workload may have any number of permits, and each would be a proxy that plain tasks wait
// behind. So it uses no more than the pool can have workers awake. It opens and then reads that
// number again. Whoever raises it then closes the queue, so one of the two sees the other.
void OutermostLimit::open_lock_free(Priority priority) noexcept {
    if (!lock_free_.load(std::memory_order_acquire)) source_.find_queue_for(*this);
    LockFreeQueue* const queue = lock_free_.load(std::memory_order_acquire);
    if (!queue) return;
    const std::size_t most = account_ ? pool().workers().most_awake() : SIZE_MAX;
    Notifications owed;
    {
        const Lock lock(mutex_);
        if (is_lock_free()) return;
        const std::uint32_t permits = std::min(permits_.get(), as_permits(most));
        const bool has_opened =
            may_open() && running_ <= permits && try_to_open(*queue, priority, permits);
        owed = has_opened ? Notifications{true, true} : update(nullptr);
    }
    source_.notify(owed);
    if (account_ && pool().workers().most_awake() > most) source_.notify(source_.close(*queue));
}

// Opening and closing the LockFreeQueue, under the lock.

bool OutermostLimit::is_lock_free() const noexcept {
    const LockFreeQueue* const queue = lock_free_.load(std::memory_order_acquire);
    return queue && queue->is_open();
}

// There may be many more strands than queues, so only one with a backlog asks for one. With ageing,
// no two tasks have the same key. In a bounded pool, new proxies would take room from producers.
bool OutermostLimit::may_open() const noexcept {
    constexpr std::size_t backlog = tuned(8);
    if (permits_.get() == 1 && queue_.size() < backlog) return false;
    if (running_ > permits_.get() || pool().ageing().is_on()) return false;
    if (has_had_inner_task_ || oldest_refusal_ || has_unlisted_waiter_) return false;
    const bool is_bounded = pool().admission().max_queued() != 0;
    if (account_) return !is_bounded && !counts_waits();
    return !is_bounded || queue_.empty() || is_full();
}

// Returns true if the limit has run enough tasks to try again. A sibling that has waited since the
// last try would probably do so again, and close the queue.
bool OutermostLimit::is_time_to_open() noexcept {
    if (tasks_until_open_ != 0) {
        --tasks_until_open_;
        return false;
    }
    if (!may_open() || (account_ && running_ == 1)) return false;
    postpone_opening();
    if (!account_) return true;
    const WaitReading waited = account_->siblings_wait(pool().clock().now());
    return std::exchange(account_->siblings_wait_seen, waited) == waited;
}

// A try, or a close, takes time in proportion to the queue. So does the wait for the next.
void OutermostLimit::postpone_opening() noexcept {
    const std::size_t tasks = tuned(64) + queue_.size() / 8;
    tasks_until_open_ = static_cast<std::uint16_t>(std::min<std::size_t>(tasks, UINT16_MAX));
}

// If this is false, the caller must update the limit.
bool OutermostLimit::try_to_open(LockFreeQueue& queue, Priority priority,
                                 std::uint32_t permits) noexcept {
    if (account_ && account_->last_promoted) return false;
    for (const QueuePlace* place = queue_.oldest(); place; place = place->newer) {
        const auto& entry = static_cast<const Entry&>(*place);
        if (entry.work || entry.priority.value != priority.value) return false;
    }
    if (is_listed()) unlist();
    if (account_) account_->set_waiting(false, pool().clock());
    std::uint32_t queued = 0;
    while (!queue_.empty()) {
        Entry& entry = first();
        queue_.remove(entry);
        if (!queue.preload(entry)) {
            queue_.insert_after(nullptr, entry);
            take_tasks_back(queue);
            return false;
        }
        ++queued;
    }
    set_demand(false);
    last_priority_ = priority;
    const Epoch epoch = queue.open(priority, permits, running_, queued);
    for (std::uint32_t left = std::min(queued, permits - running_); left != 0; --left) {
        if (LockFreeProxy::send(source_, queue, epoch) != PushResult::out_of_memory) continue;
        close_lock_free();
        return false;
    }
    return true;
}

// The caller must update the limit.
void OutermostLimit::close_lock_free() noexcept {
    if (!is_lock_free()) return;
    LockFreeQueue& queue = *lock_free_.load(std::memory_order_acquire);
    running_ = queue.close();
    take_tasks_back(queue);
    postpone_opening();
}

void OutermostLimit::take_tasks_back(LockFreeQueue& queue) noexcept {
    QueuePlace* last = nullptr;
    queue.take_all([this, &last](Entry& entry) {
        queue_.insert_after(last, entry);
        last = &entry;
    });
}

}  // namespace threadpool::detail
