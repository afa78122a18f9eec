#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "../../detail/compiler.hh"
#include "work_deque.hh"

namespace threadpool::detail {

// A pool's deques, with a bit for each that may have tasks. Only a deque's owner changes its bit,
// so a pool that forks nothing reads one word, and a thief reads only the deques in use.
class DequeSet {
    struct Block;

public:
    static constexpr std::uint64_t all_bits = UINT64_MAX;

    // A deque, and its owner's record of its bit. Deques in different blocks share bits.
    class Member : public WorkDeque {
    public:
        std::size_t number() const noexcept { return number_; }
        std::uint64_t bit() const noexcept { return bit_; }

        // Call it before a push.
        void activate() noexcept {
            if (active_) return;
            active_ = true;
            block_->active.fetch_add(bit_, std::memory_order_seq_cst);
        }

        void deactivate_if_empty() noexcept {
            if (!active_ || size() != 0) return;
            active_ = false;
            block_->active.fetch_sub(bit_, std::memory_order_seq_cst);
            shrink();
        }

    private:
        friend class DequeSet;

        Block* block_ = nullptr;
        std::size_t number_ = 0;
        std::uint64_t bit_ = 0;
        bool active_ = false;
    };

    DequeSet() = default;
    DequeSet(const DequeSet&) = delete;
    DequeSet& operator=(const DequeSet&) = delete;
    ~DequeSet() {
        for (const Block* block = first_.following(); block;) {
            delete std::exchange(block, block->following());
        }
    }

    // It takes one caller at a time. `deque` must last as long as this does. Throws std::bad_alloc.
    void add(Member& deque) {
        if (last_->count == width) {
            auto* const block = new Block;
            std::exchange(last_, block)->next.store(block, std::memory_order_seq_cst);
        }
        deque.block_ = last_;
        deque.number_ = size_++;
        deque.bit_ = std::uint64_t{1} << last_->count;
        last_->deques[last_->count++] = &deque;
    }

    bool any_active() const noexcept {
        for (const Block* block = &first_; block; block = block->following()) {
            if (block->active_bits() != 0) return true;
        }
        return false;
    }

    // Calls `visit(deque)` for the active ones among `bits`, until it is true. Thieves give
    // different `start`s, so that they do not all meet at one deque.
    template <typename Visit>
    bool find(std::uint64_t bits, std::size_t start, Visit visit) const noexcept {
        const std::uint64_t first = all_bits << (start % width);
        for (const Block* block = &first_; block; block = block->following()) {
            const std::uint64_t active = block->active_bits() & bits;
            for (std::uint64_t left : {active & first, active & ~first}) {
                for (; left != 0; left &= left - 1) {
                    if (visit(*block->deques[lowest_bit(left)])) return true;
                }
            }
        }
        return false;
    }

private:
    static constexpr std::size_t width = tuned(64);

    struct Block {
        Block* following() const noexcept { return next.load(std::memory_order_seq_cst); }
        std::uint64_t active_bits() const noexcept {
            return active.load(std::memory_order_seq_cst);
        }

        Atomic<std::uint64_t> active{0};
        Atomic<Block*> next{nullptr};
        [[maybe_unused]] Padding after_active{};
        std::array<WorkDeque*, width> deques{};  // Each is written before its bit is first set.
        std::size_t count = 0;
    };

    Block first_;
    Block* last_ = &first_;
    std::size_t size_ = 0;
};

}  // namespace threadpool::detail
