#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "../../detail/intrusive_list.hh"
#include "../sync/parker.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// A worker's place in its pool. A seat lasts as long as the pool, so it outlives any signal aimed
// at it; a late signal only makes its next sleeper look at `state` again.
struct WorkerSlot : ListLinks<WorkerSlot> {
    enum class State : std::uint8_t {
        vacant,
        starting,  // Hired, or standing aside: soon to search, unbidden.
        awake,     // Searching, or running a task.
        asleep,    // On the idle stack.
        leaving,   // Dismissed, and running its stop hook.
    };

    explicit WorkerSlot(std::size_t number) noexcept : index(number) {}

    const std::size_t index;
    State state = State::vacant;   // WorkerSet's lock.
    Clock::time_point idle_since;  // WorkerSet's lock.
    Parker parker;
};

// Hands out the vacant seat with the lowest index. Not thread-safe.
class WorkerSlots {
public:
    // Throws std::bad_alloc.
    WorkerSlot& occupy() {
        if (vacant_.empty()) {
            if (vacant_.capacity() == all_.size()) vacant_.reserve(2 * all_.size() + 1);
            return *all_.emplace_back(std::make_unique<WorkerSlot>(all_.size()));
        }
        std::pop_heap(vacant_.begin(), vacant_.end(), std::greater<>());
        WorkerSlot& seat = *all_[vacant_.back()];
        vacant_.pop_back();
        return seat;
    }

    // Needs no memory.
    void vacate(const WorkerSlot& seat) noexcept {
        vacant_.push_back(seat.index);
        std::push_heap(vacant_.begin(), vacant_.end(), std::greater<>());
    }

    std::size_t occupied() const noexcept { return all_.size() - vacant_.size(); }

private:
    std::vector<std::unique_ptr<WorkerSlot>> all_;
    std::vector<std::size_t> vacant_;
};

}  // namespace threadpool::detail
