#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>

#include "../../detail/compiler.hh"
#include "../../detail/erased_task.hh"
#include "../../detail/intrusive_list.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

class Frame;
class Limit;
class TaskSet;

// A task that belongs to a set. Like an ErasedTask, it does not clean up.
struct Fork {
    TaskSet* set = nullptr;
    ErasedTask task;
};

// A fork in the InjectionQueue, or in a Limit.
struct Injected : ListLinks<Injected> {
    Fork fork;
    std::uint64_t stamp = 0;   // See QueuedTask.
    std::int64_t due = 0;      // See ForkScheduler::due_time().
    bool holds_place = false;  // In a bounded queue.
};

// Tasks that are joined together: a group's, or the helpers of a loop. It lives for as long as any
// is pending, so whoever has one of its forks may use it.
class TaskSet : public ListLinks<TaskSet> {
public:
    TaskSet(std::int64_t rank, Limit* gate, const Frame* frame, std::uint64_t first_deque) noexcept
        : priority(rank), limit(gate), scope(frame), deques_(first_deque) {}
    TaskSet(const TaskSet&) = delete;
    TaskSet& operator=(const TaskSet&) = delete;

    // True if its tasks are to be dropped.
    virtual bool cancelled() const noexcept { return false; }

    // A task threw `error`. Null stands for one that was dropped, or unwound by pthread_exit.
    virtual void fail(const std::exception_ptr& /*error*/) noexcept {}

    bool is_done() const noexcept { return pending_.load(std::memory_order_seq_cst) == 0; }
    void count_up() noexcept { pending_.fetch_add(1, std::memory_order_relaxed); }

    // True for the last. The set may be gone before this returns.
    bool count_down() noexcept { return pending_.fetch_sub(1, std::memory_order_seq_cst) == 1; }

    // The bits of the deques whose owners have spawned or run its tasks. A waiter looks only there.
    std::uint64_t deques() const noexcept { return deques_.load(std::memory_order_seq_cst); }
    THREADPOOL_DETAIL_ALWAYS_INLINE void add_deque(std::uint64_t bit) noexcept {
        if ((deques() & bit) == 0) deques_.fetch_or(bit, std::memory_order_seq_cst);
    }

    const std::int64_t priority;
    Limit* const limit;  // If it is not null, all the set's tasks wait there.

    // The frame whose task has the set on its stack, and so cannot return before it. May be null.
    const Frame* const scope;

    // The InjectionQueue's or the limit's, and written under its lock.
    Atomic<bool> has_injected{false};
    IntrusiveList<Injected> injected;

protected:
    ~TaskSet() = default;

    // For a set that no other thread has seen.
    void forget_pending() noexcept { pending_.store(0, std::memory_order_relaxed); }

private:
    Atomic<std::size_t> pending_{0};
    Atomic<std::uint64_t> deques_;
};

}  // namespace threadpool::detail
