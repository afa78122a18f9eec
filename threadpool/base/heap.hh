// A heap that allocates nothing, and from whose middle a node can leave.
#pragma once

#include <cstdint>
#include <utility>

namespace threadpool::detail {

// A place in an order. The lower key goes first, and among equals the earlier arrival.
struct Rank {
    bool operator<(const Rank& other) const noexcept {
        return key != other.key ? key < other.key : arrival < other.arrival;
    }

    std::int64_t key;
    std::uint64_t arrival;
};

// A pairing heap (Fredman, Sedgewick, Sleator and Tarjan), linked through its nodes. It is not
// thread-safe.
class Heap {
public:
    // Its fields mean nothing until it is added.
    class Node {
    public:
        Rank rank() const noexcept { return rank_; }

    private:
        friend class Heap;

        Node* child_;
        Node* next_;
        Node* previous_;  // A first child has its parent here.
        Rank rank_;
    };

    // Returns null if the heap is empty.
    Node* top() const noexcept { return root_; }

    void add(Node& node, Rank rank) noexcept {
        node.child_ = nullptr;
        node.next_ = nullptr;
        node.previous_ = nullptr;
        node.rank_ = rank;
        root_ = merge(root_, &node);
    }

    void remove(Node& node) noexcept {
        if (&node == root_) {
            root_ = nullptr;
        } else {
            unlink(node);
        }
        root_ = merge(root_, merge_siblings(node.child_));
    }

private:
    static void unlink(Node& node) noexcept {
        Node& previous = *node.previous_;
        Node*& link = previous.child_ == &node ? previous.child_ : previous.next_;
        link = node.next_;
        if (node.next_) node.next_->previous_ = &previous;
    }

    // Each argument is a root, or null.
    static Node* merge(Node* one, Node* other) noexcept {
        if (!one) return other;
        if (!other) return one;
        if (other->rank_ < one->rank_) std::swap(one, other);
        other->previous_ = one;
        other->next_ = one->child_;
        if (other->next_) other->next_->previous_ = other;
        one->child_ = other;
        return one;
    }

    // Merges them in pairs from the first, and then the pairs from the last. A single pass would
    // leave the next removal just as many children to go through.
    static Node* merge_siblings(Node* first) noexcept {
        Node* pairs = nullptr;
        while (first) {
            Node* const second = first->next_;
            Node* const third = second ? second->next_ : nullptr;
            Node* const pair = merge(first, second);
            pair->next_ = pairs;
            pairs = pair;
            first = third;
        }
        Node* merged = nullptr;
        while (pairs) {
            Node* const next = pairs->next_;
            merged = merge(merged, pairs);
            pairs = next;
        }
        return merged;
    }

    Node* root_ = nullptr;
};

}  // namespace threadpool::detail
