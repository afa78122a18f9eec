// A SegmentQueue's storage: slots, in segments that are recycled.
#pragma once

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../base/errors.hh"
#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../sync/mutex.hh"
#include "../sync/primitives.hh"
#include "erased_task.hh"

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
    SegmentRef find(Ticket ticket) const noexcept {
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
        SegmentRef find(Ticket ticket) const noexcept {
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

// A SegmentQueue's storage. It says which segment a ticket is in, adds segments, and recycles them.
//
// A ticket that is needed while no segment covers it becomes void, unless its producer can add
// one: the next segment starts after it, and both of its holders draw again.
//
// Producers look half a segment ahead, so that they do not all run out of slots at once.
class SegmentList {
public:
    // Two segments are enough for a queue that stays short. Throws std::bad_alloc.
    explicit SegmentList(std::size_t most_spares) : most_spares_(most_spares) {
        auto first = std::make_unique<Segment>();
        auto second = std::make_unique<Segment>();
        if (!spares_.valid() || !push_spare(*second)) throw_error(std::bad_alloc());
        static_cast<void>(second.release());
        const Lock lock(mutex_);
        append(*first.release());
    }

    SegmentList(const SegmentList&) = delete;
    SegmentList& operator=(const SegmentList&) = delete;

    ~SegmentList() {
        while (const Segment* segment = in_use_.pop_oldest()) delete segment;
        while (take_spare()) {
        }
    }

    // In both, the segment is null if the ticket is void.

    SegmentRef find_for_producer(Ticket ticket, bool& out_of_memory) noexcept {
        const SegmentRef found = producers_.find(ticket);
        return likely(found.segment) ? found : find_or_add(ticket, out_of_memory);
    }

    SegmentRef find_for_consumer(Ticket ticket) noexcept {
        const SegmentRef found = consumers_.find(ticket);
        return found.segment ? found : find_or_void(ticket);
    }

    // Returns `test(slot)`, or false if the ticket has no segment. The caller need not hold the
    // ticket, since the lock keeps the segment from being reused.
    template <typename Test>
    bool peek(Ticket ticket, const Test& test) noexcept {
        const TimedLock lock(mutex_);
        const SegmentRef found = find_from_oldest(ticket);
        return found.segment && test(found.slot(ticket));
    }

    // A producer calls it for every ticket that it draws.
    void look_ahead(Ticket ticket) noexcept {
        if (unlikely(ticket % look_period == 0)) add_if_missing(ticket + look_distance);
    }

    // A consumer that has had a segment to itself resets it, since its slots are in that cache.
    // Any other segment's must be fetched, and the producer that reuses it needs them anyway.
    void release(Segment& segment, std::size_t slots) noexcept {
        const std::size_t before = segment.unreleased.fetch_sub(slots, std::memory_order_acq_rel);
        assert(before >= slots);
        if (slots == Segment::length) segment.reset();
        if (before == slots) recycle(segment);
    }

private:
    static constexpr std::size_t look_period = (Segment::length + 3) / 4;
    static constexpr std::size_t look_distance = Segment::length / 2;

    std::unique_ptr<Segment> take_spare() noexcept {
        Item spare;
        return std::unique_ptr<Segment>(spares_.pop(spare) ? spare.get<Segment*>() : nullptr);
    }

    // Returns null if out of memory.
    std::unique_ptr<Segment> make_segment() noexcept {
        THREADPOOL_DETAIL_TRY {
            std::unique_ptr<Segment> segment = take_spare();
            if (!segment) return std::make_unique<Segment>();
            segment->reset();
            return segment;
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return nullptr;
        }
    }

    Ticket end() const noexcept { return end_.load(std::memory_order_relaxed); }

    void append(Segment& segment) noexcept THREADPOOL_REQUIRES(mutex_) {
        segment.first = end();
        end_.store(segment.first + Segment::length, std::memory_order_relaxed);
        in_use_.push(segment);
        producers_.advance_to(segment);
    }

    bool push_spare(Segment& segment) noexcept {
        Item spare;
        return spare.emplace<Segment*>(*this, &segment) && spares_.push(spare);
    }

    // Leaves `segment` to the caller, to free after the lock, if there are enough spares.
    void keep_as_spare(std::unique_ptr<Segment>& segment) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (spares_.size() < most_spares_ && push_spare(*segment)) {
            static_cast<void>(segment.release());
        }
    }

    // Makes a segment if `ticket` is past the end. False if out of memory.
    THREADPOOL_DETAIL_NOINLINE bool add_if_missing(Ticket ticket) noexcept {
        if (ticket < end()) return true;
        std::unique_ptr<Segment> segment = make_segment();
        if (!segment) return false;
        const TimedLock lock(mutex_);
        if (ticket < end()) {
            keep_as_spare(segment);
        } else {
            append(*segment.release());
        }
        return true;
    }

    THREADPOOL_DETAIL_NOINLINE SegmentRef find_or_add(Ticket ticket, bool& out_of_memory) noexcept {
        while (!out_of_memory && ticket >= end()) out_of_memory = !add_if_missing(ticket);
        const TimedLock lock(mutex_);
        void_if_past_end(ticket);
        Segment* segment = in_use_.newest();
        while (segment && segment->first > ticket) segment = segment->older;
        return if_it_contains(segment, ticket);
    }

    THREADPOOL_DETAIL_NOINLINE SegmentRef find_or_void(Ticket ticket) noexcept {
        const TimedLock lock(mutex_);
        void_if_past_end(ticket);
        const SegmentRef found = find_from_oldest(ticket);
        if (found.segment) consumers_.advance_to(*found.segment);
        return found;
    }

    SegmentRef find_from_oldest(Ticket ticket) const noexcept THREADPOOL_REQUIRES(mutex_) {
        Segment* segment = in_use_.oldest();
        while (segment && segment->first + Segment::length <= ticket) segment = segment->newer;
        return if_it_contains(segment, ticket);
    }

    static SegmentRef if_it_contains(Segment* segment, Ticket ticket) noexcept {
        const SegmentRef found{segment, segment ? segment->first : SegmentRef::none};
        return found.contains(ticket) ? found : SegmentRef{};
    }

    void void_if_past_end(Ticket ticket) noexcept THREADPOOL_REQUIRES(mutex_) {
        if (ticket >= end()) end_.store(ticket + 1, std::memory_order_relaxed);
    }

    THREADPOOL_DETAIL_NOINLINE void recycle(Segment& released) noexcept {
        std::unique_ptr<Segment> segment(&released);
        const TimedLock lock(mutex_);
        in_use_.remove(released);
        keep_as_spare(segment);
    }

    SegmentWindow producers_;
    [[maybe_unused]] Padding before_consumers_{};
    SegmentWindow consumers_;
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;            // For writing the windows, end_ and spares_ too.
    Atomic<Ticket> end_{0};  // Every ticket below it has, or had, a segment, or is void.
    IntrusiveList<Segment> in_use_ THREADPOOL_GUARDED_BY(mutex_);
    ItemRing spares_;
    const std::size_t most_spares_;
};

}  // namespace threadpool::detail
