// Builds a Graph, and runs it.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../base/require.hh"
#include "../base/text.hh"
#include "../graph.hh"
#include "../label.hh"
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
    std::vector<std::uint32_t> predecessors;  // Apart, since a run begins by reading them all.
    std::vector<Edge> edges;
    std::map<std::uint32_t, Name> names;
    std::vector<Progress> progress;  // It is as of the last run.

    // A cycle needs an edge that does not lead to a later node.
    bool has_back_edge = false;
    bool is_checked = true;  // No edge has been added since the last search for a cycle.
    std::atomic<bool> is_running{false};
};

}  // namespace threadpool::detail

// Building a Graph, and reading it.
namespace threadpool {
namespace detail {
namespace {

void require_at_rest(const GraphNodes& nodes) {
    if (nodes.is_running.load(std::memory_order_relaxed))
        throw_error(std::logic_error("threadpool: a graph cannot be changed while it runs"));
}

template <typename Element>
void make_room_in(std::vector<Element>& elements, std::size_t more) {
    if (elements.capacity() - elements.size() >= more) return;
    if (more >= GraphNodes::none - elements.size())
        throw_error(std::length_error("threadpool: a graph has too many nodes or edges"));
    const std::size_t wanted = std::max(2 * elements.size(), elements.size() + more);
    elements.reserve(std::min<std::size_t>(wanted, GraphNodes::none - 1));
}

// There is room for it.
void add_edge(GraphNodes& nodes, std::uint32_t from, std::uint32_t to) noexcept {
    const auto edge = static_cast<std::uint32_t>(nodes.edges.size());
    nodes.edges.push_back({to, nodes.vertices[from].first_edge});
    nodes.vertices[from].first_edge = edge;
    ++nodes.predecessors[to];
}

// In a label, Graphviz gives backslashes and ampersands a meaning. It also bounds a string's
// length, so a long one is written as a sum.
std::string dot_string(std::string_view name) {
    static constexpr std::size_t longest_part = 1000;
    std::size_t count = 0;
    const auto escape = [&count](std::string_view character) {
        ++count;
        std::string written = count % longest_part == 0 ? "\" + \"" : "";
        if (character == "\n") return written + "\\n";
        if (character == "&") return written + "&amp;";
        if (character == "\"" || character == "\\") written += '\\';
        return written.append(text::is_unprintable(character) ? text::replacement : character);
    };
    return '"' + text::escaped(name, escape) + '"';
}

}  // namespace
}  // namespace detail

Graph::Graph() noexcept = default;
Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

std::size_t Graph::size() const noexcept {
    return nodes_ ? nodes_->vertices.size() : 0;
}

std::uint32_t Graph::index_of(Node node) const {
    detail::require(node.index_ < size() && node.graph_ == nodes_->id,
                    "that node is not in this graph");
    return node.index_;
}

// Ids are odd, so that of a default Node is no graph's.
void Graph::make_room(const Node* after, std::size_t count) {
    static std::atomic<std::uint32_t> next_id{1};
    if (!nodes_)
        nodes_ =
            std::make_unique<detail::GraphNodes>(next_id.fetch_add(2, std::memory_order_relaxed));
    detail::require_at_rest(*nodes_);
    std::for_each(after, after + count, [this](Node node) { index_of(node); });
    detail::make_room_in(nodes_->vertices, 1);
    detail::make_room_in(nodes_->predecessors, 1);
    detail::make_room_in(nodes_->edges, count);
}

Node Graph::append(const detail::ErasedTask& task, const Node* after, std::size_t count) noexcept {
    Node added;
    added.graph_ = nodes_->id;
    added.index_ = static_cast<std::uint32_t>(size());
    nodes_->vertices.push_back({task});
    nodes_->predecessors.push_back(0);
    for (std::size_t i = 0; i < count; ++i)
        detail::add_edge(*nodes_, after[i].index_, added.index_);
    return added;
}

void Graph::precede(Node earlier, Node later) {
    const std::uint32_t from = index_of(earlier);
    const std::uint32_t to = index_of(later);
    detail::require_at_rest(*nodes_);
    detail::make_room_in(nodes_->edges, 1);
    detail::add_edge(*nodes_, from, to);
    nodes_->has_back_edge = nodes_->has_back_edge || to <= from;
    nodes_->is_checked = !nodes_->has_back_edge;
}

NodeStatus Graph::status(Node node) const {
    const std::uint32_t index = index_of(node);
    return nodes_->status_of(index);
}

std::exception_ptr Graph::error(Node node) const {
    return status(node) == NodeStatus::failed ? nodes_->progress[node.index_].error : nullptr;
}

void Graph::set_name(Node node, std::string_view name, const char* file, int line) {
    const std::uint32_t index = index_of(node);
    detail::require_at_rest(*nodes_);
    nodes_->names.insert_or_assign(index, detail::GraphNodes::Name{std::string(name), file, line});
}

void Graph::write_dot(std::ostream& out) const {
    using detail::text::write;
    write(out, "digraph {\n");
    for (std::uint32_t node = 0; node < size(); ++node) {
        const std::string number = std::to_string(node);
        write(out, "  ", number);
        if (const auto* const name = nodes_->name_of(node))
            write(out, " [label=", detail::dot_string(name->text), "]");
        if (nodes_->status_of(node) == NodeStatus::failed) write(out, " [color=red]");
        if (nodes_->status_of(node) == NodeStatus::skipped) write(out, " [style=dashed]");
        write(out, ";\n");
    }
    for (std::uint32_t node = 0; node < size(); ++node) {
        for (std::uint32_t edge = nodes_->vertices[node].first_edge;
             edge != detail::GraphNodes::none; edge = nodes_->edges[edge].next) {
            write(out, "  ", std::to_string(node), " -> ", std::to_string(nodes_->edges[edge].to),
                  ";\n");
        }
    }
    write(out, "}\n");
}

}  // namespace threadpool

// One run of a Graph. A thread that ends a node goes on with one of those that it has made ready,
// and offers the rest. A node that fails makes none ready, and that is all there is to skipping.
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
            if (progress.status == NodeStatus::failed) progress.error = nullptr;
            progress.status = NodeStatus::skipped;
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
            if (!may_give_way) yield();
            if (node && may_give_way && should_give_way()) {
                offer_node(*node);
                return;
            }
        }
    }

    Progress* offer_roots() noexcept {
        Progress* kept = nullptr;
        for (Job* next = roots_; next;) {
            auto& root = static_cast<Progress&>(*next);
            next = root.next;  // A node that has been offered may be linked elsewhere.
            keep(kept, root);
        }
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
        Progress* offered = &ready;
        if (!origin_) std::swap(offered, kept);
        if (offered) offer_node(*offered);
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
        visit(start);
        while (!path.empty()) {
            PathStep& step = path.back();
            if (step.edge != GraphNodes::none) {
                const GraphNodes::Edge& edge = nodes.edges[step.edge];
                step.edge = edge.next;
                visit(edge.to);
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
