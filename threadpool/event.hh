/// @file
/// It includes nothing of the library's, so a trace header may include it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>

namespace threadpool {

/// What THREADPOOL_TRACE_EVENT reports: one for each count in Stats. The amounts of
/// lock_wait, thread_creation and busy_time are nanoseconds, and that of queue_wait is one sampled
/// task's wait in nanoseconds.
enum class Event : std::uint8_t {
    submitted,
    completed,
    failed,
    rejected,
    discarded,
    wakeups,
    parks,
    spin_hits,
    yield_hits,
    threads_started,
    threads_retired,
    lock_wait,
    thread_creation,
    queue_wait,
    busy_time,
    shed,
};

/// The number of events. Their values run from 0.
inline constexpr std::size_t event_count = static_cast<std::size_t>(Event::shed) + 1;

/// Returns the name of the event's field in Stats.
constexpr const char* name(Event event) noexcept {
    constexpr std::array<const char*, event_count> names{
        "submitted",       "completed",       "failed",          "rejected",
        "discarded",       "wakeups",         "parks",           "spin_hits",
        "yield_hits",      "threads_started", "threads_retired", "lock_wait",
        "thread_creation", "queue_wait",      "busy_time",       "shed"};
    return names[static_cast<std::size_t>(event)];
}

/// Returns name(event).
constexpr const char* to_string(Event event) noexcept {
    return name(event);
}

/// Writes name(event).
template <typename Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, Event event) {
    return out << name(event);
}

}  // namespace threadpool
