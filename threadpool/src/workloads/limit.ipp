// A limited task's life: it joins the line, and is run under a permit or dropped.

#include <algorithm>
#include <cassert>
#include <chrono>
#include <new>
#include <utility>

#include "../../detail/scope_exit.hh"
#include "limit.hh"
#include "../sched/scheduler.hh"

namespace threadpool::detail {

class Limit::Invoker {
public:
    Invoker(Limit& limit, Priority priority) noexcept
        : limit_(retain(&limit)), priority_(priority) {
        if (!limit.outer_) limit.pool_->limits_.add_invoker();
    }
    Invoker(const Invoker&) = delete;
    Invoker& operator=(const Invoker&) = delete;
    ~Invoker() {
        if (!has_run_) limit_->give_up(&Limit::invokers_, false);
        if (!limit_->outer_) limit_->pool_->limits_.remove_invoker();
        release(limit_);
    }

    void operator()() {
        has_run_ = true;
        limit_->invoke(priority_);
    }

    // For one that could not be queued.
    void cancel() noexcept { has_run_ = true; }

private:
    Limit* limit_;
    Priority priority_;
    bool has_run_ = false;
};

template <>
inline constexpr bool is_relocatable<Limit::Invoker> = true;

namespace {

// Says when an invoker has had its share of a worker. It reads the clock less often as it goes on.
class ShortRun {
public:
    bool is_over() noexcept {
        ++tasks_;
        const bool is_power_of_two = (tasks_ & (tasks_ - 1)) == 0;
        return tasks_ == most_tasks || (is_power_of_two && Clock::now() >= end_);
    }

private:
    static constexpr std::size_t most_tasks = tuned(64);
    static constexpr std::chrono::microseconds longest{50};

