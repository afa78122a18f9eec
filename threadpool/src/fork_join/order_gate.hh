#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "../../detail/fork_join/pipeline_stages.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// Lets a pipeline's items through one stage in order, with no lock and no waiting. An item and its
// turn meet in a cell of a ring, and whichever thread brings the second goes on with the item.
class OrderGate {
public:
    // A stage that keeps no order has a gate that is never set up.
    void set_up(std::size_t in_flight) {
        while (mask_ + 1 < in_flight) mask_ = 2 * mask_ + 1;
        cells_ = std::make_unique<Cell[]>(mask_ + 1);
        cell(0).store(turn(), std::memory_order_relaxed);
    }

    explicit operator bool() const noexcept { return cells_ != nullptr; }

    // False if the item has been left here, for the thread that brings its turn.
    bool enter(PipelineItem& item) noexcept { return meet(item.number, &item) != nullptr; }

    // Returns the next item, if that was left here. It then has its turn.
    PipelineItem* leave(const PipelineItem& item) noexcept {
        return static_cast<PipelineItem*>(meet(item.number + 1, turn()));
    }

private:
    struct Cell {
        Atomic<void*> first{nullptr};
    };

    void* turn() noexcept { return this; }
    Atomic<void*>& cell(std::uint64_t number) noexcept {
        return cells_[static_cast<std::size_t>(number) & mask_].first;
    }

    // The cell's next item cannot be read from the source until this one has passed.
    void* meet(std::uint64_t number, void* own) noexcept {
        void* const other = cell(number).exchange(own, std::memory_order_acq_rel);
        if (other) cell(number).store(nullptr, std::memory_order_relaxed);
        return other;
    }

    std::unique_ptr<Cell[]> cells_;
    std::size_t mask_ = 0;
};

}  // namespace threadpool::detail
