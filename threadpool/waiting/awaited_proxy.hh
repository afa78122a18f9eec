// The entry in a pool's queue for work that keeps its one task itself.
#pragma once

#include <utility>

#include "../pool/scheduler.hh"
#include "awaited.hh"

namespace threadpool::detail {

// It owns one reference to the work, unless that has been revoked. Then it is *dead*, and never
// touches the work again.
class AwaitedProxy {
public:
    // `revocation` is for the work to keep. A limit takes the entry itself out, and so needs none.
    static QueuedTask make(Awaited& work, Scheduler* pool, const Limiter* limiter,
                           Revocation& revocation) noexcept {
        if (pool && !limiter) revocation = pool->proxies().issue(&work);
        QueuedTask proxy{{}, QueuedTask::proxy};
        proxy.task.emplace<AwaitedProxy>(Cells{}, work, revocation);
        return proxy;
    }

    // Call it after a revocation. It clears the dead entries that are first in the queue, or a task
    // that kept running its own steps would make the queue grow for ever. That takes a lock, so a
    // waiter does it only now and then. `waiter` may be null.
    static void clear_dead(Scheduler& pool, Runner* waiter) noexcept {
        if (waiter && pool.admission().max_queued() == 0) {
            ++waiter->revocations;
            if (waiter->revocations % tuned(64) != 0) return;
        }
        pool.queue().drop_first_while([](ErasedTask task) {
            const AwaitedProxy* const proxy = task.target<AwaitedProxy>();
            return proxy && proxy->revocation_.is_spent();
        });
        pool.admission().on_room();
    }

    AwaitedProxy(Awaited& work, Revocation revocation) noexcept
        : work_(&work), revocation_(revocation) {}
    AwaitedProxy(const AwaitedProxy&) = delete;
    AwaitedProxy& operator=(const AwaitedProxy&) = delete;
    ~AwaitedProxy() {
        ErasedTask none;
        if (work_ && revocation_.redeem()) work_->drop(none);
    }

    void operator()() {
        Awaited& work = *work_;
        work_ = nullptr;
        ErasedTask none;
        if (revocation_.redeem()) work.run(ThreadContext::current().worker->runner, none);
    }

    Awaited& work() const noexcept { return *work_; }

private:
    Awaited* work_;
    const Revocation revocation_;
};

template <>
inline constexpr bool is_relocatable<AwaitedProxy> = true;

}  // namespace threadpool::detail
