// One run of a Graph. A thread that ends a node goes on with one of those that it has made ready,
// and offers the rest. A node that fails makes none ready, and that is all there is to skipping.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../../detail/text.hh"
#include "../../label.hh"
#include "../os/require.hh"
#include "graph_nodes.hh"

namespace threadpool {
namespace detail {
namespace {

class GraphRun final : private SharedJobs {
    using Progress = GraphNodes::Progress;

public:
    // It links the nodes that wait for none from `roots_`.
    GraphRun(GraphNodes& nodes, const Executor& where, PackJobHelper pack)
        : SharedJobs(where, pack), nodes_(nodes) {
        if (nodes.progress.size() != nodes.vertices.size())
            nodes.progress = std::vector<Progress>(nodes.vertices.size());
        for (std::size_t node = nodes.vertices.size(); node-- != 0;) {
            Progress& progress = nodes.progress[node];
            const std::uint32_t predecessors = nodes.predecessors[node];
            progress.awaited.store(predecessors, std::memory_order_relaxed);
            if (std::exchange(progress.status, NodeStatus::skipped) == NodeStatus::failed)
                progress.error = nullptr;
            if (predecessors == 0) progress.next = std::exchange(roots_, &progress);
        }
        if (Scheduler* const pool = scheduler_of(where).live())
            origin_ = pool->watch_point().capture_origin();
    }

    void run() { SharedJobs::run(start_); }

private:
    void execute(Job& job, bool may_give_way) override {
        Progress* node = &job == &start_ ? offer_roots() : static_cast<Progress*>(&job);
        while (node && !must_skip()) {
            node = call(*node) ? release_successors(*node) : nullptr;
            offer_one_left();
            if (node && may_give_way && should_give_way()) return offer_node(*node);
        }
    }

    Progress* offer_roots() noexcept {
        Progress* kept = nullptr;
        for (Job* root = roots_; root;)
            keep(kept, static_cast<Progress&>(*std::exchange(root, root->next)));
        return kept;
    }

    bool call(Progress& node) {
        node.status = NodeStatus::failed;
        THREADPOOL_DETAIL_TRY {
            nodes_.vertices[index_of(node)].task.run();
            node.status = NodeStatus::done;
        }
        THREADPOOL_DETAIL_CATCH(...) {
            node.error = caught_exception();
            record(node.error);
        }
        return node.status == NodeStatus::done;
    }

    Progress* release_successors(const Progress& node) noexcept {
        Progress* kept = nullptr;
        for (std::uint32_t edge = nodes_.vertices[index_of(node)].first_edge;
             edge != GraphNodes::none; edge = nodes_.edges[edge].next) {
            Progress& next = nodes_.progress[nodes_.edges[edge].to];
            if (next.awaited.load(std::memory_order_acquire) == 1 ||
                next.awaited.fetch_sub(1, std::memory_order_acq_rel) == 1) {
                keep(kept, next);
            }
        }
        return kept;
    }

    // The thread keeps one ready node for itself. An inspector must see each as a task of its own.
    void keep(Progress*& kept, Progress& ready) noexcept {
        if (Progress* const other = origin_ ? &ready : std::exchange(kept, &ready))
            offer_node(*other);
    }

    // A node with no name has the label of the run's caller.
    void offer_node(Progress& node) noexcept {
        const GraphNodes::Name* const name = origin_ ? nodes_.name_of(index_of(node)) : nullptr;
        std::optional<Label> label;
        THREADPOOL_DETAIL_TRY {
            if (name) label.emplace(name->text, name->file, name->line);
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            // The node runs without its name.
        }
        offer(node, label ? nullptr : origin_.get());
    }

    std::uint32_t index_of(const Progress& node) const noexcept {
        return static_cast<std::uint32_t>(&node - nodes_.progress.data());
    }

    GraphNodes& nodes_;
    Job start_;
    Job* roots_ = nullptr;
    std::shared_ptr<const Origin> origin_;  // It is null unless the pool is watched.
};

// A node on the path of a search, and the edge that is to be followed next.
struct PathStep {
    std::uint32_t node;
    std::uint32_t edge;
};

[[noreturn]] void refuse_cycle(const GraphNodes& nodes, const std::vector<PathStep>& path,
                               std::uint32_t closing) {
    const auto shown = [&nodes](std::uint32_t node) {
        const GraphNodes::Name* const name = nodes.name_of(node);
        return name ? text::json_string(name->text) : "node " + std::to_string(node);
    };
    std::string complaint = "the graph has a cycle: ";
    bool is_in_cycle = false;
    for (const PathStep& step : path) {
        is_in_cycle = is_in_cycle || step.node == closing;
        if (is_in_cycle) complaint += shown(step.node) + " -> ";
    }
    refuse_argument(complaint + shown(closing));
}

// It searches depth first, with a stack of its own.
void require_no_cycle(const GraphNodes& nodes) {
    enum class Mark : std::uint8_t { unseen, on_path, clear };
    std::vector<Mark> marks(nodes.vertices.size());
    std::vector<PathStep> path;
    const auto visit = [&](std::uint32_t node) {
        if (marks[node] == Mark::on_path) refuse_cycle(nodes, path, node);
        if (marks[node] == Mark::clear) return;
        marks[node] = Mark::on_path;
        path.push_back({node, nodes.vertices[node].first_edge});
    };
    for (std::uint32_t start = 0; start < marks.size(); ++start) {
        for (visit(start); !path.empty();) {
            if (PathStep& step = path.back(); step.edge != GraphNodes::none) {
                visit(nodes.edges[std::exchange(step.edge, nodes.edges[step.edge].next)].to);
            } else {
                marks[step.node] = Mark::clear;
                path.pop_back();
            }
        }
    }
}

}  // namespace
}  // namespace detail

void Graph::run_with(const Executor& where, detail::PackJobHelper pack) {
    if (size() == 0) return;
    detail::GraphNodes& nodes = *nodes_;
    if (nodes.is_running.exchange(true, std::memory_order_acquire))
        detail::throw_error(std::logic_error("threadpool: the graph is running already"));
    const detail::UnwindGuard at_end(
        [&nodes] { nodes.is_running.store(false, std::memory_order_release); });
    if (!nodes.is_checked) detail::require_no_cycle(nodes);
    nodes.is_checked = true;
    detail::GraphRun(nodes, where, pack).run();
}

}  // namespace threadpool
