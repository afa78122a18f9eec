// The few calls that go into a feature which the caller has not been handed.
#pragma once

#include <array>
#include <memory>
#include <new>

#include "../options.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

struct Origin;
class Scheduler;
class TaskSource;
class ThreadSource;

// The parts in src/parts define these. The core calls them only through `features`.

// The source that is made with every pool, so that using it needs no memory.
std::unique_ptr<TaskSource> make_first_source(Scheduler& pool);

// For Options::threads_from. Throws std::invalid_argument if other options conflict with it.
std::unique_ptr<ThreadSource> borrow_threads(Scheduler& pool, const Options& options);

// The origin of a task for a pool that may be watched by the time it is submitted. It is null if
// there is nothing to keep.
std::shared_ptr<const Origin> capture_label() noexcept;

// Each gives a forked child new copies of a part's process-wide state.
void renew_waiting() noexcept;
void renew_stop() noexcept;
void renew_futures() noexcept;
void renew_labels() noexcept;

// Each is null if its feature is not in the program.
struct Features {
    decltype(&detail::make_first_source) make_first_source;
    decltype(&detail::borrow_threads) borrow_threads;
    decltype(&detail::capture_label) capture_label;
    std::array<void (*)() noexcept, 4> renewals;
};

extern const Features features;

// The parent's other threads may have been inside these.
template <typename... Shared>
void renew() noexcept {
    (::new (&per_process<Shared>()) Shared(), ...);
}

}  // namespace threadpool::detail
