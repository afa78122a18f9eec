// Defined in src/stop/services.ipp.
#pragma once

#include <memory>

#include "../scheduler_handle.hh"

namespace threadpool::detail {

// Another library's state for one pool. It lasts as long as any handle of the pool does.
class Service {
public:
    using Make = std::unique_ptr<Service> (*)();

    Service() = default;
    Service(const Service&) = delete;
    Service& operator=(const Service&) = delete;
    virtual ~Service() = default;

    // It is called once the pool has been joined, perhaps more than once, by one thread at a time.
    virtual void shut_down() noexcept = 0;
};

// The pool's one service with that key, made at first use. It is null if there is no pool.
Service* service_of(const SchedulerHandle& where, const void* key, Service::Make make);

// If the pool has been joined, this has its services shut down once more.
void shut_services_down_again(const SchedulerHandle& where) noexcept;

}  // namespace threadpool::detail
