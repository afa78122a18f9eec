// The part of ManualPool that is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "../pool/scheduler_handle.hh"

namespace threadpool {

class Timers;

namespace detail {

class ManualDriver;
class ManualThreads;

// A ManualPool's place with its thread's driver, which outlasts the pool's shutdown.
class ManualHandle {
public:
    ManualHandle(const ManualHandle&) = delete;
    ManualHandle& operator=(const ManualHandle&) = delete;

protected:
    ManualHandle(std::size_t workers, std::uint64_t seed, PoolHooks hooks);
    ~ManualHandle();

    SchedulerHandle manual_scheduler() const noexcept { return SchedulerHandle(pool_); }
    Deadline manual_now() const noexcept;
    std::size_t run_for(std::int64_t nanoseconds);

private:
    friend class threadpool::Timers;

    void require_own_thread() const;

    std::shared_ptr<ManualDriver> driver_;
    std::shared_ptr<Scheduler> pool_;
};

}  // namespace detail
}  // namespace threadpool
