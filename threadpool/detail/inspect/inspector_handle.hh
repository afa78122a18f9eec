#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../../executor.hh"
#include "../../task_info.hh"
#include "timeline.hh"

namespace threadpool::detail {

class History;
class Watch;

struct PoolState {
    std::size_t workers = 0;
    std::size_t running = 0;
    std::size_t queued = 0;
    bool paused = false;
    bool finished = true;
};

// An Inspector without its formats. Defined in src/inspect/inspector_handle.ipp.
class InspectorHandle {
public:
    InspectorHandle(const Executor& where, bool stacks, std::size_t timeline_events);
    InspectorHandle(const InspectorHandle&) = delete;
    InspectorHandle& operator=(const InspectorHandle&) = delete;
    ~InspectorHandle();

    PoolState pool_state() const noexcept;
    std::vector<TaskInfo> tasks() const;
    std::map<std::string, LabelStats> by_label() const;
    Timeline timeline() const;

private:
    SchedulerHandle pool_;  // If it is not live, there is nothing to report.
    std::shared_ptr<Watch> watch_;
    std::unique_ptr<History> history_;
};

// "name (module+0x1f)", or without the name. Defined in src/os/.
std::string describe_return_address(const void* address);

}  // namespace threadpool::detail
