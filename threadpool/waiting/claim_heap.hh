#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "../base/utility.hh"
#include "../pool/task_source.hh"

namespace threadpool::detail {

// What a TaskSource has for the workers: lowest key first, and equals in the order added. Unlike a
// task in the RunQueue, a node can leave from the middle. It is a pairing heap, linked through the
// nodes, so it never allocates. One thread at a time may change it.
class ClaimHeap {
public:
    // Its fields mean nothing until it is added.
    class Node {
        friend class ClaimHeap;

        Node* child_;
        Node* next_;
        Node* previous_;  // It is the parent of a first child.
        Claim claim_;
        std::uint64_t arrival_;
    };

    Node* top() const noexcept { return root_; }

    void add(Node& node, Claim claim) noexcept {
        node.child_ = node.next_ = node.previous_ = nullptr;
        node.claim_ = claim;
        node.arrival_ = arrivals_++;
        root_ = merge(root_, &node);
    }

    void remove(Node& node) noexcept {
        if (&node == root_) {
            root_ = nullptr;
        } else {
            (node.previous_->child_ == &node ? node.previous_->child_ : node.previous_->next_) =
                node.next_;
            if (node.next_) node.next_->previous_ = node.previous_;
        }
        root_ = merge(root_, merge_siblings(node.child_));
    }

    // Shows the changes so far to the two readers below. `size` is what size() is to give.
    void publish(std::size_t size) noexcept {
        if (root_) {
            key_.set(root_->claim_.key);
            due_.set(root_->claim_.due);
        }
        size_.store(size, std::memory_order_seq_cst);
    }

    // Any thread may call these two.

    std::size_t size() const noexcept { return size_.load(std::memory_order_seq_cst); }

    std::optional<Claim> best() const noexcept {
        return size() != 0 ? std::optional(Claim{key_.get(), due_.get()}) : std::nullopt;
    }

private:
    // Both are roots, or null.
    static Node* merge(Node* one, Node* other) noexcept {
        if (!one || !other) return one ? one : other;
        if (std::pair(other->claim_.key, other->arrival_) <
            std::pair(one->claim_.key, one->arrival_)) {
            std::swap(one, other);
        }
        other->previous_ = one;
        other->next_ = std::exchange(one->child_, other);
        if (other->next_) other->next_->previous_ = other;
        return one;
    }

    // Merges them in pairs from the first, and then the pairs from the last.
    static Node* merge_siblings(Node* first) noexcept {
        Node* pairs = nullptr;
        while (first) {
            Node* const second = first->next_;
            Node* const pair =
                merge(std::exchange(first, second ? second->next_ : nullptr), second);
            pair->next_ = std::exchange(pairs, pair);
        }
        Node* merged = nullptr;
        while (pairs) merged = merge(merged, std::exchange(pairs, pairs->next_));
        return merged;
    }

    Node* root_ = nullptr;
    std::uint64_t arrivals_ = 0;
    [[maybe_unused]] Padding before_size_{};
    Atomic<std::size_t> size_{0};
    Relaxed<std::int64_t> key_;
    Relaxed<std::uint64_t> due_;
};

}  // namespace threadpool::detail
