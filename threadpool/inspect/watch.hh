// Watches a pool's tasks, and the threads that sleep.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

#include "../base/intrusive_list.hh"
#include "../os/os.hh"
#include "../pool/watch_point.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "../sync/pool_clock.hh"
#include "../sync/sleep.hh"
#include "history.hh"
#include "live_tasks.hh"
#include "origin.hh"

namespace threadpool::detail {

class Frame;
struct TaskRecord;
class Permits;

// A thread that sleeps in the library, inside some task. Each pointer may be null.
struct Sleeper : ListLinks<Sleeper> {
    WaitReason reason;
    bool is_timed;
    const TaskRecord* task;  // It is the innermost that is watched.
    const Scheduler* worker_of;
    const Frame* frame;
    const Permits* permits;
};

// The process's sleepers, while it has an inspector. None can leave its wait while the lock is
// held, so all that it points to stays. The lock is taken before any other.
struct Sleepers {
    static Sleepers& instance() noexcept { return per_process<Sleepers>(); }

    // Each inspector calls these once.
    static void add_user() noexcept;
    static void remove_user() noexcept;

    Mutex mutex;
    IntrusiveList<Sleeper> all THREADPOOL_GUARDED_BY(mutex);
};

class Scheduler;

// What a pool's inspectors share. It is made for the first, and lasts as long as the pool and its
// watched tasks do.
//
// A watched task is wrapped, and has a record among the LiveTasks. When it ends, it leaves an event
// in a buffer for its CPU. A full buffer goes to each inspector's History. So the one lock that all
// threads share is taken once for a batch, and not for each task.
//
// Locks are taken in this order: attaching_, a CPU's, histories_mutex_.
class Watch final : public Observer, public std::enable_shared_from_this<Watch> {
public:
    explicit Watch(const Scheduler& pool);

    // The pool's one Watch, which is made at first use.
    static std::shared_ptr<Watch> of(Scheduler& pool);

    // See WatchPoint::capture_label.
    static std::shared_ptr<const Origin> capture_label() noexcept;

    Unwrapper wrap(Priority priority, ErasedTask& task, const Origin* origin) noexcept override;
    std::shared_ptr<const Origin> capture_origin() noexcept override;
    std::uint64_t id_of(ErasedTask task) const noexcept override;
    std::unique_ptr<Suspension> suspend(FutureState& state, const Origin* origin) noexcept override;

    void attach(History& history) noexcept;
    void detach(History& history) noexcept;

    bool wants_stacks() const noexcept { return with_stacks_.load(std::memory_order_relaxed) != 0; }
    bool wants_cpu_time() const noexcept {
        return with_cpu_time_.load(std::memory_order_relaxed) != 0;
    }
    const PoolClock& clock() const noexcept { return clock_; }
    bool is_forked_child() const noexcept { return process_.is_forked_child(); }
    Track own_track() const noexcept;
    LiveTasks& live() noexcept { return live_; }
    SuspendedTasks& suspended() noexcept { return suspended_; }

    void on_ended(const TaskEvent& event) noexcept;

    // Returns `read()`, called under the histories' lock once they have every event so far.
    template <typename Read>
    auto read_histories(Read read) {
        flush_all();
        const Lock lock(histories_mutex_);
        return read();
    }

private:
    struct Buffer {
        Mutex mutex;
        std::size_t size THREADPOOL_GUARDED_BY(mutex) = 0;
        std::size_t beat THREADPOOL_GUARDED_BY(mutex) = 0;  // It is flushed when this comes round.
        LabelReferences<EventBatch::capacity> labels THREADPOOL_GUARDED_BY(mutex);
        std::array<TaskEvent, EventBatch::capacity> events THREADPOOL_GUARDED_BY(mutex);
    };

    void flush(Buffer& buffer) noexcept THREADPOOL_REQUIRES(buffer.mutex);
    void flush_all() noexcept;

    // Read for every task.
    alignas(false_sharing_range) const Scheduler* const pool_;  // Only compared.
    const os::ProcessStamp process_;
    const PoolClock clock_;
    std::atomic<unsigned> with_stacks_{0};
    std::atomic<unsigned> with_cpu_time_{0};
    LiveTasks live_;
    SuspendedTasks suspended_;
    PerCpu<Buffer> buffers_;

    alignas(false_sharing_range) Mutex attaching_;
    Generation generation_ THREADPOOL_GUARDED_BY(attaching_) = 0;
    Mutex histories_mutex_;
    IntrusiveList<History> histories_ THREADPOOL_GUARDED_BY(histories_mutex_);
};

}  // namespace threadpool::detail
