// The part of Inspector that is compiled once, and the timeline that it gives.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "../executor.hh"
#include "../task_info.hh"

namespace threadpool::detail {

// A worker's index, or first_outside_track plus a number for any other thread.
using Track = std::uint32_t;
inline constexpr Track first_outside_track = 1'000'000'000;

enum class TaskStage : std::uint8_t { queued, running, completed, failed, discarded };

// An inspector's last tasks. Times are from the earliest of their submissions.
struct Timeline {
    using Time = std::chrono::nanoseconds;

    struct Slice {
        Time length() const noexcept { return ended - started; }

        std::uint64_t id;
        std::uint64_t parent;
        std::size_t label;  // An index in `labels`.
        std::int64_t priority;
        Time submitted;
        Time started;
        Time ended;
        Track submitter;
        Track track;
        TaskStage stage;
    };

    std::vector<Slice> slices;  // Tasks that have started, in that order.
    std::vector<std::string> labels;
    std::size_t workers = 0;  // At least those that have a slice.

    // No task is missing between these.
    Time begin{};
    Time end{};
    std::vector<std::pair<Time, std::size_t>> queue_depth;  // At `begin`, and at each change.
};

class History;
class WaitMap;
class Watch;

// A limit or a workload that has tasks waiting.
struct LimitState {
    double weight;        // It is 0 for a plain limit.
    std::size_t permits;  // It is SIZE_MAX if there is no limit.
    std::size_t running;
    std::size_t waiting;
    std::uint64_t first_task;  // It is 0 if that is not watched.
};

// Watched tasks of any pool that wait for each other, by id, with what each waits for.
using Cycle = std::map<std::uint64_t, std::string>;

struct PoolState {
    std::size_t workers = 0;
    std::size_t running = 0;
    std::size_t queued = 0;
    bool paused = false;
    bool finished = true;
    std::vector<TaskInfo> tasks{};
    std::vector<LimitState> limits{};
    std::size_t budget = 0;    // It is 0 unless the pool borrows its threads.
    std::size_t requests = 0;  // The pool is waiting for that many of those.
    Cycle deadlock{};
    Cycle stoppable_cycle{};  // A token could end this one.
};

// An Inspector without its formats.
class InspectorHandle {
public:
    InspectorHandle(const Executor& where, bool stacks, std::size_t timeline_events,
                    bool cpu_time = false);
    InspectorHandle(const InspectorHandle&) = delete;
    InspectorHandle& operator=(const InspectorHandle&) = delete;
    ~InspectorHandle();

    PoolState pool_state() const;
    std::vector<TaskInfo> tasks() const;
    std::map<std::string, LabelStats> by_label() const;
    Timeline timeline() const;

private:
    std::vector<TaskInfo> tasks(WaitMap& waits) const;

    SchedulerHandle pool_;  // If it is not live, there is nothing to report.
    std::shared_ptr<Watch> watch_;
    std::unique_ptr<History> history_;
};

// "name (module+0x1f)", or without the name.
std::string describe_return_address(const void* address);

}  // namespace threadpool::detail
