// A doubly linked list that allocates nothing.
#pragma once

#include <cassert>
#include <cstddef>

namespace threadpool::detail {

template <typename Node>
struct ListLinks {
    Node* older = nullptr;
    Node* newer = nullptr;
};

// Nodes in the order added, linked through their ListLinks base, so adding one allocates nothing.
// As the idle stack, its newest is woken for work and its oldest is retired.
template <typename Node>
class IntrusiveList {
public:
    bool empty() const noexcept { return size_ == 0; }
    std::size_t size() const noexcept { return size_; }
    Node* newest() const noexcept { return newest_; }
    Node* oldest() const noexcept { return oldest_; }
    bool contains(const Node& node) const noexcept { return node.newer || newest_ == &node; }

    // It reads no other node, whose cache line may be another thread's.
    void push(Node& node) noexcept { link(newest_, node, nullptr); }

    // After null, it is the oldest.
    void insert_after(Node* older, Node& node) noexcept { link(older, node, link_after(older)); }

    void remove(Node& node) noexcept {
        assert(contains(node));
        link_after(node.older) = node.newer;
        link_before(node.newer) = node.older;
        node.older = nullptr;
        node.newer = nullptr;
        --size_;
    }

    // Returns null if empty.
    Node* pop_newest() noexcept { return pop(newest_); }
    Node* pop_oldest() noexcept { return pop(oldest_); }

private:
    // Null stands for the list's own ends.
    Node*& link_after(Node* node) noexcept { return node ? node->newer : oldest_; }
    Node*& link_before(Node* node) noexcept { return node ? node->older : newest_; }
    void link(Node* older, Node& node, Node* newer) noexcept {
        assert(!contains(node));
        node.older = older;
        node.newer = newer;
        link_after(older) = &node;
        link_before(newer) = &node;
        ++size_;
    }

    Node* pop(Node* node) noexcept {
        if (node) remove(*node);
        return node;
    }

    Node* newest_ = nullptr;
    Node* oldest_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace threadpool::detail
