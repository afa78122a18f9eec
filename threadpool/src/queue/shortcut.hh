#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "../sync/primitives.hh"
#include "../sync/spin_lock.hh"
#include "load.hh"

namespace threadpool::detail {

// Room for one of a Fifo's parcels, on the cache line that its consumers poll. In a queue that
// seldom holds more than one, a parcel crosses to its consumer with the news of it, and the Lane is
// never touched. One writer and one reader at a time.
class Shortcut {
public:
    // The parcel's place in the queue, counting from 1; or 0 if there is none.
    std::uint64_t place() const noexcept { return place_.load(std::memory_order_acquire); }

    // False if it is occupied. The Fifo's count publishes the parcel.
    bool write(const QueuedTask& parcel, std::uint64_t place_in_queue) noexcept {
        if (place() != 0) return false;
        Units& units = units_.write();
        std::memcpy(units.data(), &parcel, sizeof(parcel));
        place_.store(place_in_queue, std::memory_order_relaxed);
        return true;
    }

    void read(QueuedTask& parcel) noexcept {
        std::memcpy(static_cast<void*>(&parcel), units_.read().data(), sizeof(parcel));
        place_.store(0, std::memory_order_release);
    }

    void swap(Shortcut& other) noexcept {
        swap_unshared(place_, other.place_);
        units_.write().swap(other.units_.write());
    }

private:
    using Units = std::array<Unit, units_per_task>;

    Atomic<std::uint64_t> place_{0};
    Plain<Units> units_;
};

}  // namespace threadpool::detail
