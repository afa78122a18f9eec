#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>

#include "../../testing.hh"
#include "../os/require.hh"
#include "manual_driver.hh"
#include "manual_threads.hh"

namespace threadpool {
namespace detail {

ManualHandle::ManualHandle(std::size_t workers, std::uint64_t seed, PoolHooks hooks)
    : driver_(ManualDriver::share()) {
    require(workers != 0, "workers must be at least 1");
    Options options{workers};
    options.waiting = Waiting::sleep;
    options.max_spare_threads = SIZE_MAX;
    options.on_error = OnError::rethrow;
    const auto time =
        std::make_shared<PoolClock::Manual>(driver_->now().time_since_epoch().count());
    const auto make_threads = [&](Scheduler& pool) -> std::unique_ptr<ThreadSource> {
        return std::make_unique<ManualThreads>(pool, seed, time);
    };
    pool_ = std::make_shared<Scheduler>("manual", options, hooks, make_threads);
    driver_->add(pool_);
}

// On another thread it would leave its own with a driver that has gone, so that ends the program.
ManualHandle::~ManualHandle() {
    require_own_thread();
    driver_->remove(pool_);
    if (pool_->is_forked_child()) keep_for_ever(std::move(pool_));
}

void ManualHandle::require_own_thread() const {
    if (Driver::current() != driver_.get())
        throw_error(
            std::logic_error("threadpool: a ManualPool belongs to the thread that made it"));
}

Deadline ManualHandle::manual_now() const noexcept {
    return pool_->clock().now();
}

// A task may destroy this handle.
std::size_t ManualHandle::run_for(std::int64_t nanoseconds) {
    require_own_thread();
    require(nanoseconds >= 0, "the length to advance by must not be negative");
    require(
        nanoseconds < never - std::chrono::nanoseconds(waiters_now().time_since_epoch()).count(),
        "the length to advance by goes past the end of the clock");
    const std::shared_ptr<ManualDriver> driver = driver_;
    const std::shared_ptr<Scheduler> pool = pool_;
    Stats before;
    Stats after;
    pool->tasks().read(before);
    driver->run_for(*pool, nanoseconds);
    pool->shutdown().first_error().rethrow();
    pool->tasks().read(after);
    return static_cast<std::size_t>(after.completed - before.completed);
}

}  // namespace detail

Timers::Timers(const detail::ManualHandle& pool)
    : queue_(std::make_shared<detail::TimerQueue>(pool.pool_->clock())) {
    pool.require_own_thread();
    detail::ManualThreads::of(*pool.pool_).add_timers(queue_);
}

}  // namespace threadpool
