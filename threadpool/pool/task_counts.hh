// How many tasks a pool has taken in and is done with, with no cache line that all threads write.
//
// A submission enters a count before it looks at the pool's state, and leaves as accepted or
// withdrawn. Each worker counts its own tasks. Every count only rises, and a task is entered before
// it is done. So a reader that sums what is done first, and what has entered second, never finds
// too few outstanding. If it finds none, the pool was quiescent between the two sums.
//
// A producer enters and then reads the pool's state; whoever changes that state then reads what has
// entered. One of the two must see the other. In a row for its CPU, the producer's fetch_add sees
// to that. In a row of its own, it enters with a plain store, and draws its ticket before it reads
// the state. Readers load the ticket counter first, and so see the entry of every earlier ticket.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../queue/erased_task.hh"
#include "../stats.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "wait_sampler.hh"

namespace threadpool::detail {

struct PushCounts {
    Atomic<std::uint64_t> entered{0};
    Atomic<std::uint64_t> accepted{0};
    Atomic<std::uint64_t> withdrawn{0};
    WaitSampler sampler;
    bool has_one_writer = false;
};

struct OwnPushCounts : PushCounts {
    OwnPushCounts() noexcept { has_one_writer = true; }
};

// A submission under way. Until it is accepted or withdrawn, the pool does not end, lose its last
// worker, or free its scheduler. So either call is the last that may touch the scheduler.
class PushGuard {
public:
    PushGuard() = default;
    PushGuard(PushCounts& row, std::size_t count) noexcept : row_(&row), count_(count) {}

    explicit operator bool() const noexcept { return row_ != nullptr; }
    std::size_t count() const noexcept { return count_; }

    std::uint64_t next_stamp() const noexcept { return row_->sampler.stamp(); }
    void stamp(QueuedTask* tasks) const noexcept {
        for (std::size_t i = 0; i < count_; ++i) {
            tasks[i].stamp = (tasks[i].stamp & QueuedTask::proxy) | next_stamp();
        }
    }
    void notice_lull() const noexcept { row_->sampler.notice_lull(); }

    void accept() const noexcept {
        if (likely(row_->has_one_writer)) {
            add_exclusively<std::uint64_t>(row_->accepted, count_);
        } else {
            row_->accepted.fetch_add(count_, std::memory_order_release);
        }
    }
    void withdraw() const noexcept { row_->withdrawn.fetch_add(count_, std::memory_order_release); }

private:
    PushCounts* row_ = nullptr;
    std::size_t count_ = 0;
};

class WorkerCounts;

// Hears of the next nested task that a runner starts, and of none that runs inside that.
class TaskListener {
public:
    TaskListener(const TaskListener&) = delete;
    TaskListener& operator=(const TaskListener&) = delete;

    virtual void on_failed() noexcept = 0;

    // The task has been destroyed, and nobody who waits for it knows that yet.
    virtual void on_completed() noexcept = 0;

    const std::uint64_t depth;  // That of the runner, while the task is its innermost.

protected:
    explicit TaskListener(WorkerCounts& counts) noexcept;
    ~TaskListener();

private:
    WorkerCounts& counts_;
    TaskListener* const outer_;
};

// Written by one thread at a time, with plain stores.
class WorkerCounts {
public:
    // For what the running task submits. That task keeps the pool open, so no fence is needed.
    PushGuard enter(std::size_t count) noexcept {
        assert(is_running());
        add_exclusively<std::uint64_t>(pushes_.entered, count);
        return {pushes_, count};
    }

    void start_task() noexcept {
        assert(!is_running());
        add_exclusively<std::uint64_t>(steps_, 1);
    }

    // After the task has been destroyed.
    void complete_task() noexcept {
        assert(is_running());
        add_exclusively<std::uint64_t>(steps_, 1);
    }

    // Tasks that a proxy or a waiter runs may nest. Each is completed before its own waiters hear
    // of that, and is released afterwards, which is when the pool's waiters may.
    void start_nested() noexcept { add_exclusively<std::uint64_t>(nested_started_, 1); }
    void complete_nested() noexcept {
        if (unlikely(listener_)) tell(&TaskListener::on_completed);
        add_exclusively<std::uint64_t>(nested_completed_, 1);
    }
    void release_nested() noexcept { add_exclusively<std::uint64_t>(nested_released_, 1); }

    // The running task's exception has reached the pool.
    void on_failed() noexcept {
        if (listener_) tell(&TaskListener::on_failed);
    }

    bool is_running() const noexcept { return has_plain_task() || is_nested(nested_released_); }

    // How many tasks are on the thread's stack.
    std::uint64_t depth() const noexcept { return started() - released(); }

    void add_wait(const WaitSampler::Sample& sample) noexcept { waits_.add(sample); }

    bool is_guest = false;  // It is set before the counts are added.

private:
    friend class TaskCounts;
    friend class TaskListener;

    using Count = Atomic<std::uint64_t>;

    THREADPOOL_DETAIL_NOINLINE void tell(void (TaskListener::*event)() noexcept) noexcept {
        if (listener_->depth == depth()) (listener_->*event)();
    }

    static std::uint64_t read(const Count& count) noexcept {
        return count.load(std::memory_order_acquire);
    }

