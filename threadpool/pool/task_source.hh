// How features keep tasks outside the RunQueue, and still have the workers run them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../../likely.h"
#include "../queue/erased_task.hh"
#include "../queue/run_queue.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

struct Runner;

// Where a task comes among those that wait. The lower key goes first; see Ageing. Among equal keys,
// the task goes before the RunQueue's once that has had `due` pops, which keeps the place that it
// would have had there.
struct Precedence {
    bool operator<(const Precedence& other) const noexcept {
        return key != other.key ? key < other.key : due < other.due;
    }

    std::int64_t key;
    std::uint64_t due;
};

// Tasks that wait somewhere other than the RunQueue. They are counted as the pool's, and take part
// in the wake protocol of idle_workers.hh: a source makes a task visible to runnable() with a
// sequentially consistent write, and then has the Waker look. No const method takes a lock.
class TaskSource {
public:
    TaskSource() = default;
    TaskSource(const TaskSource&) = delete;
    TaskSource& operator=(const TaskSource&) = delete;
    virtual ~TaskSource() = default;

    // Gives a new runner whatever the source keeps in it. Throws std::bad_alloc.
    virtual void equip(Runner& /*runner*/) {}

    // False only if no task could start. It is cheaper than runnable().
    virtual bool is_active() const noexcept = 0;

    // About how many tasks could start now. It stops counting at `enough`, and is 0 only if none
    // could.
    virtual std::size_t runnable(std::size_t enough) const noexcept = 0;

    // At least as many as are waiting, or SIZE_MAX if the source does not count them.
    virtual std::size_t backlog() const noexcept = 0;

    // Whether a task that could start has a lower key than `key`.
    virtual bool has_task_before(std::int64_t key) const noexcept = 0;

    // The precedence of the task that take() would give. `was_last` says that the runner's last
    // task came from this source.
    virtual std::optional<Precedence> peek(Runner& runner, bool was_last) noexcept = 0;

    // Gives a proxy for that task, and is false if another thread was quicker. A worker that
    // `insists` waits for a lock that is contended.
    virtual bool take(Runner& runner, bool insists, QueuedTask& proxy) noexcept = 0;

    // Discards the tasks that are waiting. It ends even if more keep coming.
    virtual void clear() noexcept = 0;

    // The pool has paused, begun to end, or finished. No lock is held.
    virtual void on_phase_change() noexcept {}

    // The pool's max_queued has changed. No lock is held.
    virtual void on_bound_change() noexcept {}

    // The pool may have more workers awake than before: it has grown, or one has blocked. No lock
    // is held.
    virtual void on_more_workers() noexcept {}

private:
    friend class TaskSources;

    const void* kind_ = nullptr;
    Atomic<TaskSource*> next_{nullptr};
};

// A pool's sources. Until one has had a task, they cost a worker one load.
class TaskSources {
public:
    // `first` is made with the pool, and is the only source that may equip runners. It may be null.
    explicit TaskSources(std::unique_ptr<TaskSource> first) noexcept
        : first_(first.release()), list_(first_) {}
    TaskSources(const TaskSources&) = delete;
    TaskSources& operator=(const TaskSources&) = delete;
    ~TaskSources() {
        for (const TaskSource* source = newest(); source;) {
            delete std::exchange(source, next(*source));
        }
    }

    TaskSource* first() const noexcept { return first_; }

    // The pool's one `Source`, or null.
    template <typename Source>
    Source* find_as() const noexcept {
        for (TaskSource& source : *this) {
            if (source.kind_ == &kind_of<Source>) return static_cast<Source*>(&source);
        }
        return nullptr;
    }

    // The same, but it is made from `pool` at first use. Throws std::bad_alloc.
    template <typename Source, typename Pool>
    Source& find_or_add(Pool& pool) {
        if (Source* const found = find_as<Source>()) return *found;
        const Lock lock(mutex_);
        if (Source* const found = find_as<Source>()) return *found;
        auto* const added = new Source(pool);
        added->kind_ = &kind_of<Source>;
        added->next_.store(newest(), std::memory_order_relaxed);
        list_.store(added, std::memory_order_seq_cst);
        return *added;
    }

    // A source calls this before it shows a task with that key.
    void expect(std::int64_t key) noexcept {
        store_if_changed(has_had_task_, true);
        if (unlikely(key < lowest_key_.get())) lowest_key_.set(key);
    }

