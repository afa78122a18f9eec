/// @file
/// Functions that run after those that they depend on. See docs/graph.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <new>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../threadpool.hh"
#include "graph/job_helper.hh"
#include "stop.hh"

namespace threadpool {

namespace detail {
struct GraphNodes;
}  // namespace detail

/// What became of a node in its graph's last run.
enum class NodeStatus : std::uint8_t {
    done,     ///< It returned.
    failed,   ///< It threw.
    skipped,  ///< It did not start, because of a failure before it or a stop.
    pending,  ///< The graph has not been run since the node was added.
};

/// Names one node of one Graph. A default Node names none.
class Node {
public:
    /// Returns the number of nodes that were added to its graph before it.
    std::size_t index() const noexcept { return index_; }

    /// Two are equal if they name the same node of the same graph.
    friend bool operator==(Node one, Node other) noexcept {
        return one.graph_ == other.graph_ && one.index_ == other.index_;
    }

    /// Returns the opposite of operator==.
    friend bool operator!=(Node one, Node other) noexcept { return !(one == other); }

private:
    friend class Graph;

    std::uint32_t graph_ = 0;
    std::uint32_t index_ = 0;
};

/// It is built by one thread, and may then be run any number of times, on any executor. A Node of
/// another graph is a std::invalid_argument. Changing or running it during a run is a
/// std::logic_error. A call that throws either leaves it as it was.
class Graph {
public:
    /// Another name for threadpool::Node.
    using Node = threadpool::Node;

    Graph() noexcept;

    /// Takes the other graph's nodes. The Nodes go with them, and `other` is left empty.
    Graph(Graph&& other) noexcept;

    /// Destroys this graph's nodes, and takes those of `other`.
    Graph& operator=(Graph&& other) noexcept;
    ~Graph();

    /// Adds a node that calls `function()` in each run, once those in `after` have returned. The
    /// graph keeps the function, which may be move-only.
    template <typename Function>
    Node add(Function&& function, std::initializer_list<Node> after = {}) {
        return add_after(std::forward<Function>(function), after.begin(), after.size());
    }

    /// Does the same, with the earlier nodes in a vector.
    template <typename Function>
    Node add(Function&& function, const std::vector<Node>& after) {
        return add_after(std::forward<Function>(function), after.data(), after.size());
    }

    /// Makes `later` wait for `earlier`.
    void precede(Node earlier, Node later);

    /// Runs every node, the caller taking part. A node that throws skips only those that depend on
    /// it, and this then rethrows the first error. It throws Cancelled if the token of an until()
    /// skipped any. A cycle is a std::invalid_argument that names its nodes, and then none runs.
    template <typename = detail::CarriedContext>
    void run(const Executor& where) {
        run_with(where, detail::pack_job_helper<>);
    }

    /// Returns what became of the node. During a run, a node may ask this and error() only of those
    /// that it depends on.
    NodeStatus status(Node node) const;
    std::exception_ptr error(Node node) const;  ///< Null unless the node failed.

    /// Names the node. The name is the node's label in an Inspector, and appears in errors and in
    /// write_dot().
    void set_name(Node node, std::string_view name,
                  const char* file = THREADPOOL_DETAIL_CALLER_FILE,
                  int line = THREADPOOL_DETAIL_CALLER_LINE);

    /// Writes it for Graphviz, with the failed and skipped nodes marked. Names stay text.
    void write_dot(std::ostream& out) const;

    /// Returns the number of nodes.
    std::size_t size() const noexcept;

private:
    template <typename Function>
    Node add_after([[maybe_unused]] Function&& function, const Node* after, std::size_t count) {
        detail::ErasedTask task;
        if constexpr (detail::check_awaited_task<Function>()) {
            if (detail::is_null(function)) detail::throw_error(std::bad_function_call());
            make_room(after, count);
            if (!task.emplace<std::decay_t<Function>>(detail::Cells{},
                                                      std::forward<Function>(function)))
                detail::throw_error(std::bad_alloc());
        }
        return append(task, after, count);
    }

    // After the first, the second cannot fail.
    void make_room(const Node* after, std::size_t count);
    Node append(const detail::ErasedTask& task, const Node* after, std::size_t count) noexcept;

    void run_with(const Executor& where, detail::PackJobHelper pack);
    std::uint32_t index_of(Node node) const;

    std::unique_ptr<detail::GraphNodes> nodes_;  // It is null until there is one.
};

}  // namespace threadpool
