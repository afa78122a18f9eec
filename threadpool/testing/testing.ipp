// ManualPool, which has no thread and a clock of its own.
//
// It is a ThreadSource whose workers all run on the thread that waits (manual_threads.hh). That
// thread's Driver takes the place of each sleep, and moves the workers until the sleeper is woken
// in the usual way. For each move the thread forgets the task that it is in. So a new thread-local
// that describes a task must be listed in FreshThread, or a worker would inherit the waiter's.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <new>
#include <set>
#include <stdexcept>
#include <utility>

#include "../base/require.hh"
#include "../future/dependency.hh"
#include "../testing.hh"
#include "manual_threads.hh"

#include "manual_threads.ipp"

namespace threadpool::detail {
namespace {

// Whether `test` is true of the future or of anything that it waits for. It follows only inputs
// that were not ready.
bool any_dependency(FutureState& root, FunctionRef<bool(const Dependency&)> test) noexcept {
    THREADPOOL_DETAIL_TRY {
        std::set<const FutureState*> seen;
        std::deque<Dependency> all_found;  // They keep their inputs alive.
        for (std::vector<FutureState*> next{&root}; !next.empty();) {
            const Dependency& found = all_found.emplace_back(*next.back());
            next.pop_back();
            if (test(found)) return true;
            for (FutureState* const input : found.unready) {
                if (seen.insert(input).second) next.push_back(input);
            }
        }
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {}
    return root.is_ready();
}

// Whether a real stop_after could end the wait.
bool has_real_deadline(const WaitReason& reason) noexcept {
    if (reason.kind != WaitReason::Kind::future) return false;
    return any_dependency(*static_cast<FutureState*>(reason.subject), [](const Dependency& found) {
        return found.has_real_deadline || found.kind == Dependency::Kind::moving ||
               found.kind == Dependency::Kind::ready;
    });
}

Clock::duration as_duration(Ticks length) noexcept {
    return std::chrono::ceil<Clock::duration>(std::chrono::nanoseconds(length));
}

Ticks as_ticks(Clock::duration length) noexcept {
    return std::chrono::nanoseconds(length).count();
}

}  // namespace

std::shared_ptr<ManualDriver> ManualDriver::of_this_thread() {
    auto* const found = static_cast<ManualDriver*>(current());
    return found ? found->shared_from_this() : std::make_shared<ManualDriver>();
}

bool ManualDriver::drives(const Scheduler* pool) noexcept {
    const auto* const own = static_cast<const ManualDriver*>(current());
    return own && std::any_of(own->pools_.begin(), own->pools_.end(),
                              [pool](const auto& one) { return one.get() == pool; });
}

void ManualDriver::remove(const std::shared_ptr<Scheduler>& pool) noexcept {
    pools_.erase(std::find(pools_.begin(), pools_.end(), pool));
}

// A wait inside a task may take the clock past the end.
void ManualDriver::run_for(Scheduler& pool, Ticks length) noexcept {
    ManualThreads& threads = ManualThreads::of(pool);
    const FreshThread fresh;
    for (const Deadline end = pool.clock().now() + as_duration(length);;) {
        while (threads.step()) {
        }
        const Ticks left = as_ticks(end - pool.clock().now());
        if (left <= 0) return;
        const Clock::duration next = as_duration(std::min(left, threads.time_to_next_timer()));
        threads.pass_time(next);
        now_ += next;
    }
}

// A real thread cannot wake this one for a task that it gives a ManualPool. So while the future
// needs one, this looks again now and then, and its clocks stand still. A real stop_after may never
// be needed, so it is waited for only when nothing else is left.
bool ManualDriver::sleep(const WaitReason& reason, Deadline deadline, Block block) noexcept {
    const Deadline real_deadline = on_real_clock(deadline);
    const bool may_be_virtual = reason.kind == WaitReason::Kind::future ||
                                reason.kind == WaitReason::Kind::item ||
                                reason.kind == WaitReason::Kind::item_room || drives(reason.pool);
    if (!may_be_virtual) return block(real_deadline);
    const auto self = shared_from_this();
    const FreshThread fresh;
    while (!block(no_waiting)) {
        if (now_ > deadline) return false;
        if (step()) continue;
        if (!awaits_threads(reason)) {
            // A real thread may have done its last step since the looks above.
            if (block(no_waiting)) break;
            if (step() || pass_time(deadline)) continue;
            if (deadline != no_deadline || !has_real_deadline(reason)) return block(no_waiting);
        }
        if (block(std::min(real_deadline, Clock::now() + timing::look_for_threads))) break;
        if (Clock::now() >= real_deadline) return false;
    }
    return true;
}

// If the walk meets a future that is ready, another thread is passing that result on.
bool ManualDriver::needs_threads(FutureState& future) const noexcept {
    return any_dependency(future, [](const Dependency& found) {
        return found.needs_threads || found.kind == Dependency::Kind::moving ||
               found.kind == Dependency::Kind::ready;
    });
}

// Walking the future at each move of the clock would make a wait for many sleeps quadratic.
bool ManualDriver::awaits_threads(const WaitReason& reason) const noexcept {
    if (reason.kind != WaitReason::Kind::future) return false;
    if (!reason.may_need_threads->exchange(false)) return false;
    if (!needs_threads(*static_cast<FutureState*>(reason.subject))) return false;
    reason.may_need_threads->store(true);
    return true;
}

void ManualDriver::throw_deadlock() const {
    throw_error(Deadlock());
}

// A task may make or destroy a pool.
bool ManualDriver::step() noexcept {
    for (std::size_t next = 0; next < pools_.size();) {
        const std::shared_ptr<Scheduler> pool = pools_[next++];
        if (ManualThreads::of(*pool).step()) return true;
    }
    return false;
}

// Goes to the next timer, or to the deadline. Returns false if there is neither ahead.
bool ManualDriver::pass_time(Deadline deadline) noexcept {
    if (deadline <= now_) return false;
    Ticks least = deadline == no_deadline ? never : as_ticks(deadline - now_);
    for (const auto& pool : pools_)
        least = std::min(least, ManualThreads::of(*pool).time_to_next_timer());
    if (least == never) return false;
    for (const auto& pool : pools_) ManualThreads::of(*pool).pass_time(as_duration(least));
    now_ += as_duration(least);
    return true;
}

}  // namespace threadpool::detail

namespace threadpool {
namespace detail {

ManualHandle::ManualHandle(std::size_t workers, std::uint64_t seed, PoolHooks hooks)
    : driver_(ManualDriver::of_this_thread()) {
    require(workers != 0, "workers must be at least 1");
    Options options{workers};
    options.waiting = Waiting::sleep;
    options.max_spare_threads = ManualThreads::deepest_wait;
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
