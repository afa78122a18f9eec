#include <algorithm>
#include <map>
#include <new>
#include <thread>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/no_destructor.hh"
#include "pending_set.hh"
#include "services.hh"

namespace threadpool::detail {

// Assigning to an Asio strand lets go of the old executor just before the old strand, which then
// uses its service. So the services that a thread has let go of last until it lets go of the next.
struct RetiredServices {
    using ByThread = std::map<std::thread::id, std::shared_ptr<void>>;

    Mutex mutex;
    std::unique_ptr<ByThread> by_thread THREADPOOL_GUARDED_BY(mutex);
};

Services::~Services() THREADPOOL_UNCHECKED {
    if (entries_.empty()) return;
    THREADPOOL_DETAIL_TRY {
        auto& retired = per_process<RetiredServices>();
        std::shared_ptr<void> earlier;
        const Lock lock(retired.mutex);
        if (!retired.by_thread) retired.by_thread = std::make_unique<RetiredServices::ByThread>();
        std::shared_ptr<void>& place = (*retired.by_thread)[std::this_thread::get_id()];
        earlier = std::exchange(place, std::make_shared<std::list<Entry>>(std::move(entries_)));
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        keep_for_ever(std::move(entries_));
    }
}

Service& Services::find_or_add(const void* key, Service::Make make) {
    const Lock lock(mutex_);
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [key](const Entry& entry) { return entry.key == key; });
    return *(found != entries_.end() ? *found : entries_.emplace_back(Entry{key, make()})).service;
}

// A thread that finds another at it leaves its turn to that one.
void Services::shut_down() noexcept {
    {
        const Lock lock(mutex_);
        is_due_ = true;
        if (std::exchange(is_under_way_, true)) return;
    }
    std::list<Entry>::iterator next;
    for (bool is_first = true;; is_first = false) {
        Service* service = nullptr;
        {
            const Lock lock(mutex_);
            if ((is_first || next == entries_.end()) && std::exchange(is_due_, false)) {
                next = entries_.begin();
            }
            is_under_way_ = next != entries_.end();
            if (!is_under_way_) return;
            service = next++->service.get();
        }
        service->shut_down();
    }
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
