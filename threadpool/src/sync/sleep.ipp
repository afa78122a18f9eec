#include <cassert>

#include "sleep.hh"

namespace threadpool::detail {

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
