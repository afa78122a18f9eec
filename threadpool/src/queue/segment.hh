#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "../../detail/compiler.hh"
#include "../../detail/erased_task.hh"
#include "../../detail/intrusive_list.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// A place in a SegmentQueue. Each side draws every number once, in rising order.
using Ticket = std::uint64_t;

// Where one producer meets one consumer. It is one cache line, so a hand-off moves only that.
struct alignas(64) Slot {
    // The states. Any larger value is `filled` plus the task's stamp.
    static constexpr std::uint64_t empty = 0;
    static constexpr std::uint64_t watched = 1;    // Its consumer is spinning on it.
    static constexpr std::uint64_t abandoned = 2;  // One side has left; the other draws again.
    static constexpr std::uint64_t filled = 3;

    Atomic<std::uint64_t> state{empty};
    ErasedTask task;
};

// The slots of consecutive tickets. Whoever is last at a slot releases it, and the segment is in
// use until all are released. So a ticket keeps its segment alive, and no hazard pointer is needed.
struct Segment : ListLinks<Segment> {
    static constexpr std::size_t length = tuned(256);

    // For a segment that is out of use. A second call touches no slot.
    void reset() noexcept {
        if (unreleased.exchange(length, std::memory_order_relaxed) == length) return;
        for (Slot& slot : slots) slot.state.store(Slot::empty, std::memory_order_relaxed);
    }

    Ticket first = 0;
    Atomic<std::size_t> unreleased{length};
    std::array<Slot, length> slots;
};

// A segment and its first ticket, so that finding a slot reads nothing of the segment.
struct SegmentRef {
    static constexpr Ticket none = Ticket{1} << 63U;

    bool contains(Ticket ticket) const noexcept { return ticket - first < Segment::length; }
    Slot& slot(Ticket ticket) const noexcept {
        return segment->slots[static_cast<std::size_t>(ticket - first)];
    }

    Segment* segment = nullptr;
    Ticket first = none;
};

// The two newest segments that one side of the queue has reached. Readers take no lock. There is
// one writer at a time.
class alignas(64) SegmentWindow {
public:
    // The result's segment is null if it is not here, and alive only if the caller holds `ticket`.
    THREADPOOL_DETAIL_ALWAYS_INLINE SegmentRef find(Ticket ticket) const noexcept {
        const SegmentRef found = entries_[0].find(ticket);
        return found.segment ? found : entries_[1].find(ticket);
    }

    // An entry never returns to an earlier value, so a reader that sees the same `first` twice has
    // read the segment that goes with it.
    void advance_to(Segment& segment) noexcept {
        if (segment.first < end_) return;
        end_ = segment.first + Segment::length;
        Entry& entry = entries_[additions_++ % entries_.size()];
        entry.first.store(SegmentRef::none, std::memory_order_relaxed);
        entry.segment.store(&segment, std::memory_order_release);
        entry.first.store(segment.first, std::memory_order_release);
    }

private:
    struct Entry {
        THREADPOOL_DETAIL_ALWAYS_INLINE SegmentRef find(Ticket ticket) const noexcept {
            SegmentRef found{nullptr, first.load(std::memory_order_acquire)};
            if (!found.contains(ticket)) return {};
            found.segment = segment.load(std::memory_order_acquire);
            return first.load(std::memory_order_relaxed) == found.first ? found : SegmentRef{};
        }

        Atomic<Ticket> first{SegmentRef::none};
        Atomic<Segment*> segment{nullptr};
    };

    std::array<Entry, 2> entries_;
    Ticket end_ = 0;
    std::size_t additions_ = 0;
};

}  // namespace threadpool::detail
