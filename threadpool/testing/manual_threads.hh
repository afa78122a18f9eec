// Runs a pool's workers a step at a time, on the thread that waits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "../coroutine/running_task.hh"
#include "../future/completion.hh"
#include "../inspect/origin.hh"
#include "../pool/worker.hh"
#include "../stop/pending_set.hh"
#include "../sync/offloader.hh"
#include "../sync/sleep.hh"
#include "../timers/alarm.hh"
#include "../timers/timer_queue.hh"
#include "../waiting/frame.hh"
#include "../waiting/permits.hh"
#include "../workload/account.hh"

namespace threadpool::detail {

template <typename... Values>
class FreshValues {
public:
    FreshValues() noexcept : saved_(std::exchange(per_thread<Values>(), Values())...) {}
    FreshValues(const FreshValues&) = delete;
    FreshValues& operator=(const FreshValues&) = delete;
    ~FreshValues() { ((per_thread<Values>() = std::get<Values>(saved_)), ...); }

private:
    const std::tuple<Values...> saved_;
};

// While it lasts, the calling thread is in no task, as far as the library knows. So a worker's step
// inside a wait has none of the waiter's permits, labels or time.
using FreshThread =
    FreshValues<ThreadContext, BlockingListener*, Offloader*, Frame*, const Permits*, TaskClock*,
                PendingSet*, ChargedTask::Generation, ContinuationStack, RunningTask*, Submitter>;

// Runs one thread's ManualPools while that thread waits. Time passes for all of them together.
class ManualDriver final : public Driver, public std::enable_shared_from_this<ManualDriver> {
public:
    ManualDriver() noexcept { current() = this; }
    ManualDriver(const ManualDriver&) = delete;
    ManualDriver& operator=(const ManualDriver&) = delete;
    ~ManualDriver() { current() = nullptr; }

    // The calling thread's, which is made if need be.
    static std::shared_ptr<ManualDriver> of_this_thread();

    // Whether the pool is one of the calling thread's. It is only compared.
    static bool drives(const Scheduler* pool) noexcept;

    void add(std::shared_ptr<Scheduler> pool) { pools_.push_back(std::move(pool)); }
    void remove(const std::shared_ptr<Scheduler>& pool) noexcept;

    // Runs only that pool, and moves only its clock.
    void run_for(Scheduler& pool, Ticks length) noexcept;

    Deadline now() const noexcept override { return now_; }
    bool sleep(const WaitReason& reason, Deadline deadline, Block block) noexcept override;
    bool needs_threads(FutureState& future) const noexcept override;
    [[noreturn]] void throw_deadlock() const override;

private:
    bool awaits_threads(const WaitReason& reason) const noexcept;
    bool step() noexcept;
    bool pass_time(Deadline deadline) noexcept;

    std::vector<std::shared_ptr<Scheduler>> pools_;
    Deadline now_ = Clock::now();
};

// The ThreadSource of a ManualPool. Its workers are the real ones, and all run on one thread.
//
// A move either takes a task or runs the one that was taken. With several workers, the seed says
// which moves next, so tasks start in any order that threads could have given them. A worker that
// blocks stays on the stack, and the pool makes a spare for it as usual.
class ManualThreads final : public ThreadSource {
public:
    // Each task that waits stays on the stack, so there may be no more spares than that can hold.
    static constexpr std::size_t deepest_wait = 256;

    ManualThreads(Scheduler& pool, std::uint64_t seed, std::shared_ptr<PoolClock::Manual> time)
        : ThreadSource(true, PoolClock(time), nominal_cpus),
          pool_(pool),
          time_(std::move(time)),
          random_(seed) {}

    static ManualThreads& of(Scheduler& pool) noexcept {
        return static_cast<ManualThreads&>(pool.threads());
    }

    // Any thread may call these.
    std::error_code start(WorkerRecord& record) override;
    std::size_t threads() const noexcept override { return 0; }
    bool is_assured() const noexcept override { return true; }

    // The rest are for the pool's own thread. Its caller keeps the pool alive.

    void add_timers(const std::shared_ptr<TimerQueue>& timers);

    // Fires one timer or runs one task, in a FreshThread. Returns false if none is ready.
    bool step() noexcept;

    // It is `never` if no timer is set.
    Ticks time_to_next_timer() const noexcept;
    void pass_time(Clock::duration length) noexcept { time_->add(length.count()); }

    void interleave() override;

    // A real worker's slice may end after any task.
    bool is_recalled() const noexcept override { return choose(2) == 1; }

private:
    // It is the same everywhere, so that a seed's order is too.
    static constexpr std::size_t nominal_cpus = 8;

    struct Seat {
        Seat(Scheduler& pool, WorkerRecord& own) noexcept
            : record(own), worker(pool.shared_from_this(), own, wait) {}

        WorkerRecord& record;
        Worker::State state = Worker::State::looking;
        bool is_moving = false;  // Its move is on the stack.
        AdaptiveWait wait;
        Worker worker;
    };

    bool fire_timer() noexcept;
    void seat_newcomers() noexcept;
    Seat* choose_seat() noexcept;
    bool move(Seat& seat) noexcept;
    Worker::State take_task(Worker& worker) noexcept;
    void retire(Seat& seat) noexcept;

    // A number below `count`. With one worker, it is 0.
    std::size_t choose(std::size_t count) const noexcept;

    Scheduler& pool_;
    const std::shared_ptr<PoolClock::Manual> time_;
    mutable std::uint64_t random_;
    std::vector<std::unique_ptr<Seat>> seats_;
    std::vector<std::weak_ptr<TimerQueue>> timers_;

    Mutex mutex_;
    IntrusiveList<WorkerRecord> newcomers_ THREADPOOL_GUARDED_BY(mutex_);
    Relaxed<bool> has_newcomer_;
};

}  // namespace threadpool::detail
