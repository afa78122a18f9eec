#pragma once

#include <cstdint>
#include <utility>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../../detail/hooks.hh"
#include "../sync/offloader.hh"
#include "per_cpu_counters.hh"
#include "task_counts.hh"

namespace threadpool::detail {

// Calls a hook, whose exception has no reader.
template <typename Hook>
void reporting_errors(const Hook& hook) {
    THREADPOOL_DETAIL_TRY {
        hook();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        report_caught_exception(nullptr);
    }
}

// Counts a pool's events, and passes them to the user's hook. That is user code, so no lock may be
// held round a call that fires it.
class Reporter {
public:
    explicit Reporter(PoolHooks hooks) : hooks_(hooks) {}

    const PoolHooks& hooks() const noexcept { return hooks_; }
    PerCpuCounters& counters() noexcept { return counters_; }
    const PerCpuCounters& counters() const noexcept { return counters_; }

    // Fires the hook for an event that is counted elsewhere.
    void trace(Event event, std::uint64_t amount = 1) const noexcept {
        if (unlikely(hooks_.trace)) fire(hooks_.trace, event, amount);
    }

    // The same with a hook that is not null, for a caller whose pool may be gone.
    THREADPOOL_DETAIL_NOINLINE static void fire(decltype(PoolHooks::trace) hook, Event event,
                                                std::uint64_t amount) noexcept {
        offload([hook, event, amount] { hook(event, amount); });
    }

    void count(Event event, std::uint64_t amount = 1) noexcept {
        counters_.add(event, amount);
        trace(event, amount);
    }

    // Counts the wait of a task that is about to start, if it was sampled.
    void count_wait(WorkerCounts& counts, std::uint64_t stamp) const noexcept {
        if (likely((stamp & ~QueuedTask::proxy) == 0)) return;
        const WaitSampler::Sample sample = WaitSampler::read(stamp);
        counts.add_wait(sample);
        trace(Event::queue_wait, as_amount(sample.wait));
    }

    // Counts what the calling thread has waited for TimedLocks.
    void count_lock_wait() noexcept {
        if (unlikely(per_thread<LockWait>().uncounted.count() != 0)) count_some_lock_wait();
    }

private:
    THREADPOOL_DETAIL_NOINLINE void count_some_lock_wait() noexcept {
        count(Event::lock_wait, as_amount(std::exchange(per_thread<LockWait>().uncounted, {})));
    }

    const PoolHooks hooks_;
    PerCpuCounters counters_;
};

}  // namespace threadpool::detail
