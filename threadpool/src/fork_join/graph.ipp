// Building a Graph, and reading it.

#include <algorithm>
#include <atomic>
#include <ostream>
#include <stdexcept>
#include <string>

#include "../../detail/text.hh"
#include "../os/require.hh"
#include "graph_nodes.hh"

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
    nodes.edges.push_back({to, std::exchange(nodes.vertices[from].first_edge, edge)});
    ++nodes.predecessors[to];
}

// In a label, Graphviz gives backslashes and ampersands a meaning. It also bounds a string's
// length, so a long one is written as a sum.
std::string dot_string(std::string_view name) {
    constexpr std::size_t longest_part = 1000;
    std::size_t count = 0;
    const auto escape = [&count](std::string_view character) {
        std::string written = ++count % longest_part == 0 ? "\" + \"" : "";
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
