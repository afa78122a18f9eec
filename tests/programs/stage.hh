// The pools, limits and timers on which a program runs.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "ledger.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/testing.hh"
#include "threadpool/workload.hh"

namespace programs {

struct Stage {
    // If any pools are `given`, they stand for the program's. The timers follow `clock`, unless
    // that is null.
    explicit Stage(const Program& to_run, const std::vector<threadpool::Executor>& given = {},
                   const threadpool::ManualPool* clock = nullptr)
        : program(to_run),
          ledger(to_run),
          shared(to_run.budget),
          pools(to_run.places.size()),
          inspectors(to_run.places.size()),
          workloads(to_run.places.size()),
          timers(clock ? threadpool::Timers(*clock) : threadpool::Timers()) {
        auto next_given = given.begin();
        for (const Event& event : program.events) {
            is_calm = is_calm && !event.may_lose_tasks();
            has_shortage = has_shortage || event.is_shortage();
        }
        for (const Place& place : program.places) {
            if (place.kind == Place::Kind::limit) {
                executors.push_back(make_limit(place));
                continue;
            }
            std::optional<ThreadPool<>>& pool = pools[executors.size()];
            if (given.empty()) {
                place.kind == Place::Kind::fixed ? pool.emplace("P{}", place.width)
                                                 : pool.emplace("P{}", options_of(place));
            }
            const threadpool::Executor where = pool ? pool->executor() : *next_given++;
            if (place.is_watched) inspectors[executors.size()].emplace(where);
            executors.push_back(where);
        }
    }

    threadpool::Executor make_limit(const Place& place) {
        const threadpool::Executor& parent = executors[place.parent];
        if (place.weight == 0) return threadpool::limit(parent, place.width);
        is_calm = is_calm && !place.sheds;
        return workloads[executors.size()].emplace(
            parent, threadpool::WorkloadOptions{static_cast<double>(place.weight), place.width,
                                                place.max_queued, place.sheds ? 2us : 0us});
    }

    threadpool::Options options_of(const Place& place) {
        threadpool::Options options{place.width};
        options.max_queued = place.max_queued;
        if (place.kind == Place::Kind::borrowing) options.threads_from = &shared;
        if (place.kind == Place::Kind::on_demand) options.background = place.is_background;
        if (place.ages) options.ageing = 20us;
        if (place.sleeps) options.waiting = threadpool::Waiting::sleep;
        if (place.retires) {
            options.max_free_threads = 0;
            options.idle_timeout = 0ms;
        }
        return options;
    }

    const Program& program;
    Ledger ledger;
    bool is_calm = true;                   // Nothing refuses or drops a task.
    bool has_shortage = false;             // Some event takes memory or threads away.
    std::atomic<std::size_t> closures{0};  // This many that refer to the stage are alive.
    threadpool::StopSource stop;
    threadpool::SharedThreads shared;
    std::vector<std::optional<ThreadPool<>>> pools;  // These four go by place.
    std::vector<std::optional<threadpool::Inspector>> inspectors;
    std::vector<std::optional<threadpool::Workload>> workloads;
    std::vector<threadpool::Executor> executors;
    threadpool::Timers timers;
};

}  // namespace programs