    const Clock::time_point end_ = Clock::now() + longest;
    std::size_t tasks_ = 0;
};

}  // namespace

Limit::Limit(std::shared_ptr<Scheduler> pool, Limit* outer, std::size_t most) noexcept
    : pool_(std::move(pool)),
      outer_(retain(outer)),
      most_(static_cast<std::uint32_t>(std::min<std::size_t>(most, INT32_MAX))) {
    pool_->limits_.add(*this);
}

// A forked child keeps a limit for ever, untouched.
void Limit::release_chain(Limit* limit) noexcept {
    while (limit && !limit->pool_->is_forked_child() &&
           limit->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        limit->pool_->limits_.remove(*limit);
        delete std::exchange(limit, limit->outer_);
    }
}

Limit::Place* Limit::closed() noexcept {
    static Place marker;
    return &marker;
}

PushResult Limit::push(Priority priority, TaskSet* set, const QueuedTask& task) noexcept {
    void* const cell = pool_->allocate(sizeof(Entry), alignof(Entry));
    if (!cell) return PushResult::out_of_memory;
    Entry& entry = *::new (cell) Entry{{{}, {set, task.task}, task.stamp}, {}, priority};
    if (!set && push_without_lock(entry)) return PushResult::handed_off;

    const Lock lock(mutex_);
    collect();
    PushResult result = PushResult::handed_off;
    if (has_free_permit() && invokers_ <= line_.size()) result = queue_invoker(priority);
    if (result == PushResult::out_of_memory) {
        release_cell(cell);
        return result;
    }
    line_.push(entry);
    if (set) set->injected.push(entry);
    open_intake_if_saturated();
    return result;
}

bool Limit::push_without_lock(Entry& entry) noexcept {
    Place& place = entry;
    for (Place* newest = intake_.load(std::memory_order_relaxed); newest != closed();) {
        place.older = newest;
        if (intake_.compare_exchange_strong(newest, &place, std::memory_order_seq_cst,
                                            std::memory_order_relaxed)) {
            return true;
        }
    }
    return false;
}

bool Limit::take(TaskSet& set, Fork& fork) noexcept {
    Entry* entry = nullptr;
    {
        const Lock lock(mutex_);
        if (set.injected.empty()) return false;
        entry = &remove(*static_cast<Entry*>(set.injected.oldest()));
    }
    fork = entry->fork;
    release_cell(entry);
    return true;
}

bool Limit::take_with_permit(TaskSet& set, bool may_pass_others, Fork& fork) noexcept {
    Entry* entry = nullptr;
    {
        const Lock lock(mutex_);
        entry = static_cast<Entry*>(set.injected.oldest());
        if (!entry) return false;
        if (!(may_pass_others || entry == &oldest()) || !acquire_permit_locked()) {
            has_waiter_ = true;
            return false;
        }
        remove(*entry);
    }
    fork = entry->fork;
    release_cell(entry);
    return true;
}

std::size_t Limit::most() const noexcept {
    std::uint32_t least = most_;
    for (const Limit* limit = outer_; limit; limit = limit->outer_) {
        least = std::min(least, limit->most_);
    }
    return least;
}

bool Limit::is_saturated() const noexcept {
    for (const Limit* limit = this; limit; limit = limit->outer_) {
        if (limit->intake_.load(std::memory_order_relaxed) != closed()) return true;
    }
    return false;
}

bool Limit::is_held() const noexcept {
    for (const Permit* permit = ThreadContext::current().permit; permit; permit = permit->outer_) {
        for (const Limit* limit = permit->limit_; limit; limit = limit->outer_) {
            if (limit == this) return true;
        }
    }
    return false;
}

// On a worker that has no task. With no memory to queue its successor, an invoker goes on.
void Limit::invoke(Priority priority) {
    bool has_run = false;
    do {
        has_run = run_a_few(priority);
    } while (!give_up(has_run ? &Limit::running_ : &Limit::invokers_, true));
}

// True if it has turned the invoker into a permit. A waiter may have taken that, or the tasks.
bool Limit::run_a_few(Priority priority) {
    Entry* entry = nullptr;
    {
        const Lock lock(mutex_);
        if (line_.empty()) collect();
        if (running_ == most_ || line_.empty()) return false;
        --invokers_;
        ++running_;
        entry = &remove(oldest());
    }
    Permit permit(*this);
    const DestroyOnExit permit_on_exit(permit);
    ShortRun run_so_far;
    do {
        run(*entry);
    } while (!run_so_far.is_over() && pool_->may_go_on(priority) && (entry = take_next(priority)));
    permit.disown();
    return true;
}

Limit::Entry* Limit::take_next(Priority at_least) noexcept {
    const Lock lock(mutex_);
    if (line_.empty()) collect();
    return line_.empty() || oldest().priority.value > at_least.value ? nullptr : &remove(oldest());
}

void Limit::run(Entry& entry) {
    const UnwindGuard free_entry([&entry] { release_cell(&entry); });
    Runner& runner = ThreadContext::current().slot->runner;
    if (entry.stamp == QueuedTask::uncounted) return Scheduler::run_uncounted(entry.fork.task);
    if (entry.fork.set) return pool_->forks_.run(runner, entry.fork);
    runner.counts.start_task();
    pool_->run_task(runner.counts, entry.fork.task, entry.stamp);
}

bool Limit::acquire_permit() noexcept {
    const Lock lock(mutex_);
    return acquire_permit_locked();
}

bool Limit::acquire_permit_locked() noexcept {
    if (is_held()) return true;
    if (running_ == most_) {
        has_waiter_ = true;
        return false;
    }
    if (outer_ && !outer_->acquire_permit()) return false;
    ++running_;
    open_intake_if_saturated();
    return true;
}

// Gives up a permit or an invoker, and restores the invariant. If no invoker can be queued, the
// tasks are dropped. But if that is for lack of memory, and the caller `can_invoke`, this is false
// and the caller is an invoker again.
bool Limit::give_up(std::uint32_t Limit::*count, bool can_invoke) noexcept {
    if (pool_->is_forked_child()) return true;
    bool queued = false;
    bool stranded = false;
    bool must_invoke = false;
    bool has_waiter = false;
    {
        const Lock lock(mutex_);
        assert(this->*count != 0);
        --(this->*count);
        if (has_free_permit()) close_intake();
        while (has_free_permit() && invokers_ < line_.size() && !pool_->finished() &&
               queue_invoker(oldest().priority) != PushResult::out_of_memory) {
            queued = true;
        }
        stranded = running_ + invokers_ == 0 && !line_.empty();
        must_invoke = stranded && can_invoke && !pool_->finished();
        if (must_invoke) ++invokers_;
        open_intake_if_saturated();
        has_waiter = std::exchange(has_waiter_, false);
    }
    if (has_waiter) pool_->forks_.wake_all_waiters();
    if (stranded && !must_invoke) drop_line();
    if (queued) pool_->notify_if_work_pending();
    if (queued && pool_->finished()) pool_->clear();  // Others may have cleared it too early.
    return !must_invoke;
}

// One at a time, since a task's destructor may wait for a group whose task is next. It takes no
// more than it first saw, so it ends though submitting goes on.
void Limit::drop_line() noexcept {
    for (std::size_t left = SIZE_MAX; left != 0; --left) {
        Entry* entry = nullptr;
        {
            const Lock lock(mutex_);
            if (left == SIZE_MAX) collect();
            if (line_.empty()) return;
            left = std::min(left, line_.size());
            entry = &remove(oldest());
        }
        entry->stamp == QueuedTask::uncounted ? entry->fork.task.destroy()
                                              : pool_->forks_.drop(entry->fork);
        release_cell(entry);
    }
}

void Limit::append(Place* newest) noexcept {
    Place* const last = line_.newest();
    while (newest) line_.insert_after(last, *std::exchange(newest, newest->older));
}

void Limit::collect() noexcept {
    const Place* const newest = intake_.load(std::memory_order_seq_cst);
    if (newest && newest != closed()) append(intake_.exchange(nullptr, std::memory_order_acquire));
}

void Limit::close_intake() noexcept {
    if (intake_.load(std::memory_order_relaxed) == closed()) return;
    append(intake_.exchange(closed(), std::memory_order_acquire));
}

void Limit::open_intake_if_saturated() noexcept {
    if (has_free_permit() || intake_.load(std::memory_order_relaxed) != closed()) return;
    intake_.store(nullptr, std::memory_order_relaxed);
}

PushResult Limit::queue_invoker(Priority priority) noexcept {
    QueuedTask queued{{}, QueuedTask::uncounted};
    Invoker& invoker = *queued.task.emplace<Invoker>(Cells{}, *this, priority);
    const PushResult result = outer_ ? outer_->push(priority, nullptr, queued)
                                     : pool_->queue_.push(pool_->ageing_.key(priority), queued);
    if (result != PushResult::out_of_memory) {
        ++invokers_;
    } else {
        invoker.cancel();
        queued.task.destroy();  // The caller has a reference too.
    }
    return result;
}

Limit::Entry& Limit::oldest() const noexcept {
    return *static_cast<Entry*>(line_.oldest());
}

Limit::Entry& Limit::remove(Entry& entry) noexcept {
    line_.remove(entry);
    if (entry.fork.set) entry.fork.set->injected.remove(entry);
    return entry;
}

Permit::~Permit() {
    ThreadContext::current().permit = outer_;
    for (Limit* limit = limit_; is_owner_ && limit && !limit->is_held(); limit = limit->outer_) {
        limit->give_up(&Limit::running_, false);
    }
}

void LimitList::add(Limit& limit) noexcept {
    const Lock lock(mutex_);
    limits_.push(limit);
    if (empty()) in_use_.store(true, std::memory_order_release);
}

void LimitList::remove(Limit& limit) noexcept {
    const Lock lock(mutex_);
    limits_.remove(limit);
    if (limits_.empty()) in_use_.store(false, std::memory_order_release);
}

// Newest first, so it ends though limits go on being made, and inner ones come before outer ones.
void LimitList::drop_tasks() noexcept {
    for (Limit* limit = retain_next_with_tasks(nullptr); limit;) {
        limit->drop_line();
        Limit::release(std::exchange(limit, retain_next_with_tasks(limit)));
    }
}

// A limit that has tasks is retained by an invoker, or by a permit's holder.
Limit* LimitList::retain_next_with_tasks(const Limit* last) noexcept {
    const Lock lock(mutex_);
    for (Limit* limit = last ? last->older : limits_.newest(); limit; limit = limit->older) {
        const Lock inner(limit->mutex_);
        limit->collect();
        if (!limit->line_.empty()) return Limit::retain(limit);
    }
    return nullptr;
}

}  // namespace threadpool::detail
