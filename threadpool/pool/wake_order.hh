// Gives the first task after a wait() to the worker that ran the last one.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "../base/deadline.hh"
#include "../sync/mutex.hh"
#include "../sync/timing.hh"
#include "worker_set.hh"

namespace threadpool::detail {

// Sees to it that the first task after a wait() goes to the worker that ran the last one. It only
// chooses between workers, so no task depends on it.
//
// A worker that has just ended a task is not yet where a producer would find it, and others may
// still be spinning. So wait() does not return until one of these is true.
//
//  - All workers have parked. The stack then has the last one on top.
//  - After that, while tasks come one at a time, only one worker is awake. It counts as searching
//    from the end of its task until it has the next or has parked, so no other is woken.
//
// A caller that waits for one batch after another needs several workers anyway, and is better off
// if they are still spinning. Then wait() does neither.
class WakeOrder {
public:
    WakeOrder(WorkerSet& workers, const TaskCounts& tasks) noexcept
        : workers_(workers), tasks_(tasks) {}

    // Calls `await_quiescence`, and returns its result.
    template <typename Await>
    bool wait(Deadline deadline, Await await_quiescence) noexcept {
        const Way way = choose_way();
        if (way == Way::park) parking_waits_.fetch_add(1, std::memory_order_relaxed);
        const bool is_quiescent = await_quiescence();
        if (way == Way::park) parking_waits_.fetch_sub(1, std::memory_order_relaxed);
        if (!is_quiescent || way == Way::none) return is_quiescent;
        const auto has_searcher = [this] { return workers_.idle().searching() != 0; };
        if (way == Way::park || !spin_until(Clock::now() + timing::short_spin, has_searcher)) {
            workers_.begin_parking_all();
            workers_.await_all_parked(
                std::min(deadline, waiters_now() + timing::longest_wait_for_parking));
        }
        expects_one_task_.set(true);
        return true;
    }

    // The last worker begins this itself, so that it has parked by the time the waiter is awake.
    void on_quiescent() noexcept {
        if (parking_waits_.load(std::memory_order_relaxed) != 0) workers_.begin_parking_all();
    }

    // For a worker that has found no task. Returns true if it is to count as searching.
    bool keeps_worker_searching() noexcept {
        if (!expects_one_task_.get()) return false;
        expects_one_task_.set(false);
        return true;
    }

private:
    enum class Way : std::uint8_t { park, search, none };

    Way choose_way() noexcept {
        const std::uint64_t accepted = tasks_.accepted();
        const bool is_batch = accepted > accepted_at_last_wait_.get() + 1;
        const bool was_batch = last_was_batch_.get();
        accepted_at_last_wait_.set(accepted);
        last_was_batch_.set(is_batch);
        if (is_batch != was_batch) return Way::park;
        return is_batch ? Way::none : Way::search;
    }

    alignas(false_sharing_range) WorkerSet& workers_;
    const TaskCounts& tasks_;
    std::atomic<std::size_t> parking_waits_{0};
    Relaxed<std::uint64_t> accepted_at_last_wait_;
    Relaxed<bool> last_was_batch_;
    Relaxed<bool> expects_one_task_;
};

}  // namespace threadpool::detail
