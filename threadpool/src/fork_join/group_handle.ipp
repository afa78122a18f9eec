// A group's calls: its state, and the tickets that it sends to the pool.

#include <memory>
#include <new>
#include <stdexcept>
#include <utility>

#include "../../detail/group_handle.hh"
#include "group_state.hh"

namespace threadpool::detail {

struct GroupHandle::Shared : GroupState, std::enable_shared_from_this<Shared> {
    Shared(const SchedulerHandle& pool, Priority rank) : scheduler(pool), priority(rank) {}

    bool send_ticket(Deadline deadline) noexcept {
        GroupTicket ticket(shared_from_this());
        const auto pack = [&ticket](const SchedulerHandle& cells, ErasedTask& into) {
            return into.emplace<GroupTicket>(cells, std::move(ticket)) ? Packed::task
                                                                       : Packed::out_of_memory;
        };
        try {
            if (scheduler.try_submit(deadline, priority, pack)) return true;
            if (scheduler.accepting()) ticket.found_no_room();
        } catch (const std::bad_alloc&) {
            // The ticket has been dropped, and wait() will say so.
        }
        return false;
    }

    void refuse_own_task() {
        if (inside_own_task()) {
            throw std::logic_error("threadpool: a group's own task cannot wait for the group");
        }
    }

    const SchedulerHandle scheduler;
    const Priority priority;
};

GroupHandle::GroupHandle(const SchedulerHandle& scheduler, Priority priority)
    : shared_(std::make_shared<Shared>(scheduler, priority)) {}

GroupHandle::~GroupHandle() {
    shared_->cancel();
    shared_->await(no_deadline);
}

void GroupHandle::run(std::unique_ptr<GroupTask> task) noexcept {
    const auto shared = shared_;  // Once added, the task may lead to the group's destruction.
    if (shared->add(std::move(task))) shared->send_ticket(no_waiting);
}

void GroupHandle::wait() {
    shared_->refuse_own_task();
    while (shared_->help([this] { return shared_->scheduler.finished(); })) {
    }
    shared_->reset_and_rethrow();
}

bool GroupHandle::wait_until(Deadline deadline) {
    shared_->refuse_own_task();
    if (shared_->scheduler.finished()) shared_->fail_pending();
    while (shared_->issue_missing_ticket() && shared_->send_ticket(deadline)) {
    }
    if (!shared_->await(deadline)) return false;
    shared_->reset_and_rethrow();
    return true;
}

void GroupHandle::cancel() noexcept {
    std::shared_ptr(shared_)->cancel();
}

bool GroupHandle::cancelled() const noexcept {
    return shared_->cancelled();
}

}  // namespace threadpool::detail
