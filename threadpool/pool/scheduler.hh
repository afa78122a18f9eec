// Owns the parts of one pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../options.hh"
#include "../os/os.hh"
#include "../os/unwinding.hh"
#include "../queue/admission.hh"
#include "../queue/ageing.hh"
#include "../queue/arena.hh"
#include "../sync/primitives.hh"
#include "counters.hh"
#include "proxy_table.hh"
#include "scheduler_handle.hh"
#include "shutdown.hh"
#include "task_source.hh"
#include "thread_context.hh"
#include "wake_order.hh"
#include "waker.hh"
#include "watch_point.hh"

namespace threadpool::detail {

// The user's functions among the Options.
struct Callbacks {
    std::function<void(std::size_t)> on_worker_start;
    std::function<void(std::size_t)> on_worker_stop;
    std::function<void(std::exception_ptr)> on_exception;
};

// What a pool's Options say of its workers. Any thread may read it.
class WorkerConfig {
public:
    // It takes the callbacks out of `options`. Throws std::invalid_argument, naming the option.
    WorkerConfig(const char* name_format, Options& options)
        : format(name_format),
          settings(options),
          stack_size(options.stack_size),
          on_error(options.on_error),
          is_adaptive(options.waiting == Waiting::adaptive && !options.background),
          is_background(options.background),
          may_yield(options.max_spare_threads != 0),
          owners_reference_(take_callbacks(options)),
          callbacks_(owners_reference_) {}

    // The pool and its workers own the callbacks, and the scheduler does not, so that destroying
    // that runs no user code. This is null if there are none, or if all those owners have gone.
    std::shared_ptr<const Callbacks> callbacks() const noexcept { return callbacks_.lock(); }

    // The pool's destructor calls it.
    void release_callbacks() noexcept { owners_reference_.reset(); }

    const std::string format;
    const ThreadSettings settings;
    const std::size_t stack_size;
    const OnError on_error;
    const bool is_adaptive;
    const bool is_background;
    const bool may_yield;

private:
    THREADPOOL_DETAIL_COLD static std::shared_ptr<const Callbacks> take_callbacks(
        Options& options) {
        if (!options.on_worker_start && !options.on_worker_stop && !options.on_exception) return {};
        return std::make_shared<Callbacks>(
            Callbacks{std::exchange(options.on_worker_start, nullptr),
                      std::exchange(options.on_worker_stop, nullptr),
                      std::exchange(options.on_exception, nullptr)});
    }

    std::shared_ptr<const Callbacks> owners_reference_;
    const std::weak_ptr<const Callbacks> callbacks_;
};

// Each part owns its state. docs/architecture.md draws them.
//
// The pool, its workers, its guests and its executors share ownership, so a task may destroy its
// pool. A call that goes on after a task could have started holds a reference, or a PushGuard.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
public:
    using MakeThreads = FunctionRef<std::unique_ptr<ThreadSource>(Scheduler& pool)>;

    // Makes the source that every pool has from the start, so that a fork needs no memory. It is
    // null in a program that has no group/ folder.
    using MakeSource = std::unique_ptr<TaskSource> (*)(Scheduler& pool);
    static MakeSource make_first_source;

    enum class Role : std::uint8_t {
        user,
        helper,  // See HelperPool.
    };

    // It starts no thread, and takes the callbacks out of `options`.
    Scheduler(const char* format, Options& options, PoolHooks hooks, MakeThreads make_threads,
              Role role = Role::user);
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;
    ~Scheduler();

    Reporter& reporter() noexcept { return reporter_; }
    WatchPoint& watch_point() noexcept { return watch_point_; }
    WorkerConfig& config() noexcept { return config_; }
    const Ageing& ageing() const noexcept { return ageing_; }
    const LifeCycle& life() const noexcept { return life_; }
    RunQueue& queue() noexcept { return queue_; }
    TaskCounts& tasks() noexcept { return tasks_; }
    Admission& admission() noexcept { return admission_; }
    ProxyTable& proxies() noexcept { return proxies_; }
    TaskSources& sources() noexcept { return sources_; }
    const Backlog& backlog() const noexcept { return backlog_; }
    Runners& runners() noexcept { return runners_; }
    WorkerSet& workers() noexcept { return workers_; }
    ThreadSource& threads() noexcept { return *threads_; }
    const PoolClock& clock() const noexcept { return threads_->clock; }
    Waker& waker() noexcept { return waker_; }
    WakeOrder& wake_order() noexcept { return wake_order_; }
    Yields& yields() noexcept { return yields_; }
    Shutdown& shutdown() noexcept { return shutdown_; }

