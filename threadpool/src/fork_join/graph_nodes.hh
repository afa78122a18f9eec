#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../../graph.hh"
#include "shared_jobs.hh"

namespace threadpool::detail {

// What is in a Graph. Nodes and edges are known by their places in two arrays.
struct GraphNodes {
    static constexpr std::uint32_t none = UINT32_MAX;

    struct Vertex {
        ErasedTask task;
        std::uint32_t first_edge = none;  // The edges that leave it form a list, newest first.
    };

    struct Edge {
        std::uint32_t to;
        std::uint32_t next;
    };

    struct Name {
        std::string text;
        const char* file;
        int line;
    };

    // A node in one run.
    struct Progress : Job {
        Atomic<std::uint32_t> awaited{0};  // This many predecessors have yet to return.
        NodeStatus status = NodeStatus::pending;
        std::exception_ptr error;
    };

    explicit GraphNodes(std::uint32_t number) noexcept : id(number) {}
    GraphNodes(const GraphNodes&) = delete;
    GraphNodes& operator=(const GraphNodes&) = delete;
    ~GraphNodes() {
        for (Vertex& vertex : vertices) vertex.task.destroy();
    }

    const Name* name_of(std::uint32_t node) const noexcept {
        const auto found = names.find(node);
        return found == names.end() ? nullptr : &found->second;
    }

    NodeStatus status_of(std::uint32_t node) const noexcept {
        return node < progress.size() ? progress[node].status : NodeStatus::pending;
    }

    const std::uint32_t id;
    std::vector<Vertex> vertices;
    std::vector<std::uint32_t>
        predecessors;  // These counts are apart, since a run begins by reading all.
    std::vector<Edge> edges;
    std::map<std::uint32_t, Name> names;
    std::vector<Progress> progress;  // It is as of the last run.

    // A cycle needs an edge that does not lead to a later node.
    bool has_back_edge = false;
    bool is_checked = true;  // No edge has been added since the last search for a cycle.
    std::atomic<bool> is_running{false};
};

}  // namespace threadpool::detail
