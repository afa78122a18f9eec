#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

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
            for (const Id awaited : nodes[node].awaited)
                ++waiters[awaited], next.push_back(awaited);
        }

        // What no other stuck node waits for is only behind a cycle.
        for (std::vector<Id> next = starts; !next.empty();) {
            const Id node = pop(next);
            if (!kept[node] || waiters[node] != 0) continue;
            kept[node] = false;
            for (const Id awaited : nodes[node].awaited)
                --waiters[awaited], next.push_back(awaited);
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
                if (--stuck_awaited[waiter] < nodes[waiter].enough) freed.push_back(waiter);
            }
        }
        return stuck;
    }
};

}  // namespace threadpool::detail
