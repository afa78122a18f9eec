// Counts how often each thread goes to sleep in the library. It cannot be used beside an Inspector.
#pragma once

#include <atomic>
#include <cstddef>

#include "threadpool/sync/sleep.hh"

class SleepCounter {
public:
    SleepCounter() noexcept {
        Observer::instance().function = [](const threadpool::detail::WaitReason& reason,
                                           bool /*is_timed*/,
                                           threadpool::detail::FunctionRef<bool()> sleep) noexcept {
            if (!reason.is_for_work()) return sleep();
            ++own;
            ++sleeping;
            const bool is_woken = sleep();
            --sleeping;
            return is_woken;
        };
        ++Observer::instance().users;
    }
    SleepCounter(const SleepCounter&) = delete;
    SleepCounter& operator=(const SleepCounter&) = delete;
    ~SleepCounter() { --Observer::instance().users; }

    // These count only sleeps for a future or a group.
    static inline thread_local std::size_t own = 0;
    static inline std::atomic<std::size_t> sleeping{0};

private:
    using Observer = threadpool::detail::SleepObserver;
};
