// A tree of limits as the pool sees it: it asks for workers, and they run its tasks.

#include <algorithm>
#include <cassert>
#include <utility>

#include "../waiting/task_clock.hh"
#include "limit_source.hh"

namespace threadpool::detail {

// It belongs to no one task. A worker that gets it runs the tree's first few.
class OutermostLimit::Proxy {
public:
    explicit Proxy(OutermostLimit& root) noexcept : root_(&root) { root.retain(); }
    Proxy(const Proxy&) = delete;
    Proxy& operator=(const Proxy&) = delete;
    ~Proxy() {
        if (root_->pool().is_forked_child()) return;
        if (is_counted) root_->on_proxy_dropped();
        root_->release();
    }

    void operator()() {
        is_counted = false;
        root_->serve(true);
    }

    bool is_counted = true;  // Whether it is among the tree's `proxies_`.

private:
    OutermostLimit* root_;
};

template <>
inline constexpr bool is_relocatable<OutermostLimit::Proxy> = true;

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

// It goes on from one task to the next with one turn of the lock.
void OutermostLimit::serve(bool has_proxy) {
    Scheduler& owner = pool();
    Runner& runner = ThreadContext::current().worker->runner;
    Slice slice = account_ ? Slice(owner, source_.fair(), *account_) : Slice(owner);
    Entry* entry = nullptr;
    bool opens_line = false;
    News news;
    {
        const Lock lock(mutex_);
        if (has_proxy) --proxies_;
        if (is_lock_free() || (has_proxy && account_ && account_->is_queued())) return;
        entry = take_first();
        news = settle_and_report(nullptr);

        // The listing is still there for the next worker, and nobody else will wake that.
        if (account_ && account_->is_queued()) news.must_wake = true;
        opens_line = entry && is_time_to_open_line();
    }
    source_.tell(news);
    while (entry) {
        Limit& limit = *entry->limit;
        const Priority priority = entry->priority;
        const std::int64_t key = entry->key;
        if (opens_line && !entry->work) open_line(priority);
        UnwindGuard if_unwound([&] { give_back(limit, nullptr); });
        run(*entry, &runner, nullptr, account_ ? &slice.time : nullptr);
        if_unwound.cancel();
        if (owner.is_forked_child()) return;
        const bool has_time = slice.allows_another(key);
        {
            const Lock lock(mutex_);
            if (is_lock_free()) break;
            opens_line = has_time && is_time_to_open_line();
            if (has_time && &limit == this && (entry = pass_permit_on(priority, key))) continue;
            release_permits(limit, nullptr);
            entry = has_time && may_follow(priority, key) ? take_first() : nullptr;
            news = settle_and_report(entry ? nullptr : first_if_proxy_suits());
        }
        source_.tell(news);
        if (&limit != this) limit.release();
    }
    if (entry) serve_line(*lock_free_.load(std::memory_order_acquire), slice, false);
}

void OutermostLimit::on_proxy_dropped() noexcept {
    News news;
    {
        const Lock lock(mutex_);
        --proxies_;
        if (!is_lock_free()) news = settle(nullptr);
    }
    source_.tell(news);
}

void OutermostLimit::run(Entry& entry, Runner* runner, const Permits* lender,
                         Clock::time_point* time) {
    const UnwindGuard free_entry([&entry] { release_cell(&entry); });
    entry.limit->leave_pool_bound(entry.pass);
    WorkloadAccount* const account = entry.limit->account_;
    if (!runner) {
        ErasedTask& task = entry.queued.task;
        if (account) account->count(&WorkloadAccount::discarded);
        entry.work ? entry.work->drop(task)
                   : pool().shutdown().discard([&task] { task.destroy(); });
        return;
    }
    const Permits turn(*entry.limit, lender);
    if (account) {
        Clock::time_point now = time ? *time : pool().clock().now();
        run_charged(entry, *runner, time ? *time : now);
        return;
    }
    const TaskClock::Pause pause;
    const DestroyOnExit pause_on_exit(pause);
    start(entry, *runner);
}

void OutermostLimit::start(Entry& entry, Runner& runner) {
    ErasedTask& task = entry.queued.task;
    pool().reporter().count_wait(runner.counts, entry.queued.stamp);
    entry.work ? entry.work->run(runner, task) : pool().run_nested(runner.counts, task);
}

// Undoes remove(), for a thread that will not go on to the next task.
void OutermostLimit::give_back(Limit& limit, const Limiter* held) noexcept {
    if (pool().is_forked_child()) return;
    if (&limit != held) {
        News news;
        {
            const Lock lock(mutex_);
            close_line();
            release_permits(limit, held);
            news = settle_and_report(first_if_proxy_suits());
        }
        source_.tell(news);
    }
    if (&limit != this) limit.release();
}

// Takes the entry out of its line, with the permits that are not `held`. An inner limit goes to the
// back of its line, and is retained until its task is done. The caller keeps the tree alive.
void OutermostLimit::remove(Entry& entry, const Limiter* held, bool starts) noexcept {
    Limit& own = *entry.limit;
    if (&entry == listed_) unlist();
    own.take_out(entry, starts);
    if (&own != this) own.retain();
    for (Limit* limit = &own; limit != held; limit = limit->parent()) {
        assert(!limit->is_full());
        ++limit->running_;
        if (limit == this) continue;
        if (limit->is_workload()) limit->account_->queue.on_served();
        LinePlace& place = limit->place_outside();
        if (limit->parent()->line_.contains(place)) limit->parent()->line_.remove(place);
    }
    own.settle_inner();
}

void OutermostLimit::release_permits(Limit& own, const Limiter* held) noexcept {
    for (Limit* limit = &own; limit != held; limit = limit->parent()) {
        assert(limit->running_ != 0);
        --limit->running_;
    }
    own.settle_inner();
}

// The pool's phase is read after the line, so a task that came after a pause is held.
Limit::Entry* OutermostLimit::take_first() noexcept {
    if (line_.empty() || is_full() || pool().life().is_halted()) return nullptr;
    Entry& entry = first();
    remove(entry, nullptr, true);
    return &entry;
}

// Whether the first task may run straight after one of that priority and key.
bool OutermostLimit::may_follow(Priority priority, std::int64_t key) noexcept {
    return !line_.empty() && !pool().life().is_halted() &&
           first().priority.value <= priority.value &&
           (first().key <= key || !pool().should_give_way(first().key));
}

// A full limit that hands a permit to its own next task stays as it is to the pool and to waiters.
// Returns that task, or null if the case is any other.
Limit::Entry* OutermostLimit::pass_permit_on(Priority priority, std::int64_t key) noexcept {
    if (running_ != permits_.get() || !may_follow(priority, key) || first().limit != this) {
        return nullptr;
    }
    assert(!listed_);
    Entry& entry = first();
    take_out(entry, true);
    return &entry;
}

// Tasks that were let in earlier take no room from the producers of a bounded pool.
const Limit::Entry* OutermostLimit::first_if_proxy_suits() noexcept {
    if (line_.empty() || first().work || pool().admission().max_queued() != 0) return nullptr;
    return &first();
}

OutermostLimit::News OutermostLimit::ask_with_proxy(const Entry& entry) noexcept {
    QueuedTask queued{{}, QueuedTask::proxy};
    Proxy& proxy = *queued.task.emplace<Proxy>(Cells{}, *this);
    const PushResult result = pool().queue().push({entry.key, entry.priority.value, false}, queued);
    if (result != PushResult::out_of_memory) {
        ++proxies_;
    } else {
        proxy.is_counted = false;
        queued.task.destroy();  // The caller has a reference too.
    }
    return {result == PushResult::queued, result != PushResult::out_of_memory};
}

void OutermostLimit::unlist() noexcept {
    source_.unlist(*std::exchange(listed_, nullptr));
}

// Restores the invariant, with a proxy at the key of `proxy_for` if that is not null. One listing
// stands for any number of workers, since each that takes it lists the tree again.
OutermostLimit::News OutermostLimit::settle(const Entry* proxy_for) noexcept {
    assert(!is_lock_free());
    if (account_) return settle_workload(proxy_for);
    News news;
    if (listed_ && proxies_ >= wanted()) unlist();
    if (proxy_for && proxies_ + (listed_ ? 1U : 0U) < wanted()) news = ask_with_proxy(*proxy_for);
    if (!listed_ && proxies_ < wanted()) {
        listed_ = &first();
        source_.list(*listed_);
        news.must_wake = true;
    }
    set_demand(line_.size() >= free_permits());
    return news;
}

OutermostLimit::News OutermostLimit::settle_and_report(const Entry* proxy_for) noexcept {
    News news = settle(proxy_for);
    news.for_waiters = has_waiter_;
    has_waiter_ = false;
    return news;
}

}  // namespace threadpool::detail
