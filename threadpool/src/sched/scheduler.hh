#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../../detail/scheduler_handle.hh"
#include "../../detail/scope_exit.hh"
#include "../../options.hh"
#include "../metrics/per_cpu_counters.hh"
#include "../metrics/registration.hh"
#include "../metrics/task_counts.hh"
#include "../os/os.hh"
#include "../os/unwinding.hh"
#include "../queue/admission.hh"
#include "../queue/ageing.hh"
#include "../queue/arena.hh"
#include "../queue/run_queue.hh"
#include "../sync/event_count.hh"
#include "../sync/first_error.hh"
#include "../fork_join/fork_scheduler.hh"
#include "../lending/lender.hh"
#include "../workloads/limit.hh"
#include "thread_context.hh"
#include "watch_point.hh"
#include "worker_set.hh"

namespace threadpool::detail {

// The user's functions among the Options. The pool and its workers share them, and not the
// scheduler, so that destroying that runs no user code.
struct Callbacks {
    std::function<void(std::size_t)> on_worker_start;
    std::function<void(std::size_t)> on_worker_stop;
    std::function<void(std::exception_ptr)> on_exception;
};

// Joins a pool's queue to its workers.
//
// The pool, its workers and its executors share ownership, so a task may destroy its pool. A call
// that goes on after a task could have started holds a share, or a PushGuard.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
public:
    Scheduler(const char* format, Options options, PoolHooks hooks);
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;
    ~Scheduler();

    // Submitting, in submit.ipp. On false the tasks are still the caller's, and are counted as
    // rejected.

    // `Tasks` is a QueuedTask, a LimitedTask or a TaskBlock.
    template <typename Tasks>
    bool submit(Priority priority, Tasks& tasks) noexcept;

    // The same, and quicker in the common case.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool submit_one(Priority priority, QueuedTask& task) noexcept;

    // The caller holds a share. `limit` may be null.
    bool try_submit(Deadline deadline, Priority priority, Limit* limit,
                    FunctionRef<Packed(ErasedTask&)> pack);

    bool reject(std::size_t tasks) noexcept {
        count(Event::rejected, tasks);
        return false;
    }

    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arenas_.local().allocate(size, alignment);
    }

    // Waiting and stopping, in shutdown.ipp.

    bool wait(Deadline deadline);
    bool join(Deadline deadline) noexcept;
    std::size_t drain(Deadline deadline);
    void end() noexcept;
    void finish() noexcept;
    void request_thread_to_drop() noexcept;  // After finish(), for a caller that will not wait.
    void clear() noexcept;
    void shut_down() noexcept;

    // Controls and queries, in scheduler.ipp. No query takes a lock.

    void spawn_workers(std::size_t workers);  // If it throws, call shut_down().
    void set_paused(bool paused) noexcept;
    void set_max_threads(std::size_t count) noexcept;
    void set_max_free_threads(std::size_t count) noexcept { workers_.set_max_free(count); }
    void set_max_queued(std::size_t count) noexcept;

    std::size_t queued() const noexcept;
    std::size_t running() const noexcept { return tasks_.running(); }
    const WorkerSet& workers() const noexcept { return workers_; }
    std::size_t threads() const noexcept {
        return borrower_ ? borrower_->threads() : workers_.size();
    }
    std::size_t min_threads() const noexcept { return options_.min_threads; }
    std::size_t max_queued() const noexcept { return admission_.max_queued(); }
    bool paused() const noexcept { return queue_.flow() == RunQueue::Flow::paused; }
    bool finished() const noexcept { return admission_.phase() == Phase::finished; }
    bool accepting() const noexcept { return admission_.phase() <= last_phase_for_caller(); }
    bool is_forked_child() const noexcept { return process_.is_forked_child(); }
    Stats stats() const noexcept;

    WatchPoint& watch_point() noexcept { return watch_point_; }

    // For a worker. After true, end_blocking() is owed.
    bool begin_blocking() noexcept;
    void end_blocking() noexcept;

    // For a lent thread, in worker_threads.ipp. It gives the thread back, even if it is unwound.
    void serve_loan(WorkerSlot& slot);

    // For threads that take part in forks.

    ForkScheduler& forks() noexcept { return forks_; }
    void notify_if_work_pending(std::size_t most = 1) noexcept;  // In scheduler.ipp.
    void on_maybe_idle() noexcept;                               // In shutdown.ipp.
    void on_guest_gone() noexcept { workers_.review(); }

    bool on_own_worker() const noexcept { return ThreadContext::current().owner == this; }

    // True on a worker, and on a guest that is inside a task.
    bool is_insider() const noexcept {
        const Runner* const runner = Frame::runner_for(*this);
        return on_own_worker() || (runner && runner->counts.is_running());
    }

