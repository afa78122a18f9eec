// All that the scheduler knows of inspection. The functions are defined in src/inspect/watch.ipp.
#pragma once

#include <atomic>
#include <memory>

#include "../../detail/erased_task.hh"
#include "../../options.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

struct Origin;
class Scheduler;
class Watch;

class WatchPoint {
public:
    // A hint. It is the whole cost of a submission that nobody watches.
    bool is_watched() const noexcept { return inspectors_.load(std::memory_order_acquire) != 0; }

    // These are for a pool that has been seen to be watched.

    // Replaces `task` with one that records its progress. If `origin` is null, the calling thread
    // is the origin. Out of memory, or if the inspectors have gone, the task stays as it is.
    void wrap(Priority priority, ErasedTask& task, const Origin* origin = nullptr) const noexcept;

    // Undoes that, for a task that was refused. The pool may be gone.
    static void unwrap(ErasedTask& task) noexcept;

    // For a task that will be submitted later, from another thread. Null if out of memory.
    std::shared_ptr<const Origin> capture_origin() const noexcept;

    // The same for a pool that may be watched by then. It is null if there is no label to keep.
    static std::shared_ptr<const Origin> capture_label() noexcept;

    // For inspectors.
    std::shared_ptr<Watch> watch_of(const Scheduler& pool);
    void add_inspector() noexcept { inspectors_.fetch_add(1, std::memory_order_release); }
    void remove_inspector() noexcept { inspectors_.fetch_sub(1, std::memory_order_relaxed); }

private:
    std::atomic<unsigned> inspectors_{0};
    std::shared_ptr<Watch> watch_;  // Set once, under mutex_, before there is an inspector.
    Mutex mutex_;
};

}  // namespace threadpool::detail
