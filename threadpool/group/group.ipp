// Task groups, and the work stealing that loops and graphs use too.
//
// Their tasks are called forks. Those promise no order, and so stay out of the pool's queue.
//
//  - Each runner has a deque (work_deque.hh). A spawn is a push, a wait pops, and an idle worker
//    steals the oldest. Now and then the owner takes its oldest too, or that could starve.
//  - A thread with no runner spawns into the injection queue (fork_queues.hh). That lists forks by
//    group, so that a waiter or cancel() can take its own.
//  - A waiter whose forks were stolen helps the thieves (join.hh). It takes only what they must
//    finish before they can return. Anything else might wait for the waiter.
//  - Forks are counted as other tasks are, and wake workers by the same protocol.

#include <new>

#include "../base/compiler.hh"
#include "group.hh"
#include "group_handle.hh"
#include "join.hh"

#include "fork_scheduler.ipp"

namespace threadpool::detail {

inline Group& GroupHandle::group() const noexcept {
    static_assert(sizeof(Group) <= sizeof(storage_) && alignof(Group) <= alignof(GroupHandle));
    return *std::launder(reinterpret_cast<Group*>(storage_));
}

// Not inlined, so that its own frame is the top of the stack.
THREADPOOL_DETAIL_NOINLINE GroupHandle::GroupHandle(const Executor& where,
                                                    Priority priority) noexcept {
    Scheduler* const pool = scheduler_of(where).live();
    const bool is_scoped = pool && Frame::holds(this, pool);
    ::new (storage_)
        Group(pool, pool ? scheduler_of(where).limiter() : nullptr,
              is_scoped ? &ForkScheduler::deque_of(*runner_for(pool)) : nullptr, priority);
    if (unlikely(scheduler_of(where).conditions()) && pool)
        group().accept(*StopConditions::of(scheduler_of(where)));
}

GroupHandle::~GroupHandle() {
    group().~Group();
}

void GroupHandle::follow(const StopToken& token) noexcept {
    group().follow(token);
}

void* GroupHandle::allocate(std::size_t size, std::size_t alignment) const noexcept {
    return Cells{group().pool}.allocate(size, alignment);
}

void GroupHandle::run(ErasedTask& task) {
    group().submit(task, ForkScheduler::Route::direct);
}

GroupStatus GroupHandle::run_and_wait(ErasedTask& task) {
    group().submit(task, ForkScheduler::Route::for_waiter);
    return wait_status();
}

void GroupHandle::wait() {
    Group::throw_if_cut_short(group().wait());
}

GroupStatus GroupHandle::wait_status() {
    return group().wait() == Outcome::Result::complete ? GroupStatus::complete
                                                       : GroupStatus::cancelled;
}

bool GroupHandle::wait_until(Deadline deadline) {
    return group().wait_until(deadline);
}

void GroupHandle::cancel() noexcept {
    group().cancel();
}

bool GroupHandle::cancelled() const noexcept {
    return group().cancelled();
}

StopToken GroupHandle::stop_token() const {
    return group().stop_token();
}

bool lacks_permit(const Executor& where) noexcept {
    const SchedulerHandle& handle = scheduler_of(where);
    return handle.limiter() && handle.live() && !Permits::covers(*handle.limiter());
}

void Helpers::insist(ErasedTask& task, const Origin* origin) noexcept {
    const Unwrapper unwrap = pool->watch_point().wrap({priority}, task, origin);
    if (forks().spawn(*this, task, Route::direct) == ForkScheduler::Spawned::yes) return;
    unwrap(task);
    task.destroy();
}

THREADPOOL_DETAIL_NOINLINE void Helpers::join() {
    pass_deferred_to_limit();
    if (!Join(*this).help(runner_)) throw_failure(nullptr);
}

std::unique_ptr<TaskSource> make_fork_scheduler(Scheduler& pool) {
    return std::make_unique<ForkScheduler>(pool);
}

// A static library's core is compiled alone, and learns here that the program has this folder.
THREADPOOL_DETAIL_AT_START void give_pools_a_fork_scheduler() {
    Scheduler::make_first_source = make_fork_scheduler;
}

}  // namespace threadpool::detail
