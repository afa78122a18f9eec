#pragma once

#include <mutex>
#include <utility>

#include "deadline.hh"
#include "primitives.hh"

namespace threadpool::detail {

// One thread's own condition variable. An unpark that comes before the park is kept for it.
class Parker {
public:
    // False if the deadline passed first.
    bool park_until(Deadline deadline) noexcept {
        std::unique_lock lock(mutex_);
        while (!permit_ && woken_.wait_until(lock, deadline)) {
        }
        return std::exchange(permit_, false);
    }

    // The Parker must outlive this call. It signals after unlocking, so that a sleeper on the same
    // CPU does not wake only to block on the mutex.
    void unpark() noexcept {
        {
            const std::lock_guard lock(mutex_);
            permit_ = true;
        }
        woken_.notify_one();
    }

    // For a Parker that its sleeper destroys on waking.
    void unpark_for_the_last_time() noexcept {
        const std::lock_guard lock(mutex_);
        permit_ = true;
        woken_.notify_one();
    }

private:
    Mutex mutex_;
    CondVar woken_;
    bool permit_ = false;  // Guarded by mutex_.
};

}  // namespace threadpool::detail
