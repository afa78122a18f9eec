#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "parcel.hh"
#include "primitives.hh"
#include "short_lock.hh"

namespace threadpool::detail {

// Room for one of a Fifo's parcels, on the cache line that its consumers poll. In a queue that
// seldom holds more than one, a parcel crosses to its consumer with the news of it, and the Lane is
// never touched. One writer and one reader at a time.
class Shortcut {
public:
    // The parcel's place in the queue, counting from 1; or 0 if there is none.
    std::uint64_t place() const noexcept { return place_.load(std::memory_order_acquire); }

    // False if it is occupied. The Fifo's count publishes the parcel.
    bool write(const Parcel& parcel, std::uint64_t place_in_queue) noexcept {
        if (place() != 0) return false;
        Units& units = units_.write();
        for (std::size_t i = 0; i < parcel.units(); ++i) units[i] = parcel.unit(i);
        place_.store(place_in_queue, std::memory_order_relaxed);
        return true;
    }

    void read(Parcel& parcel) noexcept {
        parcel.load(units_.read().data());
        place_.store(0, std::memory_order_release);
    }

    void swap(Shortcut& other) noexcept {
        swap_unshared(place_, other.place_);
        units_.write().swap(other.units_.write());
    }

private:
    using Units = std::array<Unit, Parcel::most_units>;

    Atomic<std::uint64_t> place_{0};
    Plain<Units> units_;
};

}  // namespace threadpool::detail
