// Finds deadlocks in a graph of who waits for whom.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../future/dependency.hh"
#include "inspector_handle.hh"
#include "watch.hh"

namespace threadpool::detail {

// Finds the parts of a graph that wait for each other. A node is *stuck* if enough of those that it
// waits for are. So the search starts from all, and frees those that have too few.
class StuckNodes {
public:
    using Id = std::size_t;

    static constexpr std::size_t never = SIZE_MAX;

    struct Node {
        std::vector<Id> awaited;     // One may be here several times.
        std::size_t enough = never;  // It is at least 1.
        bool may_be_stopped = false;
    };

    // The nodes that keep `starts` stuck by waiting in cycles. With `heeds_stops`, one that may be
    // stopped is free.
    static std::vector<bool> in_cycles(const std::vector<Node>& nodes,
                                       const std::vector<Id>& starts, bool heeds_stops) {
        const std::vector<bool> stuck = find_stuck(nodes, heeds_stops);
        std::vector<bool> kept(nodes.size());
        std::vector<std::size_t> waiters(nodes.size());
        for (std::vector<Id> next = starts; !next.empty();) {
            const Id node = pop(next);
            if (!stuck[node] || kept[node]) continue;
            kept[node] = true;
            for (const Id awaited : nodes[node].awaited) {
                ++waiters[awaited];
                next.push_back(awaited);
            }
        }

        // What no other stuck node waits for is only behind a cycle.
        for (std::vector<Id> next = starts; !next.empty();) {
            const Id node = pop(next);
            if (!kept[node] || waiters[node] != 0) continue;
            kept[node] = false;
            for (const Id awaited : nodes[node].awaited) {
                --waiters[awaited];
                next.push_back(awaited);
            }
        }
        return kept;
    }

private:
    static Id pop(std::vector<Id>& ids) noexcept {
        const Id last = ids.back();
        ids.pop_back();
        return last;
    }

    static std::vector<bool> find_stuck(const std::vector<Node>& nodes, bool heeds_stops) {
        std::vector<std::vector<Id>> waiters(nodes.size());
        std::vector<std::size_t> stuck_awaited(nodes.size());
        std::vector<Id> freed;
        for (Id id = 0; id < nodes.size(); ++id) {
            const Node& node = nodes[id];
            for (const Id awaited : node.awaited) waiters[awaited].push_back(id);
            stuck_awaited[id] = node.awaited.size();
            if (node.awaited.size() < node.enough || (heeds_stops && node.may_be_stopped))
                freed.push_back(id);
        }
        std::vector<bool> stuck(nodes.size(), true);
        while (!freed.empty()) {
            const Id id = pop(freed);
            if (!stuck[id]) continue;
            stuck[id] = false;
            for (const Id waiter : waiters[id]) {
                --stuck_awaited[waiter];
                if (stuck_awaited[waiter] < nodes[waiter].enough) freed.push_back(waiter);
            }
        }
        return stuck;
    }
};

class Limiter;

// Who is waiting for what, across the process's pools.
//
// An edge says that one thing cannot end before another does, which stays true once it has been
// seen. So futures may be read one at a time. Permits and workers do change hands, and are read
// while no sleeper can move. Whatever is not known is taken to go on. So a cycle here is a
// deadlock, once the edges that the rule of waiting removes have been left out.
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
