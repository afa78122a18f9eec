// What a TaskSource has for the workers, in order, with a summary that they read under no lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../base/heap.hh"
#include "../base/utility.hh"
#include "../pool/task_source.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

// The lowest key goes first, and equals in the order added. One thread at a time may change it.
class PrecedenceHeap {
public:
    // Its fields mean nothing until it is added.
    class Node : Heap::Node {
    public:
        std::int64_t key_in_heap() const noexcept { return rank().key; }

    private:
        friend class PrecedenceHeap;

        std::uint64_t due_;
    };

    Node* top() const noexcept { return static_cast<Node*>(heap_.top()); }

    bool has_node_before(std::int64_t key) const noexcept {
        return top() && top()->key_in_heap() < key;
    }

    void add(Node& node, Precedence precedence) noexcept {
        node.due_ = precedence.due;
        heap_.add(node, {precedence.key, arrivals_++});
    }

    void remove(Node& node) noexcept { heap_.remove(node); }

    // Shows the changes so far to the two readers below. `size` is what size() is to give.
    void publish(std::size_t size) noexcept {
        if (const Node* const first = top()) {
            key_.set(first->rank().key);
            due_.set(first->due_);
        }
        size_.store(size, std::memory_order_seq_cst);
    }

    // Any thread may call these two.

    std::size_t size() const noexcept { return size_.load(std::memory_order_seq_cst); }

    std::optional<Precedence> best() const noexcept {
        if (size() == 0) return std::nullopt;
        return Precedence{key_.get(), due_.get()};
    }

private:
    Heap heap_;
    std::uint64_t arrivals_ = 0;

    [[maybe_unused]] Padding before_size_{};
    Atomic<std::size_t> size_{0};
    Relaxed<std::int64_t> key_;
    Relaxed<std::uint64_t> due_;
};

}  // namespace threadpool::detail
