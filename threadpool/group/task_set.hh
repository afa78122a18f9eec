// Forks that are waited for together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>

#include "../base/compiler.hh"
#include "../waiting/awaited.hh"
#include "../waiting/precedence_heap.hh"

namespace threadpool::detail {

class Limiter;
class Scheduler;
class TaskSet;
class WorkDeque;

// A task that belongs to a set. Like an ErasedTask, it does not clean up.
struct Fork {
    TaskSet* set = nullptr;
    ErasedTask task;
};

// Tasks that are joined together: a group's, or the helpers of a loop. It lives for as long as any
// is pending, so whoever has one of its forks may use it.
class TaskSet : public Awaited, public PrecedenceHeap::Node {
public:
    // Bounds on where the set's forks are in its home deque. Only that deque's owner writes them.
    struct Span {
        Relaxed<std::uint64_t> first{UINT64_MAX};
        Relaxed<std::uint64_t> last;
    };

    // The frame has the set on its stack. It and any of the others may be null.
    TaskSet(Scheduler* owner, std::int64_t rank, Limiter* limit, const Frame* frame,
            const WorkDeque* home) noexcept
        : pool(owner), priority(rank), limiter(limit), scope_(frame), home_(home) {}
    TaskSet(const TaskSet&) = delete;
    TaskSet& operator=(const TaskSet&) = delete;

    void run(Runner& runner, ErasedTask& task) final;
    void drop(ErasedTask& task) noexcept final;
    const Frame* scope() const noexcept final { return scope_; }

    // Whether its tasks are to be dropped.
    virtual bool cancelled() const noexcept { return false; }

    virtual bool follows_token() const noexcept { return false; }

    // A task has thrown. Returns false if that is no failure, since the task has only obeyed a
    // cancel.
    virtual bool on_thrown(const std::exception_ptr& /*error*/) noexcept { return true; }

    // A task was dropped, or unwound by pthread_exit.
    virtual void on_dropped() noexcept {}

    bool is_done() const noexcept { return pending_.load(std::memory_order_seq_cst) == 0; }

    // Returns true for the first.
    bool count_up() noexcept { return pending_.fetch_add(1, std::memory_order_relaxed) == 0; }

    // Returns true for the last. The set may be gone before this returns.
    bool count_down() noexcept { return pending_.fetch_sub(1, std::memory_order_seq_cst) == 1; }

    // The bits of the deques whose owners have spawned or run its tasks. A waiter looks only there.
    std::uint64_t deques() const noexcept { return deques_.load(std::memory_order_seq_cst); }
    void add_deque(std::uint64_t bit) noexcept {
        if ((deques() & bit) == 0) deques_.fetch_or(bit, std::memory_order_seq_cst);
    }

    // Most sets fork on one deque, their *home*, where the span spares a waiter a search through
    // other sets' forks. Call this before a push. Returns true if `deque` is the home.
    bool claim_home(const WorkDeque& deque) noexcept {
        const WorkDeque* found = home();
        if (found == &deque ||
            (!found && home_.compare_exchange_strong(found, &deque, std::memory_order_seq_cst,
                                                     std::memory_order_relaxed))) {
            return true;
        }
        store_if_changed(has_left_home_, true);
        return false;
    }
    const WorkDeque* home() const noexcept { return home_.load(std::memory_order_seq_cst); }
    bool has_left_home() const noexcept { return has_left_home_.load(std::memory_order_seq_cst); }

    Scheduler* const pool;
    const std::int64_t priority;
    Limiter* const limiter;    // If it is not null, all the set's tasks wait there.
    bool keeps_alive = false;  // As its Executor does. It is set before the first task.
    Span span;
    Atomic<bool> has_injected{false};  // The InjectionQueue writes it, under its lock.

protected:
    ~TaskSet() = default;

    // These are for a set that no other thread has seen.
    void forget_pending() noexcept { pending_.store(0, std::memory_order_relaxed); }
    void start_with_deque(std::uint64_t bit) noexcept {
        deques_.store(bit, std::memory_order_relaxed);
    }

private:
    Atomic<bool> has_left_home_{false};
    const Frame* const scope_;
    Atomic<const WorkDeque*> home_;
    Atomic<std::size_t> pending_{0};
    Atomic<std::uint64_t> deques_{0};
};

}  // namespace threadpool::detail
