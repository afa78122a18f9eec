// Workloads.

#include <cmath>
#include <memory>
#include <new>
#include <utility>

#include "../base/require.hh"
#include "../limit/limit_source.hh"
#include "../workload.hh"
#include "account.hh"
#include "fair_source.hh"

#include "fair_source.ipp"

// A workload's options, and what its account adds to each step of a task's way through a limit.
namespace threadpool {
namespace detail {
namespace {

void check_weight(double weight) {
    require(std::isfinite(weight) && weight > 0, "weight must be finite, and above 0");
}

void check_max_running(std::size_t count) {
    require(count != 0, "max_running must be at least 1");
}

// It is null if the handle has no pool, or if an Executor that is no workload was assigned to it.
Limit* workload_of(const Executor& handle) noexcept {
    auto* const limit = static_cast<Limit*>(scheduler_of(handle).limiter());
    return limit && limit->is_workload() ? limit : nullptr;
}

Limit* live_workload_of(const Executor& handle) noexcept {
    return scheduler_of(handle).live() ? workload_of(handle) : nullptr;
}

Executor make_workload(const Executor& where, const WorkloadOptions& options) {
    check_weight(options.weight);
    check_max_running(options.max_running);
    require(options.target_wait.count() >= 0,
            "target_wait must not be negative, or above nanoseconds::max()");
    const SchedulerHandle& handle = scheduler_of(where);
    if (!handle.live()) return where;
    Limit& made = Limit::make_workload(*handle.live(), static_cast<Limit*>(handle.limiter()),
                                       where.priority(), options);
    return Executor(SchedulerHandle(handle, made)).with(where.priority());
}

}  // namespace

Limit& Limit::make_workload(Scheduler& pool, Limit* parent, Priority priority,
                            const WorkloadOptions& options) {
    FairSource* const fair =
        parent ? nullptr : &pool.sources().find_or_add<LimitSource>(pool).add_fair();
    FairQueue& siblings = parent ? parent->add_children() : fair->join(priority);
    ScopeExit if_failed([fair, &siblings] { fair ? fair->leave(siblings) : void(); });
    auto account =
        std::make_unique<WorkloadAccount>(options, parent ? parent->account_ : nullptr, siblings);
    Limit& made = make(pool, parent, options.max_running, account.get());
    static_cast<void>(account.release());
    if_failed.cancel();
    return made;
}

FairQueue& Limit::add_children() {
    const Lock lock(tree().mutex_);
    if (!children_) children_ = new Children;
    return *children_;
}

// The weight changes while the share is out of its queue, which settling then undoes.
void Limit::set_weight(double weight) noexcept {
    change([this, weight] {
        WorkloadAccount& account = *account_;
        if (account.is_queued()) {
            outer ? account.queue.remove(account) : tree().source_.fair().unlist(account);
        }
        account.queue.set_weight(account, weight);
    });
}

void Limit::set_permits(std::size_t count) noexcept {
    change([this, count] { permits_.set(as_permits(count)); });
}

void Limit::set_max_queued(std::size_t count) noexcept {
    account_->max_queued.store(count, std::memory_order_relaxed);
    account_->bound.admit_waiters();
}

void Limit::change(FunctionRef<void()> apply) noexcept {
    OutermostLimit& root = tree();
    LimitNews news;
    {
        const Lock lock(root.mutex_);
        root.close_line();
        apply();
        settle_inner();
        news = root.settle_and_report(nullptr);
    }
    root.source_.tell(news);
}

// On the way in.

bool Limit::admits_tasks() noexcept {
    return account_ || has_pool_bound();
}

// A task is new to the workloads that its submitter is not running in.
std::optional<Limiter::Pass> Limit::admit(const Applicant& applicant) noexcept {
    Scheduler& pool = tree().pool();
    Pass pass;
    if (has_pool_bound()) {
        LineBound* const bound = make_pool_bound();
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
    const Limiter* const own =
        Permits::current() ? Permits::current()->innermost_held(*this) : nullptr;
    if (!applicant.is_under_way) pass.new_from = own ? own->depth + 1 : 0;
    pass.generation = ChargedTask::next_generation();
    return pass;
}

void Limit::withdraw(Pass pass) noexcept {
    leave_bounds(nullptr);
    leave_pool_bound(pass);
}

void Limit::count_rejection() noexcept {
    if (account_) account_->count(&WorkloadAccount::rejected);
}

void Limit::leave_bounds(const WorkloadAccount* end) noexcept {
    for (WorkloadAccount* each = account_; each != end; each = each->outer) each->bound.leave();
}

// A line has its pool's bound, unless it is a workload's and that has one of its own.
bool Limit::has_pool_bound() noexcept {
    if (tree().pool().admission().max_queued() == 0) return false;
    return !is_workload() || account_->max_queued.load(std::memory_order_relaxed) == 0;
}

// Returns null if out of memory.
LineBound* Limit::make_pool_bound() noexcept {
    LineBound* found = pool_bound_.load(std::memory_order_acquire);
    if (found) return found;
    std::unique_ptr<LineBound> made(new (std::nothrow)
                                        LineBound(tree().pool().admission().bound()));
    if (!made) return nullptr;
    const bool is_first = pool_bound_.compare_exchange_strong(
        found, made.get(), std::memory_order_acq_rel, std::memory_order_acquire);
    return is_first ? made.release() : found;
}

void Limit::leave_pool_bound(Pass pass) noexcept {
    if (pass.has_place) pool_bound_.load(std::memory_order_acquire)->leave();
}

void Limit::on_bound_change() noexcept {
    if (LineBound* const bound = pool_bound_.load(std::memory_order_acquire))
        bound->admit_waiters();
}

// A fork's waiter would run it in any case, so it waits for no room.
Limiter::Pass Limit::admit_fork() noexcept {
    for (WorkloadAccount* each = account_; each; each = each->outer) each->bound.overfill();
    return {Pass::nowhere, ChargedTask::next_generation()};
}

// Returns true if the task is to be *promoted*, which puts it before the others in the line.
//
// While a line stands, work that is under way goes first. Otherwise each step of a request would
// wait again, and a cheap first step would let in far more than could be finished. A chain of
// tasks is promoted only for so long, or it could keep new work out for ever.
bool Limit::note_arrival(Entry& entry) noexcept {
    constexpr std::uint8_t last_promoted_generation = tuned(64);
    account_->count(&WorkloadAccount::submitted);
    const Pass pass = entry.pass;
    if (!account_->times_arrivals) return false;
    if (pass.new_from <= account_->limit->depth) {
        entry.arrival = tree().pool().clock().now();
        return false;
    }
    return is_workload() && account_->shedder.is_standing() &&
           pass.generation <= last_promoted_generation;
}

// On the way out.

// It needs the tree's lock. `starts` is false for a task that is taken only to be dropped.
void Limit::note_departure(Entry& entry, bool starts) noexcept {
    if (account_->last_promoted == &entry) account_->last_promoted = entry.LinePlace::older;
    std::optional<WaitSampler::Sample> sample;
    if (starts && (entry.queued.stamp & ~QueuedTask::proxy) != 0) {
        sample = WaitSampler::read(entry.queued.stamp);
    }
    std::optional<Clock::time_point> now;
    for (WorkloadAccount* each = account_; each; each = each->outer) {
        each->taken.store(each->taken.load(std::memory_order_relaxed) + 1,
                          std::memory_order_release);
        each->bound.leave();
        if (!starts || !each->shedder.is_on() || each->limit->depth < entry.pass.new_from) continue;
        if (!now) now = tree().pool().clock().now();
        if (each->shedder.on_start(entry.arrival, *now)) entry.is_shed = true;
    }
    for (WorkloadAccount* each = account_; each && sample && !entry.is_shed; each = each->outer) {
        each->waits.add(*sample);
    }
}

// A task is shed in its turn, so a strand's are still destroyed one at a time and in order.
void OutermostLimit::run_charged(Entry& entry, Runner& runner, Clock::time_point& time) {
    ErasedTask& task = entry.queued.task;
    ChargedTask charged(*entry.limit->account_, pool(), runner.counts, entry.pass.generation, time);
    if (!entry.is_shed) {
        start(entry, runner);
        return;
    }
    charged.count_as_shed();
    entry.work ? entry.work->shed(task, make_error<Overloaded>)
               : pool().shutdown().discard([&task] { task.destroy(); }, make_error<Overloaded>);
    charged.charge();
}

void Limit::count_failure() noexcept {
    if (account_) account_->count(&WorkloadAccount::failed);
}

// A waiter from outside the pool adds a thread to its workload, and so keeps to the same order as
// the workers. It needs the tree's lock.
bool Limit::is_owed_time() noexcept {
    for (WorkloadAccount* each = account_; each; each = each->outer) {
        FairQueue& queue = each->queue;
        if (queue.is_within_share(*each)) continue;
        if (queue.size() > (each->is_queued() ? 1U : 0U)) return tree().pool().life().is_paused();
        queue.advance_to(*each);
    }
    return true;
}

// Whether a sibling in a limit is waiting cannot be told without the lock.
bool Limit::has_had_its_time() noexcept {
    const TaskClock* const clock = account_ ? TaskClock::current() : nullptr;
    return clock && clock->elapsed(tree().pool().clock().now()) > timing::share_allowance &&
           (outer || tree().pool().backlog().runnable() != 0);
}

}  // namespace detail

Workload::Workload(const Executor& where, const WorkloadOptions& options)
    : Executor(detail::make_workload(where, options)) {}

void Workload::set_weight(double weight) const {
    detail::check_weight(weight);
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_weight(weight);
}

void Workload::set_max_running(std::size_t count) const {
    detail::check_max_running(count);
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_permits(count);
}

void Workload::set_max_queued(std::size_t count) const noexcept {
    const Executor alive = *this;
    if (detail::Limit* const limit = detail::live_workload_of(alive)) limit->set_max_queued(count);
}

Stats Workload::stats() const noexcept {
    const detail::Limit* const limit = detail::workload_of(*this);
    return limit ? limit->account()->stats() : Stats();
}

}  // namespace threadpool
