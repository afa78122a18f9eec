// Locks, sleeps and deadlines. Most of this folder is in its headers.

#include <algorithm>
#include <cassert>
#include <chrono>
#include <utility>

#include "../base/deadline.hh"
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
