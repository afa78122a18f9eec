// The few calls that go into a feature which the caller has not been handed.
#pragma once

#include <memory>

#include "../../options.hh"

namespace threadpool::detail {

struct Origin;
class Scheduler;
class TaskSource;
class ThreadSource;

// Each is null if its feature is left out of the build.
struct Features {
    // The source that is made with every pool, so that using it needs no memory.
    std::unique_ptr<TaskSource> (*make_first_source)(Scheduler& pool);

    // For Options::threads_from. Throws std::invalid_argument if other options conflict with it.
    std::unique_ptr<ThreadSource> (*borrow_threads)(Scheduler& pool, const Options& options);

    // The origin of a task for a pool that may be watched by the time it is submitted. It is null
    // if there is nothing to keep.
    std::shared_ptr<const Origin> (*capture_label)() noexcept;
};

// thread.cc defines it.
extern const Features features;

}  // namespace threadpool::detail
