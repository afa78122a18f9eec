/// @file
/// Fair shares for tenants, and shedding under overload. See docs/workload.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <stdexcept>

#include "../threadpool.hh"
#include "blocking.hh"

namespace threadpool {

/// The error in the future of a task that a workload has shed.
class Overloaded : public std::runtime_error {
public:
    Overloaded() : std::runtime_error("threadpool: overloaded") {}
};

/// How a Workload shares its pool, and when it turns work away.
struct WorkloadOptions {
    /// Workloads under one executor that all have work get the workers' time in this proportion.
    /// Finite, and above 0.
    double weight = 1;

    /// At most this many of its tasks run at once. It is at least 1.
    std::size_t max_running = (std::numeric_limits<std::size_t>::max)();

    /// At most this many of its tasks wait. With 0, it has its pool's bound, if any. Other threads
    /// wait for room, and the pool's own tasks go over the bound instead.
    std::size_t max_queued = 0;

    /// Once new tasks have been waiting longer than this for twenty times as long, those that have
    /// waited more than twice this are shed. With 0, none is.
    std::chrono::nanoseconds target_wait{0};
};

/// An Executor with a share of its pool, a queue and counters of its own. Copies share all
/// those, and its tasks still run when the last copy has gone. Its limits and counters cover the
/// limits, strands and workloads that are made from it too.
class Workload : public Executor {
public:
    /// Throws std::invalid_argument, with the name of an option that is impossible. If `where` has
    /// no pool, the workload refuses everything.
    explicit Workload(const Executor& where, const WorkloadOptions& options);

    /// Makes one with the default options. Given a Workload, the constructor of one argument is the
    /// copy's.
    explicit Workload(const Executor& where) : Workload(where, WorkloadOptions()) {}

    /// The handle that submits to this workload.
    Executor executor() const noexcept { return *this; }

    /// Changes WorkloadOptions::weight at once, and interrupts no task. It throws
    /// std::invalid_argument, as the constructor does.
    void set_weight(double weight) const;

    /// Changes WorkloadOptions::max_running. It throws std::invalid_argument for 0.
    void set_max_running(std::size_t count) const;

    /// Changes WorkloadOptions::max_queued. No queued task is dropped.
    void set_max_queued(std::size_t count) const noexcept;

    /// Returns the counts of its tasks. Those that describe threads and locks are 0.
    Stats stats() const noexcept;
};

}  // namespace threadpool