    // It goes from the newest source to the oldest.
    class Iterator {
    public:
        explicit Iterator(TaskSource* source) noexcept : source_(source) {}

        TaskSource& operator*() const noexcept { return *source_; }
        void operator++() noexcept { source_ = next(*source_); }
        bool operator!=(Iterator other) const noexcept { return source_ != other.source_; }

    private:
        TaskSource* source_;
    };
    Iterator begin() const noexcept { return Iterator(newest()); }
    static Iterator end() noexcept { return Iterator(nullptr); }

    // These sum up the methods of the same names.

    bool is_active() const noexcept {
        if (likely(!has_had_task())) return false;
        for (const TaskSource& source : *this) {
            if (source.is_active()) return true;
        }
        return false;
    }

    std::size_t runnable(std::size_t enough) const noexcept {
        if (!has_had_task()) return 0;
        std::size_t count = 0;
        for (const TaskSource& source : *this) {
            count += source.runnable(enough - count);
            if (count >= enough) break;
        }
        return count;
    }

    std::size_t backlog() const noexcept {
        std::size_t count = 0;
        for (const TaskSource& source : *this) {
            count += std::min(source.backlog(), SIZE_MAX - count);
        }
        return count;
    }

    // It leaves `except` out, which may be null.
    bool has_task_before(std::int64_t key, const TaskSource* except = nullptr) const noexcept {
        if (key <= lowest_key_.get()) return false;
        for (const TaskSource& source : *this) {
            if (&source != except && source.has_task_before(key)) return true;
        }
        return false;
    }

    void on_phase_change() const noexcept {
        for (TaskSource& source : *this) source.on_phase_change();
    }

    void on_bound_change() const noexcept {
        for (TaskSource& source : *this) source.on_bound_change();
    }

    void on_more_workers() const noexcept {
        for (TaskSource& source : *this) source.on_more_workers();
    }

private:
    template <typename Source>
    static inline char kind_of;

    bool has_had_task() const noexcept { return has_had_task_.load(std::memory_order_seq_cst); }
    TaskSource* newest() const noexcept { return list_.load(std::memory_order_seq_cst); }
    static TaskSource* next(const TaskSource& source) noexcept {
        return source.next_.load(std::memory_order_relaxed);
    }

    TaskSource* const first_;
    Atomic<TaskSource*> list_;  // It only grows, under the lock.
    Atomic<bool> has_had_task_{false};
    Relaxed<std::int64_t> lowest_key_{INT64_MAX};
    Mutex mutex_;
};

// All of a pool's waiting tasks, in its queue or in any other source. It takes no lock.
class Backlog {
public:
    Backlog(const LifeCycle& life, const RunQueue& queue, const TaskSources& sources) noexcept
        : life_(life), queue_(queue), sources_(sources) {}

    // About how many tasks could start now, if that is below `enough`. It is 0 only if none could.
    std::size_t runnable(std::size_t enough = 1) const noexcept {
        const std::size_t queued = queue_.runnable();
        return queued >= enough ? queued : queued + runnable_in_sources(enough - queued);
    }
    std::size_t runnable_in_sources(std::size_t enough = 1) const noexcept {
        return sources_.is_active() && !life_.is_halted() ? sources_.runnable(enough) : 0;
    }

    // At least as many as are waiting, apart from those that are being handed to a worker.
    std::size_t size() const noexcept {
        const std::size_t queued = queue_.size();
        return queued + std::min(sources_.backlog(), SIZE_MAX - queued);
    }

    // Whether a task with a lower key is waiting.
    bool has_task_before(std::int64_t key) const noexcept {
        return queue_.has_task_before(key, false) || sources_.has_task_before(key);
    }

    // The precedence of a task that joins a source now.
    Precedence precedence_of(std::int64_t key) const noexcept {
        return {key, queue_.end_of_backlog()};
    }

    // Whether the queue has a task that goes before a source's task with that precedence.
    bool queue_goes_before(Precedence precedence) const noexcept {
        return queue_.has_task_before(precedence.key, precedence.due != 0) &&
               (queue_.traffic().pops < precedence.due ||
                queue_.has_task_before(precedence.key, false));
    }

private:
    const LifeCycle& life_;
    const RunQueue& queue_;
    const TaskSources& sources_;
};

}  // namespace threadpool::detail