    // Returns a cell, or null if out of memory.
    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arenas_.local().allocate(size, alignment);
    }

    // In a forked child the workers are gone and the locks may be held for ever. So each way into
    // the pool asks this, and so does each return from user code, which may have called fork().
    bool is_forked_child() const noexcept { return process_.is_forked_child(); }

    bool is_helper() const noexcept { return !registration_; }
    bool on_own_worker() const noexcept { return ThreadContext::current().owner == this; }

    // Running. Both calls destroy the task and count it, even if it ends its thread.

    // For a task from the queue, which the calling worker has counted as started.
    void run(WorkerCounts& counts, ErasedTask& task) {
        run_and_then(
            task, [&task] { task.run(); }, [&counts] { counts.complete_task(); });
    }

    // For a task that a proxy or a waiter has found.
    void run_nested(WorkerCounts& counts, ErasedTask& task) {
        run_nested(counts, task, [&task] { task.run(); });
    }

    // The same, where `run` calls the task.
    template <typename Run>
    void run_nested(WorkerCounts& counts, ErasedTask& task, Run run) {
        counts.start_nested();
        run_and_then(task, run, [&counts] {
            counts.complete_nested();
            counts.release_nested();
        });
    }

    // Counts and reports the exception that has left the calling thread's task.
    void on_task_failed(const std::exception_ptr& error);

    // The one path for an exception that nobody can read: L_EXC, on_exception, and then on_error.
    // The caller has counted it as failed. `thread` is the name of the one that threw it.
    void report_unhandled(const std::exception_ptr& error, const std::string& thread);

    // Whether work that threw `error` has only obeyed the pool's own stop token.
    bool excuses(const std::exception_ptr& error) const noexcept;

    // Whether the calling worker should go back to its loop, before it starts more work with that
    // key. It should if it is to retire or park, or if a better task is waiting.
    bool should_give_way(std::int64_t key) const noexcept {
        return workers_.should_shrink() || backlog_.has_task_before(key) || threads_->is_recalled();
    }

    // Whether a waiter must run a queued task itself, because no worker is left that could. When
    // this becomes true, the pool's topic is broadcast.
    bool needs_help() const noexcept { return workers_.is_stalled() && !life_.is_paused(); }

    // See ThreadSource.
    void interleave() const {
        if (unlikely(clock().is_manual())) threads_->interleave();
    }

    void pause() noexcept;
    void resume() noexcept;

    // Call it after a change of phase that may have ended a pause.
    void on_resumed() noexcept;

    // These take no lock.
    std::size_t queued() const noexcept;
    Stats stats() const noexcept;

private:
    template <typename Run, typename Count>
    void run_and_then(ErasedTask& task, Run run, Count count) {
        const UnwindGuard even_if_unwound([this, &task, &count] {
            task.destroy();
            if (is_forked_child()) return;
            reporter_.trace(Event::completed);
            count();
        });
        THREADPOOL_DETAIL_TRY {
            run();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            on_task_failed(caught_exception());
        }
    }

    // These are read for every task, and seldom written.
    const os::ProcessStamp process_;
    LifeCycle life_;
    Reporter reporter_;
    WatchPoint watch_point_;
    const Ageing ageing_;
    PerCpu<Arena> arenas_;
    TaskSources sources_;
    const std::unique_ptr<ThreadSource> threads_;
    WorkerConfig config_;
    ProxyTable proxies_{tasks_, admission_};
    Yields yields_{*this};

    RunQueue queue_;
    const Backlog backlog_;
    TaskCounts tasks_;
    alignas(false_sharing_range) Admission admission_;
    Runners runners_;
    WorkerSet workers_;
    Waker waker_;
    WakeOrder wake_order_{workers_, tasks_};
    Shutdown shutdown_;

    // It comes last, since it reads the rest when it is made and destroyed.
    std::optional<Registration> registration_;
};

// The group/ folder defines it.
std::unique_ptr<TaskSource> make_fork_scheduler(Scheduler& pool);

inline Scheduler* SchedulerHandle::live() const noexcept {
    return likely(scheduler_ && !scheduler_->is_forked_child()) ? scheduler_.get() : nullptr;
}

inline void Shutdown::clear_if_finished() noexcept {
    if (unlikely(pool_.life().is_finished())) clear();
}

}  // namespace threadpool::detail
