#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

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

}  // namespace threadpool::detail
