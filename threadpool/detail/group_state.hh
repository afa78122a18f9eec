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
#include <mutex>
#include <utility>

#include "first_failure.hh"
#include "intrusive_list.hh"
#include "primitives.hh"
#include "task_context.hh"
#include "watch.hh"

namespace threadpool::detail {

struct GroupTask : ListLinks<GroupTask> {
    GroupTask() = default;
    GroupTask(const GroupTask&) = delete;
    GroupTask& operator=(const GroupTask&) = delete;
    virtual ~GroupTask() = default;
    virtual void run() = 0;
};

template <typename Function>
struct GroupTaskOf final : GroupTask {
    template <typename Source>
    GroupTaskOf(std::in_place_t /*tag*/, Source&& source)
        : function(std::forward<Source>(source)) {}
    void run() override { static_cast<void>(function()); }

    WithContext<Function> function;
};

class GroupState {
public:
    // True if the task is now pending, and the caller owes the pool a ticket.
    bool add(std::unique_ptr<GroupTask> task) noexcept {
        {
            const std::lock_guard lock(mutex_);
            if (cancelled()) return false;
            pending_.push(*task.release());
            ++tickets_;
        }
        changed_.notify();
        return true;
    }

    // True if a pending task had no ticket, and the caller now owes the pool one.
    bool issue_missing_ticket() noexcept {
        const std::lock_guard lock(mutex_);
        if (tickets_ >= pending_.size()) return false;
        ++tickets_;
        return true;
    }

    // Every ticket ends in one of these three.

    void ticket_ran() {
        std::unique_lock lock(mutex_);
        --tickets_;
        while (tickets_ < pending_.size()) run_oldest(lock);
    }

    void ticket_found_no_room() noexcept {
        const std::lock_guard lock(mutex_);
        --tickets_;
    }

    void ticket_dropped() noexcept {
        std::unique_lock lock(mutex_);
        if (--tickets_ < pending_.size()) fail(lock, nullptr);
    }

    // For a pool that will start no more tasks.
    void fail_pending() noexcept {
        std::unique_lock lock(mutex_);
        if (!pending_.empty()) fail(lock, nullptr);
    }

    void cancel() noexcept {
        std::unique_lock lock(mutex_);
        cancel(lock);
    }

    bool cancelled() const noexcept { return cancelled_.load(std::memory_order_acquire); }

    // Sleeps until a task is pending or all are done. Runs one if it can; false once all are done.
    template <typename Stopped>
    bool help(Stopped pool_has_stopped) {
        changed_.wait_until(no_deadline, [this] {
            const std::lock_guard lock(mutex_);
            return !pending_.empty() || !others_busy();
        });
        if (pool_has_stopped()) fail_pending();
        std::unique_lock lock(mutex_);
        if (pending_.empty()) return others_busy();
        run_oldest(lock);
        return true;
    }

    // Until nothing is pending, and no other thread is running or destroying a task.
    bool await(Deadline deadline) noexcept {
        return changed_.wait_until(deadline, [this] {
            const std::lock_guard lock(mutex_);
            return pending_.empty() && !others_busy();
        });
    }

    bool inside_own_task() noexcept {
        const std::lock_guard lock(mutex_);
        return busy_here() != 0;
    }

    // Makes the group usable again.
    FirstFailure reset() noexcept {
        const std::lock_guard lock(mutex_);
        cancelled_.store(false, std::memory_order_relaxed);
        return std::exchange(failure_, {});
    }

private:
    using Lock = std::unique_lock<Mutex>;

    // Releases the lock for user code, and keeps waiters waiting meanwhile.
    class Busy : public ListLinks<Busy> {
    public:
        Busy(GroupState& group, Lock& lock) noexcept : group_(group), lock_(lock) {
            group_.busy_.push(*this);
            lock_.unlock();
        }
        Busy(const Busy&) = delete;
        Busy& operator=(const Busy&) = delete;
        ~Busy() {
            lock_.lock();
            group_.busy_.remove(*this);
            if (group_.pending_.empty()) group_.changed_.notify();
        }

        bool here() const noexcept { return thread_ == &thread_role(); }

    private:
        GroupState& group_;
        Lock& lock_;
        const os::ThreadRole* thread_ = &thread_role();
    };

    std::size_t busy_here() const noexcept {
        std::size_t count = 0;
        for (const Busy* busy = busy_.oldest(); busy; busy = busy->newer) {
            if (busy->here()) ++count;
        }
        return count;
    }

    bool others_busy() const noexcept { return busy_.size() != busy_here(); }

    void run_oldest(Lock& lock) {
        GroupTask* const oldest = pending_.pop_oldest();
        const Busy busy(*this, lock);
        const std::unique_ptr<GroupTask> task(oldest);
        try {
            task->run();
        } catch (...) {
            const std::exception_ptr error = std::current_exception();
            Lock again(mutex_);
            fail(again, error);
            if (!error) throw;  // See caught_exception().
        }
    }

    void fail(Lock& lock, const std::exception_ptr& error) noexcept {
        failure_.record(error);
        cancel(lock);
    }

    void cancel(Lock& lock) noexcept {
        cancelled_.store(true, std::memory_order_release);
        IntrusiveList<GroupTask> dropped = std::exchange(pending_, {});
        const Busy busy(*this, lock);
        while (const std::unique_ptr<GroupTask> task{dropped.pop_oldest()}) {
        }
    }

    Mutex mutex_;  // Guards the rest.
    IntrusiveList<GroupTask> pending_;
    IntrusiveList<Busy> busy_;
    std::size_t tickets_ = 0;
    Atomic<bool> cancelled_{false};
    FirstFailure failure_;
    Watch changed_;
};

// Runs one of the group's tasks, or tells the group that it never will.
class GroupTicket : public NeedsNoContext {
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