private:
    friend class ForkScheduler;
    friend class Limit;
    friend class OwnThread;
    friend class Worker;

    // A submission that has been let in.
    struct Admitted {
        PushGuard guard;
        bool reserved = false;               // It holds a place in the bounded queue.
        std::optional<PushResult> pushed{};  // Set if whoever let it in has pushed its tasks too.
    };

    Phase last_phase_for_caller() const noexcept {
        return is_insider() ? Phase::ending : Phase::open;
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE bool is_open_with_worker() const noexcept {
        return likely(admission_.phase() == Phase::open) && likely(workers_.has_worker());
    }

    // Null unless the caller is a worker of this pool, inside a task.
    THREADPOOL_DETAIL_ALWAYS_INLINE WorkerCounts* running_worker() const noexcept {
        const ThreadContext& context = ThreadContext::current();
        if (context.owner != this || !context.slot) return nullptr;
        WorkerCounts& counts = context.slot->runner.counts;
        return counts.is_running() ? &counts : nullptr;
    }

    // Past this many searchers, the woken wake the rest.
    std::size_t enough_searchers() const noexcept { return cpus_ / 16 + 1; }

    // About how many tasks could start now, if that is below `enough`. It is 0 only if none could.
    std::size_t runnable(std::size_t enough = 1) const noexcept {
        const std::size_t queued = queue_.runnable();
        return queued >= enough ? queued : queued + runnable_forks(enough - queued);
    }
    std::size_t runnable_forks(std::size_t enough = 1) const noexcept {
        return forks_.in_use() && !queue_.is_held() ? forks_.size(enough) : 0;
    }

    // Runs and destroys a task that the calling worker has counted as started.
    THREADPOOL_DETAIL_ALWAYS_INLINE void run_task(WorkerCounts& counts, ErasedTask& task,
                                                  std::uint64_t stamp) {
        count_wait(counts, stamp);
        const UnwindGuard even_if_unwound([this, &counts, &task] {
            task.destroy();
            if (is_forked_child()) return;
            trace(Event::completed, 1);
            counts.complete_task();
        });
        THREADPOOL_DETAIL_TRY {
            task.run();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            on_task_failed(caught_exception());
        }
    }

    static void run_uncounted(ErasedTask& task) {
        const UnwindGuard even_if_unwound([&task] { task.destroy(); });
        task.run();
    }

    // Whether a worker may run another task of that priority without going back to the queue.
    bool may_go_on(Priority priority) const noexcept {
        return !is_forked_child() && !queue_.is_held() && !workers_.should_shrink() &&
               !queue_.has_task_before(ageing_.key(priority).value, false) &&
               !Lender::is_recalled();
    }

    template <typename Function>
    void logging_errors(Function function) const {
        THREADPOOL_DETAIL_TRY {
            function();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            caught_exception();
            hooks_.log_exception();
        }
    }

    // submit.ipp
    bool push_to_fifo(PushGuard guard, QueuedTask& task) noexcept;
    bool push_and_pace(PushGuard guard, QueuedTask& task) noexcept;
    template <typename Tasks>
    bool submit_slowly(Priority priority, Tasks& tasks, PushGuard guard) noexcept;
    template <typename Tasks>
    PushResult push(PushGuard guard, Priority priority, Tasks& tasks,
                    std::size_t most_steps) noexcept;
    template <typename Tasks>
    bool commit(const Admitted& admitted, Priority priority, Tasks& tasks) noexcept;
    bool after_push(PushGuard guard, PushResult result) noexcept;
    void wake_for(PushGuard guard) noexcept;
    void accept(PushGuard guard) const noexcept;
    void accept_and_clear(PushGuard guard) noexcept;
    PushGuard try_enter(std::size_t count, const Limit* limit, bool may_overfill) noexcept;
    PushGuard enter_from_outside(std::size_t count) noexcept;
    bool admit(Admitted& admitted, std::size_t count, Priority priority, Deadline deadline,
               bool may_overfill, FunctionRef<std::optional<PushResult>()> push_at_once) noexcept;
    void withdraw(PushGuard guard, bool reserved = false) noexcept;

    // scheduler.ipp
    bool wake_workers(std::size_t most, std::size_t most_searching) noexcept;
    bool ensure_first_worker() noexcept;
    void on_task_failed(const std::exception_ptr& error);

    // worker_threads.ipp
    [[nodiscard]] std::error_code start_thread(WorkerSlot& slot);
    bool try_start_thread(WorkerSlot& slot) noexcept;
    bool request_thread(WorkerSlot& slot) noexcept;

    // shutdown.ipp
    void close_workers() noexcept;
    void withdraw_requests() noexcept;
    bool has_tasks_to_drop() const noexcept {
        return finished() && queue_.size() + forks_.size(1) != 0;
    }
    bool pool_waits_for_caller() const noexcept;
    void refuse_own_wait(const char* call) const;
    template <typename Condition>
    bool await(EventCount& event, Deadline deadline, Condition condition) noexcept;
    void on_tasks_gone() noexcept;

    // These fire the user's hook, so no lock may be held.
    void trace(Event event, std::uint64_t amount) const noexcept {
        if (unlikely(hooks_.trace)) hooks_.trace(event, amount);
    }
    void count(Event event, std::uint64_t amount = 1) noexcept {
        counters_.add(event, amount);
        trace(event, amount);
    }
    void count_wait(WorkerCounts& counts, std::uint64_t stamp) const noexcept {
        if (likely(stamp == 0)) return;
        const WaitSampler::Sample sample = WaitSampler::read(stamp);
        counts.add_wait(sample);
        trace(Event::queue_wait, as_amount(sample.wait));
    }
    void count_lock_wait() noexcept {
        if (unlikely(per_thread<LockWait>().uncounted.count() != 0)) count_some_lock_wait();
    }
    THREADPOOL_DETAIL_NOINLINE void count_some_lock_wait() noexcept {
        count(Event::lock_wait, as_amount(std::exchange(per_thread<LockWait>().uncounted, {})));
    }

    // Read for every task.
    const os::ProcessStamp process_;
    const PoolHooks hooks_;
    WatchPoint watch_point_;
    const std::size_t cpus_ = cpu_count();
    const std::string format_;
    std::shared_ptr<const Callbacks> callbacks_share_;  // Until shut_down() returns.
    const Callbacks* const callbacks_;                  // For workers. Null if there are none.
    const Options options_;
    const Ageing ageing_;
    PerCpu<Arena> arenas_;
    PerCpuCounters counters_;

    RunQueue queue_;
    TaskCounts tasks_;
    alignas(false_sharing_range) Admission admission_;
    ForkScheduler forks_;
    WorkerSet workers_;
    alignas(false_sharing_range) EventCount quiescence_;  // For wait().
    EventCount thread_changes_;  // For join(), and producers that wait for the first worker.
    std::atomic<bool> has_standby_{false};  // See Pacer.
    FirstError first_error_;
    const ThreadSettings settings_;
    std::optional<Borrower> borrower_;
    alignas(false_sharing_range) LimitList limits_;
    Registration registration_;  // Last: it reads the rest when it is made and destroyed.
};

}  // namespace threadpool::detail
