#include "../waiting/frame.hh"
#include "../waiting/limiter.hh"
#include "live_tasks.hh"
#include "sleepers.hh"
#include "submitter.hh"

namespace threadpool::detail {
namespace {

// Keeps the sleep out of the task's times.
bool sleep_in(const TaskRecord& task, FunctionRef<bool()> sleep) noexcept {
    const auto read = [&task] {
        return SpentTime{(task.has_manual_clock ? waiters_now() : Clock::now()).time_since_epoch(),
                         task.has_cpu_time ? os::thread_cpu_time() : std::chrono::nanoseconds()};
    };
    const SpentTime spent = SpentTime::current();
    const SpentTime before = read();
    const bool result = sleep();
    const SpentTime after = read();
    SpentTime::current() = {spent.wall + (after.wall - before.wall),
                            spent.cpu + (after.cpu - before.cpu)};
    return result;
}

// Nothing can be waiting for a thread that is in no task.
bool sleep_listed(const WaitReason& reason, bool is_timed, FunctionRef<bool()> sleep) noexcept {
    const ThreadContext& context = ThreadContext::current();
    const bool is_at_work = context.slot && context.slot->runner.counts.is_running();
    Sleeper self{{},
                 reason,
                 is_timed,
                 Submitter::current().task,
                 is_at_work ? context.owner : nullptr,
                 Frame::innermost(),
                 Turn::current()};
    if (!self.task && !self.worker_of && !self.frame) return sleep();
    Sleepers& sleepers = Sleepers::instance();
    const os::ProcessStamp process;
    {
        const Lock lock(sleepers.mutex);
        sleepers.all.push(self);
    }
    const bool result = self.task ? sleep_in(*self.task, sleep) : sleep();
    if (process.is_forked_child()) return result;
    const Lock lock(sleepers.mutex);
    sleepers.all.remove(self);
    return result;
}

}  // namespace

void Sleepers::add_user() noexcept {
    SleepObserver::instance().function.store(sleep_listed, std::memory_order_relaxed);
    SleepObserver::instance().users.fetch_add(1, std::memory_order_release);
}

void Sleepers::remove_user() noexcept {
    SleepObserver::instance().users.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace threadpool::detail
