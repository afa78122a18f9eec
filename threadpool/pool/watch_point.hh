// How a feature sees each task that is submitted.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "../../likely.h"
#include "../options.hh"
#include "../queue/erased_task.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

// Where a task comes from. Only the observer knows what is in it.
struct Origin;

class FutureState;

// The observer lists a coroutine as suspended for as long as this lasts. The pool must outlast it.
class Suspension {
public:
    virtual ~Suspension() = default;
};

// Undoes Observer::wrap(), for a task that was refused. The pool may be gone by then.
class Unwrapper {
public:
    Unwrapper() = default;
    explicit Unwrapper(void (*unwrap)(ErasedTask& task) noexcept) noexcept : unwrap_(unwrap) {}

    // Returns false if the pool was not watched.
    explicit operator bool() const noexcept { return unwrap_ != nullptr; }

    // It leaves a task that was not wrapped as it is.
    void operator()(ErasedTask& task) const noexcept {
        if (unwrap_) unwrap_(task);
    }

private:
    void (*unwrap_)(ErasedTask& task) noexcept = nullptr;
};

class Observer {
public:
    // Replaces `task` with one that records its progress. If `origin` is null, the calling thread
    // is the origin. Out of memory, or if nobody is looking any more, the task stays as it is.
    virtual Unwrapper wrap(Priority priority, ErasedTask& task, const Origin* origin) noexcept = 0;

    // For a task that will be submitted later, from another thread. It is null if out of memory.
    virtual std::shared_ptr<const Origin> capture_origin() noexcept = 0;

    // It is 0 for a task that has not been wrapped.
    virtual std::uint64_t id_of(ErasedTask task) const noexcept = 0;

    // For a coroutine whose result is `state`, at the end of a wrapped task. It may be null.
    virtual std::unique_ptr<Suspension> suspend(FutureState& state,
                                                const Origin* origin) noexcept = 0;

protected:
    ~Observer() = default;
};

class WatchPoint {
public:
    // Returns the origin of a task for a pool that may be watched by the time it is submitted, or
    // null if there is nothing to keep. The pointer is null until the process makes a Label.
    using CaptureLabel = std::shared_ptr<const Origin> (*)() noexcept;
    static inline Relaxed<CaptureLabel> capture_label;

    // A hint. It is the whole cost of a submission that nobody watches.
    bool is_watched() const noexcept { return watchers_.load(std::memory_order_acquire) != 0; }

    // These are as the Observer's, and do nothing if the pool is not watched.

    Unwrapper wrap(Priority priority, ErasedTask& task,
                   const Origin* origin = nullptr) const noexcept {
        return unlikely(is_watched()) ? observer_->wrap(priority, task, origin) : Unwrapper();
    }

    std::shared_ptr<const Origin> capture_origin() const noexcept {
        return is_watched() ? observer_->capture_origin() : nullptr;
    }

    std::uint64_t id_of(const ErasedTask& task) const noexcept {
        return is_watched() ? observer_->id_of(task) : 0;
    }

    std::unique_ptr<Suspension> suspend(FutureState& state, const Origin* origin) const noexcept {
        return is_watched() ? observer_->suspend(state, origin) : nullptr;
    }

    // The pool's one observer, which `make()` gives at first use.
    template <typename Make>
    std::shared_ptr<Observer> observer(Make make) {
        const Lock lock(mutex_);
        if (!observer_) observer_ = make();
        return observer_;
    }

    void add_watcher() noexcept { watchers_.fetch_add(1, std::memory_order_release); }
    void remove_watcher() noexcept { watchers_.fetch_sub(1, std::memory_order_relaxed); }

private:
    std::atomic<unsigned> watchers_{0};
    std::shared_ptr<Observer> observer_;  // It is set once, before there is a watcher.
    Mutex mutex_;
};

}  // namespace threadpool::detail
