/// @file
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "histogram.hh"

namespace threadpool {

/// Describes a field of Stats.
struct Metric {
    /// A counter and a duration only rise, and a gauge is a present value.
    enum class Kind : std::uint8_t { counter, duration, histogram, gauge };

    /// The field's name.
    const char* name;

    /// How the field behaves.
    Kind kind;

    /// One sentence that describes it.
    const char* help;
};

/// A reading of the counters. While tasks run, the fields are read at slightly different
/// moments. At rest they are exact, and submitted == completed + discarded.
struct Stats {
    /// Tasks that were accepted.
    std::uint64_t submitted = 0;

    /// Tasks that have run, failed ones included.
    std::uint64_t completed = 0;

    /// Tasks that threw an exception that reached the pool.
    std::uint64_t failed = 0;

    /// Tasks that were refused.
    std::uint64_t rejected = 0;

    /// Tasks that were accepted, and then dropped without running.
    std::uint64_t discarded = 0;

    /// A sleeping worker was woken for work this many times.
    std::uint64_t wakeups = 0;

    /// A worker went to sleep this many times.
    std::uint64_t parks = 0;

    /// Waits for a task that ended while the worker was spinning.
    std::uint64_t spin_hits = 0;

    /// Waits that ended while it was yielding.
    std::uint64_t yield_hits = 0;

    /// Workers that have started.
    std::uint64_t threads_started = 0;

    /// Workers that have left.
    std::uint64_t threads_retired = 0;

    /// Threads have waited this long for the queue's locks.
    std::chrono::nanoseconds lock_wait{};

    /// Making threads has taken this long.
    std::chrono::nanoseconds thread_creation{};

    /// Estimates the tasks' times in the queue, from samples.
    Histogram queue_wait;

    /// Tasks that are waiting now.
    std::uint64_t queued = 0;

    /// Tasks that are running now.
    std::uint64_t running = 0;

    /// Workers that are alive.
    std::uint64_t workers = 0;

    /// Workers that have no task.
    std::uint64_t idle_workers = 0;
    std::chrono::nanoseconds busy_time{};  ///< The tasks of Workloads have run this long.

    /// Discarded tasks that were shed by a Workload.
    std::uint64_t shed = 0;

    /// Calls `visitor(name, value)` for each field, or `visitor(name, value, metric)` if it takes a
    /// third argument. A value is a std::uint64_t, a std::chrono::nanoseconds or a Histogram.
    template <typename Visitor>
    void for_each(Visitor&& visitor) const {
        for_each_field([this, &visitor](const Metric& metric, auto field) {
            if constexpr (std::is_invocable_v<Visitor&, const char*, decltype(this->*field),
                                              const Metric&>) {
                visitor(metric.name, this->*field, metric);
            } else {
                visitor(metric.name, this->*field);
            }
        });
    }

    /// Calls `visitor(metric, pointer_to_member)` for each field.
    template <typename Visitor>
    static void for_each_field(Visitor&& visitor) {
        using Kind = Metric::Kind;
        const auto visit = [&visitor](auto field, const char* name, Kind kind, const char* help) {
            visitor(Metric{name, kind, help}, field);
        };
        visit(&Stats::submitted, "submitted", Kind::counter, "Tasks accepted.");
        visit(&Stats::completed, "completed", Kind::counter, "Tasks run, failed ones included.");
        visit(&Stats::failed, "failed", Kind::counter, "Tasks whose exception reached the pool.");
        visit(&Stats::rejected, "rejected", Kind::counter, "Tasks refused.");
        visit(&Stats::discarded, "discarded", Kind::counter, "Tasks accepted, then dropped.");
        visit(&Stats::wakeups, "wakeups", Kind::counter, "Sleeping workers woken for work.");
        visit(&Stats::parks, "parks", Kind::counter, "Times that a worker went to sleep.");
        visit(&Stats::spin_hits, "spin_hits", Kind::counter, "Waits that ended while spinning.");
        visit(&Stats::yield_hits, "yield_hits", Kind::counter, "Waits that ended while yielding.");
        visit(&Stats::threads_started, "threads_started", Kind::counter, "Workers started.");
        visit(&Stats::threads_retired, "threads_retired", Kind::counter, "Workers that have left.");
        visit(&Stats::lock_wait, "lock_wait", Kind::duration,
              "Time waiting for the queue's locks.");
        visit(&Stats::thread_creation, "thread_creation", Kind::duration, "Time making threads.");
        visit(&Stats::queue_wait, "queue_wait", Kind::histogram, "Time in the queue, sampled.");
        visit(&Stats::busy_time, "busy_time", Kind::duration,
              "Time that workloads' tasks have run.");
        visit(&Stats::shed, "shed", Kind::counter, "Tasks discarded because of overload.");
        visit(&Stats::queued, "queued", Kind::gauge, "Tasks waiting.");
        visit(&Stats::running, "running", Kind::gauge, "Tasks running.");
        visit(&Stats::workers, "workers", Kind::gauge, "Workers alive.");
        visit(&Stats::idle_workers, "idle_workers", Kind::gauge, "Workers with no task.");
    }

    /// Adds every field of `other`, gauges too.
    Stats& operator+=(const Stats& other) noexcept {
        for_each_field([this, &other](const Metric&, auto field) { this->*field += other.*field; });
        return *this;
    }

    /// Returns what happened after an earlier reading. Gauges keep their current values.
    Stats since(const Stats& earlier) const noexcept {
        Stats change = *this;
        for_each_field([&change, &earlier](const Metric& metric, auto field) {
            if (metric.kind != Metric::Kind::gauge) change.*field -= earlier.*field;
        });
        return change;
    }
};

}  // namespace threadpool
