#pragma once

#include <list>
#include <memory>

#include "../../detail/stop/service.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

// One pool's services.
class Services {
public:
    Services() = default;
    Services(const Services&) = delete;
    Services& operator=(const Services&) = delete;
    ~Services();

    Service& find_or_add(const void* key, Service::Make make);

    void shut_down() noexcept;

private:
    struct Entry {
        const void* key;
        std::unique_ptr<Service> service;
    };

    Mutex mutex_;
    std::list<Entry> entries_ THREADPOOL_GUARDED_BY(mutex_);  // It only grows.
    bool is_due_ THREADPOOL_GUARDED_BY(mutex_) = false;
    bool is_under_way_ THREADPOOL_GUARDED_BY(mutex_) = false;
};

}  // namespace threadpool::detail
