// Locks, sleeps and deadlines. Most of this folder is in its headers.

#include <algorithm>
#include <cassert>
#include <chrono>
#include <utility>

#include "../base/deadline.hh"
#include "parking_lot.hh"
#include "sleep.hh"
#include "timing.hh"

namespace threadpool {

Blocking::Blocking() noexcept
    : listener_(std::exchange(detail::BlockingListener::current(), nullptr)) {
    if (!listener_) return;
    listener_->set_scope(*this);
    listener_->on_block();
}

Blocking::~Blocking() {
    if (listener_) end();
}

void Blocking::end() noexcept {
    listener_->on_unblock();
    detail::BlockingListener::current() = std::exchange(listener_, nullptr);
}

}  // namespace threadpool

namespace threadpool::detail {

// Arithmetic on durations is slow to compile, so it is done here and not in every user's file.

Deadline deadline_after(std::chrono::duration<double> timeout, Deadline start) noexcept {
    constexpr std::chrono::hours century{24 * 365 * 100};
    if (timeout >= century) return no_deadline;
    if (!(timeout.count() > 0)) return no_waiting;

    // A whole number of ticks may have come through the double a little too large.
    return start + std::chrono::ceil<Deadline::duration>(timeout * (1 - 1e-15));
}

Deadline soon_enough(Deadline expected, Deadline now) noexcept {
    return std::clamp<Deadline>(expected, now + timing::soonest_clock_check,
                                now + timing::latest_clock_check);
}

bool ParkingLot::wait_until(Key key, const Topics& topics, Deadline deadline,
                            FunctionRef<bool()> ready, const WaitReason& reason) noexcept {
    const Blocking blocking;
    Bucket& bucket = bucket_of(key);
    for (;;) {
        Sleeper self(key, topics);
        bucket.add(self);
        const bool was_ready = ready();

        // A topic that `ready` has just added is not published, so its broadcast could be missed.
        const bool sleeps = !was_ready && topics == self.topics;
        const bool was_woken = bucket.sleep(self, sleeps ? deadline : no_waiting, reason);
        if (was_ready) return true;
        if (was_woken && ready()) return true;
        if (sleeps && !was_woken) return false;
        if (deadline != no_deadline && waiters_now() >= deadline) return false;
    }
}

bool await_event(const void* event, Deadline deadline, FunctionRef<bool()> condition,
                 const WaitReason& reason) noexcept {
    if (condition()) return true;
    if (deadline == no_waiting) return false;
    const auto look = [&condition] {
        full_fence();
        return condition();
    };
    const ParkingLot::Key key = ParkingLot::key_of(event);
    return ParkingLot::instance().wait_until(key, 0, deadline, look, reason) || condition();
}

void notify_event(const void* event) noexcept {
    full_fence();
    ParkingLot::instance().unpark(ParkingLot::key_of(event));
}

bool sleep_for_event(const WaitReason& reason, Deadline deadline, Block block) noexcept {
    const Blocking blocking;
    const auto sleep = [&] {
        Driver* const driver = Driver::current();
        return driver ? driver->sleep(reason, deadline, block) : block(deadline);
    };
    const SleepObserver& observer = SleepObserver::instance();
    if (observer.users.load(std::memory_order_acquire) == 0) return sleep();
    return observer.function.load(std::memory_order_relaxed)(reason, deadline != no_deadline,
                                                             sleep);
}

Deadline waiters_now() noexcept {
    const Driver* const driver = Driver::current();
    return driver ? driver->now() : Clock::now();
}

Deadline now_on(TimeBase base) noexcept {
    return base == TimeBase::manual ? waiters_now() : Clock::now();
}

Deadline on_real_clock(Deadline deadline) noexcept {
    if (!Driver::current() || deadline == no_deadline || deadline == no_waiting) return deadline;
    return deadline_after(deadline - waiters_now(), Clock::now());
}

void require_no_deadlock(Deadline missed) {
    if (missed != no_deadline) return;
    assert(Driver::current());
    Driver::current()->throw_deadlock();
}

}  // namespace threadpool::detail
