#pragma once

#include <utility>

#include "../../detail/deadline.hh"
#include "mutex.hh"
#include "sleep.hh"

namespace threadpool::detail {

// One thread's own condition variable. An unpark that comes before the park is kept for it.
class Parker {
public:
    // False if the deadline passed first.
    bool park_until(Deadline deadline, const WaitReason& reason = {}) noexcept {
        return sleep_for_event(reason, deadline,
                               [this](Deadline real) { return idle_until(real); });
    }

    // The same for a worker that has no task, and so needs no spare in its place.
    bool idle_until(Deadline deadline) noexcept {
        const Lock lock(mutex_);
        while (!permit_ && deadline != no_waiting && mutex_.wait_until(woken_, deadline)) {
        }
        return std::exchange(permit_, false);
    }

    // The Parker must outlive this call. It signals after unlocking, so that a sleeper on the same
    // CPU does not wake only to block on the mutex.
    void unpark() noexcept {
        {
            const Lock lock(mutex_);
            permit_ = true;
        }
        woken_.notify_one();
    }

    // For a Parker that its sleeper destroys on waking.
    void unpark_for_the_last_time() noexcept {
        const Lock lock(mutex_);
        permit_ = true;
        woken_.notify_one();
    }

private:
    Mutex mutex_;
    bool permit_ THREADPOOL_GUARDED_BY(mutex_) = false;
    CondVar woken_;
};

}  // namespace threadpool::detail
