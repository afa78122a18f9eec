#pragma once

#include <tuple>
#include <utility>

#include "../async/continuation_stack.hh"
#include "../async/running_task.hh"
#include "../inspect/submitter.hh"
#include "../stop/pending_set.hh"
#include "../sync/offloader.hh"
#include "../waiting/frame.hh"
#include "../waiting/limiter.hh"
#include "../workloads/charged_task.hh"

namespace threadpool::detail {

template <typename... Values>
class FreshValues {
public:
    FreshValues() noexcept : saved_(std::exchange(per_thread<Values>(), Values())...) {}
    FreshValues(const FreshValues&) = delete;
    FreshValues& operator=(const FreshValues&) = delete;
    ~FreshValues() { ((per_thread<Values>() = std::get<Values>(saved_)), ...); }

private:
    const std::tuple<Values...> saved_;
};

// While it lasts, the calling thread is in no task, as far as the library knows. So a worker's turn
// inside a wait has none of the waiter's permits, labels or time.
using FreshThread =
    FreshValues<ThreadContext, BlockingListener*, Offloader*, Frame*, const Turn*, TaskClock*,
                PendingSet*, ChargedTask::Generation, ContinuationStack, RunningTask*, Submitter>;

}  // namespace threadpool::detail