    bool has_plain_task() const noexcept { return read(steps_) % 2 != 0; }
    bool is_nested(const Count& ended) const noexcept {
        const std::uint64_t before = read(ended);
        return read(nested_started_) != before;
    }
    std::uint64_t started() const noexcept {
        return (read(steps_) + 1) / 2 + read(nested_started_);
    }
    std::uint64_t completed() const noexcept { return read(steps_) / 2 + read(nested_completed_); }
    std::uint64_t released() const noexcept { return read(steps_) / 2 + read(nested_released_); }
    std::uint64_t threads_running() const noexcept {
        return has_plain_task() || is_nested(nested_completed_) ? 1 : 0;
    }
    std::uint64_t workers_running() const noexcept { return is_guest ? 0 : threads_running(); }

    const WorkerCounts* next_ = nullptr;
    TaskListener* listener_ = nullptr;
    Count steps_{0};  // Two for each task of the RunQueue: its start and its completion.
    Count nested_started_{0};
    Count nested_completed_{0};
    Count nested_released_{0};
    OwnPushCounts pushes_;
    WaitHistogram waits_;
};

inline TaskListener::TaskListener(WorkerCounts& counts) noexcept
    : depth(counts.depth() + 1), counts_(counts), outer_(std::exchange(counts.listener_, this)) {}

inline TaskListener::~TaskListener() {
    counts_.listener_ = outer_;
}

class TaskCounts {
public:
    // `tickets` is only ever changed by sequentially consistent read-modify-writes.
    explicit TaskCounts(const Atomic<std::uint64_t>& tickets) : tickets_(tickets) {}

    PushGuard enter(std::size_t count) noexcept {
        PushCounts& row = rows_.local();
        row.entered.fetch_add(count, std::memory_order_seq_cst);
        return {row, count};
    }

    // For one task, with no locked instruction. The entry holds only once the caller has drawn a
    // ticket. The guard is empty if this thread has no row of its own.
    PushGuard enter_before_ticket() noexcept {
        PushCounts* const row = own_rows_.local();
        if (!row) return {};
        add_exclusively<std::uint64_t>(row->entered, 1);
        return {*row, 1};
    }

    // One caller at a time. `counts` must last as long as this does.
    void add_worker(WorkerCounts& counts) noexcept {
        counts.next_ = workers_.load(std::memory_order_relaxed);
        workers_.store(&counts, std::memory_order_release);
    }

    // A dropped task is discarded before its destructor runs, and destroyed after.
    void add_discarded() noexcept { discarded_.fetch_add(1, std::memory_order_release); }
    void add_destroyed(std::size_t count) noexcept {
        destroyed_.fetch_add(count, std::memory_order_release);
    }

    // None of the rest takes a lock.

    // Tasks that are being submitted, queued, running or being dropped.
    std::size_t outstanding() const noexcept {
        return entered_beyond(sum_workers(&WorkerCounts::released) +
                              destroyed_.load(std::memory_order_acquire));
    }

    bool is_quiescent() const noexcept { return outstanding() == 0; }

    // At least the tasks that have been accepted, and have neither started nor been discarded.
    std::size_t not_started() const noexcept { return entered_beyond(started() + discarded()); }

    std::uint64_t started() const noexcept { return sum_workers(&WorkerCounts::started); }
    std::uint64_t accepted() const noexcept { return total(&PushCounts::accepted); }
    std::uint64_t discarded() const noexcept { return discarded_.load(std::memory_order_acquire); }

    bool has_push_guards() const noexcept { return entered_beyond(accepted()) != 0; }

    // Threads that are inside a task, and the workers among them.
    std::size_t running() const noexcept {
        return static_cast<std::size_t>(sum_workers(&WorkerCounts::threads_running));
    }
    std::uint64_t busy_workers() const noexcept {
        return sum_workers(&WorkerCounts::workers_running);
    }

    // A task can run before its submitter has counted it as accepted, hence the max().
    void read(Stats& stats) const noexcept {
        stats.completed = sum_workers(&WorkerCounts::completed);
        stats.discarded = discarded();
        stats.submitted = std::max(started() + stats.discarded, accepted());
        for (const WorkerCounts* worker = first_worker(); worker; worker = worker->next_) {
            worker->waits_.add_to(stats.queue_wait);
        }
    }

private:
    const WorkerCounts* first_worker() const noexcept {
        return workers_.load(std::memory_order_acquire);
    }

    template <typename Count>
    std::uint64_t sum_workers(Count count) const noexcept {
        std::uint64_t sum = 0;
        for (const WorkerCounts* worker = first_worker(); worker; worker = worker->next_) {
            sum += std::invoke(count, *worker);
        }
        return sum;
    }

    std::uint64_t total(Atomic<std::uint64_t> PushCounts::*count) const noexcept {
        const auto read = [count](const PushCounts& row) {
            return (row.*count).load(std::memory_order_seq_cst);
        };
        return rows_.sum(read) + own_rows_.sum(read) +
               sum_workers([&read](const WorkerCounts& worker) { return read(worker.pushes_); });
    }

    std::size_t entered_beyond(std::uint64_t done) const noexcept {
        done += total(&PushCounts::withdrawn);
        static_cast<void>(tickets_.load(std::memory_order_seq_cst));
        const std::uint64_t entered = total(&PushCounts::entered);
        assert(entered >= done);
        return static_cast<std::size_t>(entered - done);
    }

    const Atomic<std::uint64_t>& tickets_;
    PerCpu<PushCounts> rows_;
    Atomic<const WorkerCounts*> workers_{nullptr};
    ThreadRows<OwnPushCounts> own_rows_;
    Atomic<std::uint64_t> discarded_{0};
    Atomic<std::uint64_t> destroyed_{0};
    [[maybe_unused]] Padding after_destroyed_{};
};

}  // namespace threadpool::detail
