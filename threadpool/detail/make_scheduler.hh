#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "immortal.hh"
#include "worker.hh"

namespace threadpool::detail {

inline void require(bool condition, const char* complaint) {
    if (!condition) throw std::invalid_argument(std::string("threadpool: ") + complaint);
}

inline void check_max_threads(std::size_t count) {
    require(count != 0, "max_threads must be at least 1");
}

inline std::shared_ptr<Scheduler> make_elastic_scheduler(const char* format, Options options,
                                                         Scheduler::Hooks hooks) {
    os::format_worker_name(format, 0);
    check_max_threads(options.max_threads);
    require(options.idle_timeout.count() >= 0, "idle_timeout must not be negative");
    require(options.on_error <= OnError::finish, "on_error is not an OnError");
    require(options.waiting <= Waiting::sleep, "waiting is not a Waiting");
    require(options.stack_size == 0 || options.stack_size >= os::min_stack_size(),
            "stack_size is below the system's least, PTHREAD_STACK_MIN");
    require(options.stack_size <= SIZE_MAX / 2, "stack_size is larger than any address space");
    return std::make_shared<Scheduler>(format, std::move(options), hooks);
}

// If a thread cannot be made, it throws and leaves no worker behind.
inline std::shared_ptr<Scheduler> make_fixed_scheduler(const char* format, std::size_t threads,
                                                       Scheduler::Hooks hooks) {
    os::format_worker_name(format, 0);
    auto scheduler = std::make_shared<Scheduler>(format, Options{threads}, hooks);
    ScopeExit if_failed([&scheduler] { scheduler->shut_down(); });
    scheduler->start_all_workers();
    if_failed.cancel();
    return scheduler;
}

// In a forked child the scheduler's locks may be held and its tasks half made, so it is kept for
// ever, untouched.
inline void release_scheduler(std::shared_ptr<Scheduler>& scheduler) noexcept {
    if (scheduler && scheduler->inherited()) {
        [[maybe_unused]] const Immortal<std::shared_ptr<Scheduler>> kept(std::move(scheduler));
    }
}

}  // namespace threadpool::detail
