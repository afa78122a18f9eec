// Turns a priority into the key that orders a task.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "../base/compiler.hh"
#include "../options.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// Where a task stands. Its key orders it, and its priority only helps to find its equals.
struct Urgency {
    std::int64_t key;
    std::int64_t priority;
    bool is_new;  // The key was made during this push, and so may be raised to a later push's.
};

// All queued tasks age at one rate, so their order never changes. It is enough to make each new
// task that much worse: its *key* is its priority plus the pool's age, both in parts of a level.
class Ageing {
public:
    explicit Ageing(std::chrono::nanoseconds period) noexcept
        : period_(period),
          parts_(std::min<std::int64_t>(period.count(), most_parts)),
          start_(is_on() ? Clock::now() : Clock::time_point()) {}

    bool is_on() const noexcept { return parts_ != 0; }

    // For a task that is queued now. With ageing off, it is the priority.
    Priority key(Priority priority) const noexcept {
        return is_on() ? aged_key(priority) : priority;
    }
    // A task that goes before the result is a whole level better than `key`.
    std::int64_t level_before(std::int64_t key) const noexcept {
        return is_on() ? key - parts_ + 1 : key;
    }

    Urgency urgency(Priority priority) const noexcept {
        return {key(priority).value, priority.value, true};
    }

private:
    static constexpr std::int64_t most_parts = 1024;
    static constexpr std::int64_t furthest = INT64_MAX / 2 / most_parts;  // The rest tie with it.

    THREADPOOL_DETAIL_NOINLINE Priority aged_key(Priority priority) const noexcept {
        const double levels = (Clock::now() - start_) / period_;
        return {std::clamp(priority.value, -furthest, furthest) * parts_ +
                static_cast<std::int64_t>(levels * static_cast<double>(parts_))};
    }

    const std::chrono::duration<double, std::nano> period_;
    const std::int64_t parts_;
    const Clock::time_point start_;
};

}  // namespace threadpool::detail
