// Where a worker's thread comes from, and how it leaves: it is the pool's own, or it is lent.

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/scope_exit.hh"
#include "worker.hh"

namespace threadpool::detail {

class OwnThread final : public os::ThreadBody {
public:
    OwnThread(std::shared_ptr<Scheduler> scheduler, WorkerSlot& slot) noexcept
        : worker_(std::move(scheduler), slot), pool_(worker_.pool()) {}

    void run() override {
        UnwindGuard if_unwound([this] { replace_self(); });
        worker_.enter();
        do {
            if (!worker_.work()) return;
        } while (!pool_.workers_.release_slot(worker_.slot(), pool_.counters_));
        if_unwound.cancel();
        depart();
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (pool_.is_forked_child()) return;
        pool_.workers_.on_thread_exit(self);
        pool_.thread_changes_.notify();
    }

private:
    void depart() noexcept {
        ThreadContext::current().slot = nullptr;
        pool_.notify_if_work_pending();
        worker_.leave();
    }

    // A task called pthread_exit or was cancelled. A new thread takes over the slot.
    void replace_self() noexcept {
        if (pool_.is_forked_child()) return;
        ThreadContext::current().slot = nullptr;
        if (pool_.workers_.respawn(worker_.slot())) {
            pool_.counters_.add(Event::threads_retired, 1);
            pool_.try_start_thread(worker_.slot());
        } else {
            pool_.workers_.release_slot(worker_.slot(), pool_.counters_);
        }
        depart();
    }

    Worker worker_;
    Scheduler& pool_;
};

std::error_code Scheduler::start_thread(WorkerSlot& slot) {
    const auto start = Clock::now();
    ScopeExit if_failed([this, &slot] {
        workers_.cancel_spawn(slot);
        thread_changes_.notify();
    });
    const std::error_code error = detail::start_worker_thread(
        std::make_unique<OwnThread>(shared_from_this(), slot), options_.stack_size);
    if (error) return error;
    if_failed.cancel();
    count(Event::thread_creation, as_amount(Clock::now() - start));
    count(Event::threads_started);
    workers_.confirm_spawn();
    thread_changes_.notify();
    return {};
}

bool Scheduler::try_start_thread(WorkerSlot& slot) noexcept {
    THREADPOOL_DETAIL_TRY {
        return borrower_ ? request_thread(slot) : !start_thread(slot);
    }
    THREADPOOL_DETAIL_CATCH(const std::exception&) {
        return false;
    }
}

// To the pool, a request that waits at the budget is a thread that is slow to start.
bool Scheduler::request_thread(WorkerSlot& slot) noexcept {
    const bool granted = borrower_->lender->request(*borrower_, slot);
    granted ? workers_.confirm_spawn() : workers_.cancel_spawn(slot);
    thread_changes_.notify();
    return granted;
}

// The thread is given back before the pool hears that it has left. So the pool's next request, or
// that of a pool which is made after this one's end, needs no other thread.
void Scheduler::serve_loan(WorkerSlot& slot) {
    const auto share = shared_from_this();
    const DestroyOnExit share_on_exit(share);
    const bool is_needed = runnable() != 0 || has_tasks_to_drop();  // Others may have been first.
    const UnwindGuard give_back([&] {
        if (is_forked_child()) return;
        ThreadContext::current().owner = nullptr;
        ThreadContext::current().borrower = nullptr;
        borrower_->lender->give_back(*borrower_);
        if (is_needed) counters_.add(Event::threads_retired, 1);
        workers_.end_request(slot);
        notify_if_work_pending();
        request_thread_to_drop();
        thread_changes_.notify();
    });
    if (!is_needed) return;
    Worker worker(share, slot);
    const DestroyOnExit worker_on_exit(worker);
    const UnwindGuard leave([this, &worker] {
        if (!is_forked_child()) worker.leave();
    });
    count(Event::threads_started);
    ThreadContext::current().borrower = &*borrower_;
    worker.enter();
    worker.work();
}

}  // namespace threadpool::detail

std::optional<std::size_t> threadpool::worker_index() noexcept {
    const detail::WorkerSlot* slot = detail::ThreadContext::current().slot;
    return slot ? std::optional(slot->index) : std::nullopt;
}
