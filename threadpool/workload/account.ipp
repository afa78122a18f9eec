// Counts and charges a workload's tasks.

#include <algorithm>
#include <chrono>
#include <utility>

#include "account.hh"

namespace threadpool::detail {

// A task passes through the counts in the order opposite to this reading, so no gauge is negative.
Stats WorkloadAccount::stats() const noexcept {
    Stats stats;
    stats.failed = failed.load(std::memory_order_acquire);
    stats.shed = shed.load(std::memory_order_acquire);
    stats.completed = completed.load(std::memory_order_acquire);
    stats.discarded = discarded.load(std::memory_order_acquire);
    const std::uint64_t left = taken.load(std::memory_order_acquire);
    stats.submitted = submitted.load(std::memory_order_acquire);
    stats.running = left - stats.completed - stats.discarded;
    stats.queued = stats.submitted - left;
    stats.rejected = rejected.load(std::memory_order_relaxed);
    stats.busy_time = std::chrono::nanoseconds(busy_nanoseconds.load(std::memory_order_relaxed));
    waits.add_to(stats.queue_wait);
    return stats;
}

ChargedTask::ChargedTask(WorkloadAccount& account, WaitReading* readings, Scheduler& pool,
                         WorkerCounts& counts, Generation generation,
                         Clock::time_point& time) noexcept
    : TaskListener(counts),
      account_(account),
      readings_(readings),
      pool_(pool),
      time_(time),
      clock_(pool.clock(), time),
      outer_generation_(std::exchange(per_thread<Generation>(), generation)) {
    for (const WorkloadAccount* each = &account; each; each = each->outer) {
        readings[each->levels - 1] = each->siblings_wait(time);
    }
}

// A task that did not complete has been found to be cancelled.
ChargedTask::~ChargedTask() {
    per_thread<Generation>() = outer_generation_;
    if (is_counted_) return;
    account_.count(&WorkloadAccount::discarded);
    charge();
}

void ChargedTask::count_as_shed() noexcept {
    account_.count(&WorkloadAccount::discarded);
    account_.count(&WorkloadAccount::shed);
    pool_.reporter().count(Event::shed);
    is_counted_ = true;
}

// A ManualPool's task that took no time is taken to have run after all else that it did.
void ChargedTask::charge() noexcept {
    using std::chrono::nanoseconds;
    time_ = pool_.clock().now();
    const nanoseconds measured = std::max(clock_.take_elapsed(time_), nanoseconds::zero());
    const nanoseconds least = pool_.clock().is_manual() ? timing::manual_task : nanoseconds::zero();
    const nanoseconds used = std::max(measured, least);
    for (WorkloadAccount* each = &account_; each; each = each->outer) {
        WaitReading& last_reading = readings_[each->levels - 1];
        const WaitReading reading = each->siblings_wait(time_);
        const nanoseconds waited = Stopwatch::between(last_reading, reading);
        last_reading = reading;
        nanoseconds wanted = std::clamp(waited, nanoseconds::zero(), measured);
        if (each->has_waiting_sibling()) wanted += used - measured;
        each->charge(used, wanted);
        each->busy_nanoseconds.fetch_add(as_amount(used), std::memory_order_relaxed);
    }
    pool_.reporter().count(Event::busy_time, as_amount(used));
}

bool ChargedTask::owes_sibling() noexcept {
    if (!account_.any(&Share::has_waiting_sibling)) return false;
    charge();
    return account_.any(&Share::must_give_way);
}

std::uint8_t ChargedTask::next_generation() noexcept {
    const std::uint8_t own = per_thread<Generation>().value;
    return own == UINT8_MAX ? own : static_cast<std::uint8_t>(own + 1);
}

void ChargedTask::on_failed() noexcept {
    account_.count(&WorkloadAccount::failed);
}

void ChargedTask::on_completed() noexcept {
    charge();
    account_.count(&WorkloadAccount::completed);
    is_counted_ = true;
}

}  // namespace threadpool::detail
