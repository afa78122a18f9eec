// Ties pending work and other libraries' services to their pool.

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <map>
#include <new>
#include <thread>
#include <utility>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "pending_set.hh"
#include "pending_work.hh"
#include "stop_conditions.hh"

namespace threadpool::detail {
namespace {

constexpr std::uintptr_t unbound_flag = 1;
constexpr std::uintptr_t one_use = 2;

}  // namespace

void PendingWork::bind(const SchedulerHandle& where, Lifetime lifetime) {
    assert(uses_.load(std::memory_order_relaxed) < one_use);
    PendingSet* const set = where.live() ? &PendingSet::of(*where.live()) : nullptr;
    StopConditions* const conditions = set ? StopConditions::with_token(where) : nullptr;
    retain();
    handle_ = where;
    lifetime_ = lifetime;
    token_ = conditions ? conditions->local_state().get() : nullptr;
    uses_.store(2 * one_use, std::memory_order_relaxed);
    if (set) set->add(*this);
    if (token_) token_->listen(*this);
}

void PendingWork::unbind(FunctionRef<void()> last_step) noexcept {
    if ((uses_.fetch_or(unbound_flag, std::memory_order_relaxed) & unbound_flag) != 0) return;
    last_step();
    end_use();
}

bool PendingWork::is_unbound() const noexcept {
    return (uses_.load(std::memory_order_relaxed) & unbound_flag) != 0;
}

void PendingWork::begin_use() noexcept {
    uses_.fetch_add(one_use, std::memory_order_relaxed);
}

void PendingWork::end_use() noexcept {
    if (uses_.fetch_sub(one_use, std::memory_order_acq_rel) / one_use != 1) return;
    if (Scheduler* const pool = handle_.live()) {
        if (token_) token_->unlisten(*this);
        PendingSet::of(*pool).remove(*this);
    }
    SchedulerHandle().swap(handle_);
    release();
}

std::optional<PendingWork::Cause> PendingWork::stop_cause() const noexcept {
    if (handle_.is_stopped()) return Cause::token;
    Scheduler* const pool = handle_.live();
    if (pool && PendingSet::of(*pool).is_in_time(lifetime_ != Lifetime::until_end))
        return std::nullopt;
    return Cause::pool;
}

// What finish() stops by way of the pool's own token is left to whoever drops the pool's work.
bool PendingWork::pin() noexcept {
    if (InsidePool::find(handle_.live(), InsidePool::Kind::finishing)) return false;
    retain();
    return true;
}

void PendingWork::on_stop() noexcept {
    on_stopped(Cause::token);
    release();
}

void PendingWork::on_pool_stop() noexcept {
    on_stopped(Cause::pool);
}

// Assigning to an Asio strand lets go of the old executor just before the old strand, which then
// uses its service. So the services that a thread has let go of last until it lets go of the next.
struct RetiredServices {
    using ByThread = std::map<std::thread::id, std::shared_ptr<void>>;

    // Returns those that the calling thread let go of before. Throws std::bad_alloc.
    std::shared_ptr<void> replace(FunctionRef<std::shared_ptr<void>()> make) {
        const Lock lock(mutex);
        if (!by_thread) by_thread = std::make_unique<ByThread>();
        std::shared_ptr<void>& place = (*by_thread)[std::this_thread::get_id()];
        return std::exchange(place, make());
    }

    Mutex mutex;
    std::unique_ptr<ByThread> by_thread THREADPOOL_GUARDED_BY(mutex);
};

Services::~Services() {
    if (entries_.empty()) return;
    THREADPOOL_DETAIL_TRY {
        per_process<RetiredServices>().replace([this]() THREADPOOL_UNCHECKED {
            return std::shared_ptr<void>(std::make_shared<std::list<Entry>>(std::move(entries_)));
        });
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        keep_for_ever(std::move(entries_));
    }
}

Service& Services::find_or_add(const void* key, Service::Make make) {
    const Lock lock(mutex_);
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [key](const Entry& entry) { return entry.key == key; });
    if (found != entries_.end()) return *found->service;
    entries_.push_back({key, make()});
    return *entries_.back().service;
}

// A thread that finds another at it has that one go round again.
void Services::shut_down() noexcept {
    {
        const Lock lock(mutex_);
        is_due_ = true;
        if (is_under_way_) return;
        is_under_way_ = true;
    }
    while (begin_round()) {
        for (std::size_t index = 0; Service* const service = service_at(index); ++index) {
            service->shut_down();
        }
    }
}

bool Services::begin_round() noexcept {
    const Lock lock(mutex_);
    is_under_way_ = is_due_;
    is_due_ = false;
    return is_under_way_;
}

// Returns null past the last.
Service* Services::service_at(std::size_t index) noexcept {
    const Lock lock(mutex_);
    if (index >= entries_.size()) return nullptr;
    return std::next(entries_.begin(), static_cast<std::ptrdiff_t>(index))->service.get();
}

Service* service_of(const SchedulerHandle& where, const void* key, Service::Make make) {
    Scheduler* const pool = where.live();
    if (!pool) return nullptr;
    return &PendingSet::of(*pool).services.find_or_add(key, make);
}

void shut_services_down_again(const SchedulerHandle& where) noexcept {
    Scheduler* const pool = where.live();
    if (pool && pool->shutdown().is_joined() && pool->shutdown().dependents()) {
        PendingSet::of(*pool).services.shut_down();
    }
}

}  // namespace threadpool::detail
