#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <new>

#include "../../../likely.h"
#include "../../detail/errors.hh"
#include "../sync/mutex.hh"
#include "../sync/padding.hh"
#include "segment.hh"

namespace threadpool::detail {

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

    THREADPOOL_DETAIL_ALWAYS_INLINE SegmentRef find_for_producer(Ticket ticket,
                                                                 bool& out_of_memory) noexcept {
        const SegmentRef found = producers_.find(ticket);
        return likely(found.segment) ? found : find_or_add(ticket, out_of_memory);
    }

    SegmentRef find_for_consumer(Ticket ticket) noexcept {
        const SegmentRef found = consumers_.find(ticket);
        return found.segment ? found : find_or_void(ticket);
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

    // Null if out of memory.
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
        ticket < end() ? keep_as_spare(segment) : append(*segment.release());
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
        Segment* segment = in_use_.oldest();
        while (segment && segment->first + Segment::length <= ticket) segment = segment->newer;
        const SegmentRef found = if_it_contains(segment, ticket);
        if (found.segment) consumers_.advance_to(*found.segment);
        return found;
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
