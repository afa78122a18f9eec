// The FairSource, and how a tree whose outermost limit is a workload asks for workers.

#include <algorithm>
#include <cassert>
#include <utility>

#include "../limit/limit_source.hh"
#include "fair_source.hh"

namespace threadpool::detail {

// It brings the worker that the FairSource has chosen a workload for.
class OutermostLimit::SliceProxy {
public:
    // It takes over a reference, and the count of a slice.
    explicit SliceProxy(OutermostLimit& root) noexcept : root_(root) {}
    SliceProxy(const SliceProxy&) = delete;
    SliceProxy& operator=(const SliceProxy&) = delete;
    ~SliceProxy() {
        if (root_.pool().is_forked_child()) return;
        root_.account_->end_slice();
        root_.release();
    }

    void operator()() { root_.serve(false); }

private:
    OutermostLimit& root_;
};

template <>
inline constexpr bool is_relocatable<OutermostLimit::SliceProxy> = true;

FairQueue& FairSource::join(Priority priority) {
    const Lock lock(mutex_);
    Siblings* found = all_.newest();
    while (found && found->priority != priority.value) found = found->older;
    if (!found) all_.push(*(found = new Siblings(priority, slice)));
    ++found->members;
    return *found;
}

void FairSource::leave(FairQueue& queue) noexcept {
    auto& siblings = static_cast<Siblings&>(queue);
    const Lock lock(mutex_);
    if (--siblings.members != 0) return;
    assert(!siblings.listed_at);
    all_.remove(siblings);
    delete &siblings;
}

void FairSource::list(WorkloadAccount& account) noexcept {
    const TimedLock lock(mutex_);
    account.queue.add(account);
    ++count_;
    if (account.queue.size() > 1 && account.queue.top() == &account) {
        wants_worker_.store(true, std::memory_order_relaxed);
    }
    relist(static_cast<Siblings&>(account.queue), false);
}

void FairSource::unlist(WorkloadAccount& account) noexcept {
    const TimedLock lock(mutex_);
    account.queue.remove(account);
    --count_;
    relist(static_cast<Siblings&>(account.queue), false);
}

void FairSource::on_new_priority(WorkloadAccount& account) noexcept {
    const TimedLock lock(mutex_);
    relist(static_cast<Siblings&>(account.queue), false);
}

// A workload that is listed has a task, and so is alive.
bool FairSource::take(Runner& /*runner*/, bool /*insists*/, QueuedTask& proxy) noexcept {
    const TimedLock lock(mutex_);
    auto* const siblings = static_cast<Siblings*>(listed_.top());
    if (!siblings) return false;
    Limit& limit = *static_cast<WorkloadAccount&>(siblings->begin_slice()).limit;
    limit.retain();
    proxy.task.emplace<OutermostLimit::SliceProxy>(Cells{}, limit.tree());
    proxy.stamp = QueuedTask::proxy;
    deferrals_.set_if_changed(0);
    relist(*siblings, true);
    return true;
}

// The siblings stand where the next task of the first among them would.
void FairSource::relist(Siblings& siblings, bool goes_to_back) noexcept {
    const auto* const first = static_cast<const WorkloadAccount*>(siblings.top());
    const auto priority = first ? std::optional(first->first_priority.get()) : std::nullopt;
    if (goes_to_back || priority != siblings.listed_at) {
        if (std::exchange(siblings.listed_at, priority)) listed_.remove(siblings);
        if (first) {
            const std::int64_t key = first->first_key.get();
            pool_.sources().expect(key);
            listed_.add(siblings, pool_.backlog().precedence_of(key));
        }
    }
    listed_.publish(count_);
}

// The rest need the tree's lock.

// As settle(). Once it is listed, it stays so until it has no task that could start, and its
// proxies count for nothing meanwhile.
OutermostLimit::News OutermostLimit::settle_workload(const Entry* proxy_for) noexcept {
    WorkloadAccount& account = *account_;
    FairSource& fair = source_.fair();
    News news;
    if (account.is_queued()) {
        wanted() == 0 ? fair.unlist(account) : show_first();
    } else if (proxies_ < wanted()) {
        if (proxy_for && may_pass_listed()) news = ask_with_proxy(*proxy_for);
        if (news.must_wake) fair.make_way();
        if (proxies_ < wanted()) {
            show_first();
            fair.list(account);
            news.must_wake = true;
        }
    }
    set_demand(account.is_queued() || line_.size() >= free_permits());
    return news;
}

// Proxies cannot be taken back, so there are never more than could all be served at once. A
// workload that is ahead while nobody waits has deprived nobody.
bool OutermostLimit::may_pass_listed() noexcept {
    FairQueue& queue = account_->queue;
    if (proxies_ >= pool().workers().max_threads()) return false;
    queue.drop_credit(*account_);
    if (queue.is_leading(*account_) && pool().backlog().runnable() == 0) {
        queue.advance_to(*account_);
    }
    return queue.is_within_share(*account_);
}

void OutermostLimit::show_first() noexcept {
    WorkloadAccount& account = *account_;
    const Entry& entry = first();
    account.first_key.set_if_changed(entry.key);
    if (account.first_priority.get() == entry.priority.value) return;
    account.first_priority.set(entry.priority.value);
    if (account.is_queued()) source_.fair().on_new_priority(account);
}

}  // namespace threadpool::detail
