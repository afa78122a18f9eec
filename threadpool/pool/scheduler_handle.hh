// All that the public headers know of a pool's compiled code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../base/deadline.hh"
#include "../base/hooks.hh"
#include "../base/utility.hh"
#include "../options.hh"
#include "../queue/erased_task.hh"
#include "../stats.hh"

namespace threadpool::detail {

struct Origin;
class Scheduler;
class Limiter;
class Conditions;

// It has no values, so only empty braces make a list of these.
enum class Nothing : std::uint8_t {};

// What came of constructing a task in an ErasedTask.
enum class Packed : std::uint8_t { task, null, out_of_memory };

// What a submission does when a bounded queue is full. Work that was let in earlier, such as a
// timer or a continuation, goes over the bound.
enum class IfFull : std::uint8_t { wait, overfill };

// Allocates cells for a caller that keeps `pool` alive. That may be null.
struct Cells {
    // Returns null if out of memory.
    void* allocate(std::size_t size, std::size_t alignment) const noexcept;

    Scheduler* pool;
};

// A reference to a pool's scheduler, and perhaps to a limiter and to Conditions. Those are compiled
// once, in thread.cc, and this is all that the headers know of them. The methods behave as
// ThreadPool's do, and any of them may lead to the handle's own destruction before it returns.
class SchedulerHandle {
public:
    SchedulerHandle() noexcept = default;  // Of no pool. It acts as a finished one.
    SchedulerHandle(const char* format, std::size_t threads, PoolHooks hooks);
    SchedulerHandle(const char* format, Options&& options, PoolHooks hooks);
    explicit SchedulerHandle(std::shared_ptr<Scheduler> pool) noexcept
        : scheduler_(std::move(pool)) {}
    SchedulerHandle(const SchedulerHandle& other) noexcept;

    // These are as `other` but for one part, to which they take over a reference.
    SchedulerHandle(const SchedulerHandle& other, Limiter& limiter) noexcept;
    SchedulerHandle(const SchedulerHandle& other, Conditions& conditions) noexcept;

    SchedulerHandle& operator=(const SchedulerHandle& other) noexcept;
    ~SchedulerHandle();

    void swap(SchedulerHandle& other) noexcept;

    bool operator==(const SchedulerHandle& other) const noexcept {
        return scheduler_ == other.scheduler_ && limiter_ == other.limiter_ &&
               conditions_ == other.conditions_;
    }

    // Returns null if there is no pool, and in a forked child.
    Scheduler* live() const noexcept;

    // Returns null if tasks go straight to the pool.
    Limiter* limiter() const noexcept { return limiter_; }

    // Null for most handles.
    Conditions* conditions() const noexcept { return conditions_; }

    // Whether its tasks are discarded, since its token has stopped.
    bool is_stopped() const noexcept;

    // Whether the pool accepts its tasks while it is ending.
    bool keeps_alive() const noexcept;

    // A cell, or null if out of memory.
    void* allocate(std::size_t size, std::size_t alignment) const noexcept;

    // These take the tasks, and destroy them if they are refused. Only a pool's own handle takes a
    // block.
    bool submit(Priority priority, QueuedTask& task) const noexcept;
    bool submit(Priority priority, TaskBlock* tasks) const noexcept;

    // If it is refused, the task is still the caller's. An observer takes `origin`, if there is
    // one, in place of the calling thread's. Neither it nor the Conditions' token sees a proxy.
    bool offer(Priority priority, QueuedTask& task, IfFull if_full,
               const Origin* origin = nullptr) const noexcept;

    // Calls `pack` only once there is a place for the task, and passes it a handle that is alive.
    using Pack = FunctionRef<Packed(const SchedulerHandle&, ErasedTask&)>;
    bool try_submit(Deadline deadline, Priority priority, Pack pack) const;

    // Counts tasks that there was no memory for. Returns false.
    bool reject(std::size_t count) const noexcept;

    bool wait(Deadline deadline) const;
    bool join(Deadline deadline) const noexcept;
    std::size_t drain(Deadline deadline) const;
    void end() const noexcept;
    void finish() const noexcept;
    void clear() const noexcept;
    void shut_down() const noexcept;

    void set_paused(bool paused) const noexcept;
    SchedulerHandle without_conditions() const noexcept;
    TimeBase time_base() const noexcept;
    void set_max_threads(std::size_t count) const;
    void set_max_free_threads(std::size_t count) const noexcept;
    void set_max_queued(std::size_t count) const noexcept;

    std::size_t queued() const noexcept;
    std::size_t running() const noexcept;
    std::size_t workers() const noexcept;
    std::size_t max_threads() const noexcept;
    std::size_t max_free_threads() const noexcept;
    std::size_t max_queued() const noexcept;
    bool paused() const noexcept;
    bool finished() const noexcept;
    bool accepting() const noexcept;
    Stats stats() const noexcept;
    std::optional<std::size_t> worker_index() const noexcept;

private:
    std::shared_ptr<Scheduler> lock() const noexcept;
    bool try_fast_case(Priority priority, QueuedTask& task) const noexcept;
    bool offer_in_full(Priority priority, QueuedTask& task, IfFull if_full,
                       const Origin* origin) const noexcept;

    std::shared_ptr<Scheduler> scheduler_;

    // The handle has a reference to each of these.
    Limiter* limiter_ = nullptr;
    Conditions* conditions_ = nullptr;
};

}  // namespace threadpool::detail
