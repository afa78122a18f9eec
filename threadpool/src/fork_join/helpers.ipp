#include "helpers.hh"

namespace threadpool::detail {

void Helpers::insist(ErasedTask& task, const Origin* origin) noexcept {
    const Unwrapper unwrap = pool->watch_point().wrap({priority}, task, origin);
    if (ForkScheduler::of(*pool).spawn(*this, task) == ForkScheduler::Spawned::yes) return;
    unwrap(task);
    task.destroy();
}

THREADPOOL_DETAIL_NOINLINE void Helpers::join() {
    if (!Join(*this).help(runner_)) throw_failure(nullptr);
}

}  // namespace threadpool::detail
