// A TaskGroup's tasks, shared with the tickets that stand for them in the pool.
//
// The tasks stay here, where wait() can reach them. A ticket is not tied to one task: it takes the
// oldest. So one comparison says it all. With more tickets out than tasks pending, wait() or
// cancel() got there first, and the next ticket is void. With fewer, the pool's queue was full, and
// a ticket's worker goes on to the tasks that have none.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <utility>

#include "../../detail/group_handle.hh"
#include "../../detail/intrusive_list.hh"
#include "../sync/event_count.hh"
#include "../sync/first_error.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

class GroupState {
public:
    // True if the task is now pending, and the caller owes the pool a ticket.
    bool add(std::unique_ptr<GroupTask> task) noexcept {
        {
            const Lock lock(mutex_);
            if (cancelled()) return false;
            pending_.push(*task.release());
            ++tickets_;
        }
        changed_.notify();
        return true;
    }

    // True if a pending task had no ticket, and the caller now owes the pool one.
    bool issue_missing_ticket() noexcept {
        const Lock lock(mutex_);
        if (tickets_ >= pending_.size()) return false;
        ++tickets_;
        return true;
    }

    // Every ticket ends in one of these three.

    void ticket_ran() {
        const Lock lock(mutex_);
        --tickets_;
        while (tickets_ < pending_.size()) run_oldest();
    }

    void ticket_found_no_room() noexcept {
        const Lock lock(mutex_);
        --tickets_;
    }

    void ticket_dropped() noexcept {
        const Lock lock(mutex_);
        if (--tickets_ < pending_.size()) fail(nullptr);
    }

    // For a pool that will start no more tasks.
    void fail_pending() noexcept {
        const Lock lock(mutex_);
        if (!pending_.empty()) fail(nullptr);
    }

    void cancel() noexcept {
        const Lock lock(mutex_);
        cancel_locked();
    }

    bool cancelled() const noexcept { return cancelled_.load(std::memory_order_acquire); }

    // Sleeps until a task is pending or all are done. Runs one if it can; false once all are done.
    template <typename Stopped>
    bool help(Stopped pool_has_stopped) {
        changed_.wait_until(no_deadline, [this] {
            const Lock lock(mutex_);
            return !pending_.empty() || !others_busy();
        });
        if (pool_has_stopped()) fail_pending();
        const Lock lock(mutex_);
        if (pending_.empty()) return others_busy();
        run_oldest();
        return true;
    }

    // Until nothing is pending, and no other thread is running or destroying a task.
    bool await(Deadline deadline) noexcept {
        return changed_.wait_until(deadline, [this] {
            const Lock lock(mutex_);
            return pending_.empty() && !others_busy();
        });
    }

    bool inside_own_task() noexcept {
        const Lock lock(mutex_);
        return busy_here() != 0;
    }

    // Makes the group usable again.
    void reset_and_rethrow() {
        cancelled_.store(false, std::memory_order_relaxed);
        failure_.rethrow();
    }

private:
    struct ThreadTag {};

    // Releases the lock for user code, and keeps waiters waiting meanwhile.
    class Busy : public ListLinks<Busy> {
    public:
        explicit Busy(GroupState& group) noexcept THREADPOOL_UNCHECKED : group_(group) {
            group_.busy_.push(*this);
            group_.mutex_.unlock();
        }
        Busy(const Busy&) = delete;
        Busy& operator=(const Busy&) = delete;
        ~Busy() THREADPOOL_UNCHECKED {
            group_.mutex_.lock();
            group_.busy_.remove(*this);
            if (group_.pending_.empty()) group_.changed_.notify();
        }

        bool here() const noexcept { return thread_ == &per_thread<ThreadTag>(); }

    private:
        GroupState& group_;
        const ThreadTag* thread_ = &per_thread<ThreadTag>();
    };

    std::size_t busy_here() const noexcept THREADPOOL_REQUIRES(mutex_) {
        std::size_t count = 0;
        for (const Busy* busy = busy_.oldest(); busy; busy = busy->newer) {
            if (busy->here()) ++count;
        }
        return count;
    }

    bool others_busy() const noexcept THREADPOOL_REQUIRES(mutex_) {
        return busy_.size() != busy_here();
    }

    void run_oldest() THREADPOOL_REQUIRES(mutex_) {
        GroupTask* const oldest = pending_.pop_oldest();
        const Busy busy(*this);
        run(std::unique_ptr<GroupTask>(oldest));
    }

    void run(const std::unique_ptr<GroupTask>& task) {
        try {
            task->run();
        } catch (...) {
            const std::exception_ptr error = std::current_exception();
            const Lock lock(mutex_);
            fail(error);
            if (!error) throw;  // See caught_exception().
        }
    }

    void fail(const std::exception_ptr& error) noexcept THREADPOOL_REQUIRES(mutex_) {
        failure_.record(error);
        cancel_locked();
    }

    void cancel_locked() noexcept THREADPOOL_REQUIRES(mutex_) {
        cancelled_.store(true, std::memory_order_release);
        IntrusiveList<GroupTask> dropped = std::exchange(pending_, {});
        const Busy busy(*this);
        while (const std::unique_ptr<GroupTask> task{dropped.pop_oldest()}) {
        }
    }

    Mutex mutex_;
    IntrusiveList<GroupTask> pending_ THREADPOOL_GUARDED_BY(mutex_);
    IntrusiveList<Busy> busy_ THREADPOOL_GUARDED_BY(mutex_);
    std::size_t tickets_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    Atomic<bool> cancelled_{false};
    FirstError failure_;
    EventCount changed_;
};

// Runs one of the group's tasks, or tells the group that it never will.
class GroupTicket {
public:
    explicit GroupTicket(std::shared_ptr<GroupState> group) noexcept : group_(std::move(group)) {}
    GroupTicket(GroupTicket&&) noexcept = default;
    GroupTicket& operator=(GroupTicket&&) = delete;
    ~GroupTicket() {
        if (group_) group_->ticket_dropped();
    }

    void operator()() { std::exchange(group_, nullptr)->ticket_ran(); }
    void found_no_room() noexcept { std::exchange(group_, nullptr)->ticket_found_no_room(); }

private:
    std::shared_ptr<GroupState> group_;
};

}  // namespace threadpool::detail
