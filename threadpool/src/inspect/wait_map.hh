// Who is waiting for what, across the process's pools.
//
// An edge says that one thing cannot end before another does, which stays true once it has been
// seen. So futures may be read one at a time. Permits and workers do change hands, and are read
// while no sleeper can move. Whatever is not known is taken to go on. So a cycle here is a
// deadlock, once the edges that the rule of waiting removes have been left out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../../detail/inspect/inspector_handle.hh"
#include "../async/dependency.hh"
#include "sleepers.hh"
#include "stuck_nodes.hh"

namespace threadpool::detail {

class Limiter;

class WaitMap {
public:
    // Call it once, with the suspended coroutines' own states. Throws std::bad_alloc.
    void read(const std::vector<FutureState*>& suspended);

    // It is empty unless that task sleeps or is suspended.
    std::string waits_for(std::uint64_t task) const;

    // The cycles that hold up any of `tasks`. With `heeds_stops`, those that no token could end.
    Cycle cycles(const std::vector<TaskInfo>& tasks, bool heeds_stops) const;

private:
    using Id = StuckNodes::Id;

    // What a node stands for, if it is a sleeper or a future.
    struct Subject {
        const Sleeper* sleeper = nullptr;  // It is valid only during read().
        StatePointer<FutureState> state;
        std::optional<Dependency> future;
        std::uint64_t task = 0;
        std::string waits_for;
    };

    // A task, or some of a set's, that no thread has taken.
    struct Queued {
        Id node;
        Scheduler* pool;  // It is null if the task needs no worker.
        const Limiter* limiter;
    };

    Id add(std::size_t enough);
    void add_sleeper(const Sleeper& sleeper);
    void add_wait_of(Id thread);
    Id add_forks(const WaitReason& reason);
    Id node_of(FutureState& state);
    void expand(Id future);
    void add_shortages();
    Id permits_of(const Limiter& limiter);
    Id workers_of(Scheduler& pool);
    std::set<Id> needed_by(const std::vector<Id>& threads, bool only_directly) const;
    std::string describe_sleep(Id thread) const;
    std::string describe_inputs(const std::vector<Id>& first) const;

    std::vector<StuckNodes::Node> nodes_;
    std::vector<Subject> subjects_;  // There is one for each node.
    std::vector<Id> threads_;
    std::vector<Id> unexpanded_;
    std::vector<Queued> queued_;
    std::map<const void*, Id> known_;  // It has the futures, limiters and pools.
    std::multimap<const Awaited*, Id> running_;
    std::map<const Limiter*, std::vector<Id>> holders_;  // A thread is here once for each permit.
    std::map<std::uint64_t, Id> tasks_;
};

}  // namespace threadpool::detail
