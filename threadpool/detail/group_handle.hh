#pragma once

#include <memory>
#include <utility>

#include "deadline.hh"
#include "intrusive_list.hh"
#include "scheduler_handle.hh"
#include "task_context.hh"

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

// A TaskGroup without its templates. Defined in src/fork_join/group_handle.ipp.
class GroupHandle {
public:
    GroupHandle(const SchedulerHandle& scheduler, Priority priority);
    GroupHandle(const GroupHandle&) = delete;
    GroupHandle& operator=(const GroupHandle&) = delete;
    ~GroupHandle();

    void run(std::unique_ptr<GroupTask> task) noexcept;
    void wait();
    bool wait_until(Deadline deadline);
    void cancel() noexcept;
    bool cancelled() const noexcept;

private:
    struct Shared;

    const std::shared_ptr<Shared> shared_;
};

}  // namespace threadpool::detail
