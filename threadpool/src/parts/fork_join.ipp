// Groups and loops.

#include "../fork_join/fork_scheduler.ipp"
#include "../fork_join/fork_source.ipp"
#include "../fork_join/group_handle.ipp"
#include "../fork_join/helpers.ipp"
#include "../fork_join/invoke.ipp"
#include "../fork_join/shared_loop.ipp"
#include "../fork_join/thread_number.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

std::unique_ptr<TaskSource> make_first_source(Scheduler& pool) {
    return ForkScheduler::make(pool);
}

}  // namespace threadpool::detail
