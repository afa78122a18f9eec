// An unbounded queue of tasks in one strict order, with no lock on its common path.
//
// A producer draws a ticket from the tail, and a consumer from the head, each with one fetch_add.
// Equal tickets meet at one slot, so tasks leave in the order of their tickets. Nobody retries
// because of contention, and the floor is one cache-line transfer for each task on each side.
//
// A consumer draws without looking at the tail, so it may come before its producer. It can then
// watch the slot, and the next task is handed straight to it. It abandons the slot before it does
// anything else, and a producer that finds its slot abandoned draws again.
//
// The idea is that of Morrison and Afek's LCRQ, and of Yang and Mellor-Crummey's queue.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "segment_list.hh"

namespace threadpool::detail {

enum class PushResult : std::uint8_t {
    handed_off,  // A waiting consumer has it.
    queued,
    out_of_memory,
    not_pushed,  // The ticket was void or abandoned. Only try_push() returns it.
};

enum class PopResult : std::uint8_t {
    task,
    claimed,  // The consumer holds an empty slot. Call watch() or give_up().
    nothing,
};

enum class Attempt : std::uint8_t {
    taken,
    empty,
    look_again,
    contended,  // Another consumer was quicker, and there are more tasks.
};

using IsDead = FunctionRef<bool(const ErasedTask& task)>;

class SegmentQueue {
public:
    // What one thread has seen of the queue's two ends.
    class View {
    public:
        // Tasks that it has seen, less those that it knows have gone.
        std::size_t seen_backlog() const noexcept { return distance(next_, tail_seen_); }

    private:
        friend class SegmentQueue;

        Ticket tail_seen_ = 0;
        Ticket next_ = 0;  // Its next ticket, if no other consumer draws.
    };

    // One consumer's place. It releases its slots a segment at a time; see leave().
    class Consumer : public View {
    public:
        // A hint: it has met another thread since its owner last cleared this.
        bool contended = false;

    private:
        friend class SegmentQueue;

        SegmentRef current_;
        std::size_t taken_ = 0;  // From current_, and not yet released.
        Slot* claimed_ = nullptr;
    };

    // Tasks taken out by detach(). Call take() until it is false.
    class Detached {
    public:
        bool take(QueuedTask& task) noexcept {
            while (next_ < end_) {
                const Ticket ticket = next_++;
                if (!queue_->claim(consumer_, ticket)) continue;
                if (abandon(consumer_, task) == PopResult::task) return true;
            }
            if (queue_) queue_->leave(consumer_);
            queue_ = nullptr;
            return false;
        }

    private:
        friend class SegmentQueue;

        SegmentQueue* queue_ = nullptr;
        Ticket next_ = 0;
        Ticket end_ = 0;
        Consumer consumer_;
    };

    // It keeps that many drained segments for reuse. Throws std::bad_alloc. It must be emptied
    // before it is destroyed.
    explicit SegmentQueue(std::size_t spare_segments) : segments_(spare_segments) {}

    // Producing.

    PushResult push(const QueuedTask& task) noexcept {
        for (;;) {
            const PushResult result = try_push(task, [] { return true; });
            if (result != PushResult::not_pushed) return result;
        }
    }

    // Draws one ticket, and only then asks `may_go()`. If the answer is no, the slot is abandoned.
    template <typename MayGo>
    PushResult try_push(const QueuedTask& task, MayGo may_go) noexcept {
        const Ticket ticket = tail_.fetch_add(1, std::memory_order_seq_cst);
        if (likely(may_go())) return fill(ticket, task);
        abandon_unfilled(ticket);
        return PushResult::not_pushed;
    }

    // Pushes the task only for a consumer that is waiting. `may_go()` is asked after that consumer
    // has been seen.
    //
    // A producer that draws too late abandons its slot, which counts as a task until a consumer
    // skips it. So the last few consumers are won by compare-and-swap.
    template <typename MayGo>
    bool try_hand_off(const QueuedTask& task, MayGo may_go) noexcept {
        const auto waiting_from = [&](Ticket first) {
            const Ticket drawn = head();
            return first < drawn && may_go() ? drawn : 0;
        };
        Ticket next = tail();
        for (Ticket end = waiting_from(next); next < end;) {
            Ticket ticket = next;
            if (end - next > few_consumers) {
                ticket = tail_.fetch_add(1, std::memory_order_seq_cst);
            } else if (!advance(tail_, next, next + 1)) {
                continue;
            }
            if (ticket >= end) end = waiting_from(ticket);
            if (ticket >= end) {
                abandon_unfilled(ticket);
                return false;
            }
            const PushResult result = fill(ticket, task);
            if (result != PushResult::not_pushed) return result != PushResult::out_of_memory;
            next = ticket + 1;
        }
        return false;
    }

    // Consuming.

    PopResult pop(Consumer& consumer, QueuedTask& task) noexcept {
        const Ticket ticket = head_.fetch_add(1, std::memory_order_seq_cst);
        consumer.contended |= ticket != consumer.next_;
        consumer.next_ = ticket + 1;
        return claim(consumer, ticket) ? poll(consumer, task) : PopResult::nothing;
    }

    void look_at_tail(View& view) const noexcept { view.tail_seen_ = tail(); }

    // A draw that is not blind. It gets only a ticket that a producer had at look_at_tail(). Some
    // consumer must then pass it to take_drawn().
    Attempt try_draw_seen(View& view, Ticket& drawn) noexcept {
        if (view.seen_backlog() == 0) return Attempt::empty;
        view.next_ = head();
        if (view.seen_backlog() == 0) return Attempt::empty;
        drawn = view.next_;
        if (!advance(head_, view.next_, drawn + 1)) {
            return view.seen_backlog() == 0 ? Attempt::empty : Attempt::contended;
        }
        view.next_ = drawn + 1;
        return Attempt::taken;
    }

    // Returns false if the ticket's producer has gone elsewhere, or is too slow.
    bool take_drawn(Consumer& consumer, Ticket ticket, QueuedTask& task) noexcept {
        PopResult result = claim(consumer, ticket) ? poll(consumer, task) : PopResult::nothing;
        if (result == PopResult::claimed) {
            spin_until(Clock::now() + timing::slot_fill,
                       [&consumer] { return is_answered(consumer); });
            result = abandon(consumer, task);
        }
        return result == PopResult::task;
    }

    // The next four are for a claimed slot. All but the first take the task if it has come.

    static bool is_answered(const Consumer& consumer) noexcept {
        return consumer.claimed_->state.load(std::memory_order_relaxed) >= Slot::abandoned;
    }

    static PopResult poll(Consumer& consumer, QueuedTask& task) noexcept {
        return take(consumer, consumer.claimed_->state.load(std::memory_order_acquire), task);
    }

    // Tells the slot's producer that it need not wake anyone.
    static PopResult watch(Consumer& consumer, QueuedTask& task) noexcept {
        Atomic<std::uint64_t>& state = consumer.claimed_->state;
        return take(consumer, state.exchange(Slot::watched, std::memory_order_acquire), task);
    }

    // Never `claimed`.
    static PopResult abandon(Consumer& consumer, QueuedTask& task) noexcept {
        Atomic<std::uint64_t>& state = consumer.claimed_->state;
        const PopResult result =
            take(consumer, state.exchange(Slot::abandoned, std::memory_order_acq_rel), task);
        consumer.claimed_ = nullptr;
        return result == PopResult::task ? result : PopResult::nothing;
    }

    // Gives up the slot of a blind draw. If no producer has drawn its ticket, the consumer draws
    // that too, which spares a producer the detour.
    PopResult give_up(Consumer& consumer, QueuedTask& task) noexcept {
        Ticket ticket = consumer.next_ - 1;
        if (!advance(tail_, ticket, ticket + 1)) return abandon(consumer, task);
        segments_.look_ahead(ticket);
        return take(consumer, Slot::abandoned, task);
    }

    // About how many consumers will be handed a task before this one.
    std::size_t waiting_before(const Consumer& consumer) const noexcept {
        return distance(tail(), consumer.next_ - 1);
    }

    // Call it before the consumer sleeps or ends, or its last segment is never recycled.
    void leave(Consumer& consumer) noexcept {
        assert(!consumer.claimed_);
        if (consumer.taken_ != 0) segments_.release(*consumer.current_.segment, consumer.taken_);
        consumer.current_ = {};
        consumer.taken_ = 0;
    }

    // Draws every ticket that producers have drawn.
    void detach(Detached& detached) noexcept {
        detached.queue_ = this;
        detached.end_ = tail();
        detached.next_ = head();
        while (detached.next_ < detached.end_ && !advance(head_, detached.next_, detached.end_)) {
        }
    }

    // Forgets the oldest task for as long as `is_dead` is true of it. A task that is dead stays so,
    // and has nothing to destroy.
    void drop_first_while(IsDead is_dead) noexcept {
        const auto is_droppable = [&is_dead](const Slot& slot) {
            const std::uint64_t state = slot.state.load(std::memory_order_acquire);
            return state == Slot::abandoned || (state >= Slot::filled && is_dead(slot.task));
        };
        Consumer consumer;
        for (Ticket ticket = head(); ticket < tail(); ticket = head()) {
            if (!segments_.peek(ticket, is_droppable)) break;
            Ticket expected = ticket;
            QueuedTask dropped;
            if (advance(head_, expected, ticket + 1)) take_drawn(consumer, ticket, dropped);
        }
        leave(consumer);
    }

    // Counting. A push under way counts as a task.

    bool has_waiting_consumer() const noexcept { return head() > tail(); }

    Ticket head() const noexcept { return head_.load(std::memory_order_seq_cst); }
    Ticket tail() const noexcept { return tail_.load(std::memory_order_seq_cst); }

    const Atomic<Ticket>& tail_counter() const noexcept { return tail_; }

    static std::size_t distance(Ticket head, Ticket tail) noexcept {
        return tail > head ? static_cast<std::size_t>(tail - head) : 0;
    }

    // It is 0 only if each task pushed before the call has a consumer.
    std::size_t size() const noexcept {
        const Ticket drawn = tail();
        return distance(head(), drawn);
    }

private:
    static constexpr std::size_t few_consumers = tuned(4) - 1;

    static bool advance(Atomic<Ticket>& count, Ticket& from, Ticket to) noexcept {
        return count.compare_exchange_strong(from, to, std::memory_order_seq_cst,
                                             std::memory_order_relaxed);
    }

    THREADPOOL_DETAIL_NOINLINE void abandon_unfilled(Ticket ticket) noexcept {
        bool out_of_memory = false;
        const SegmentRef found = segments_.find_for_producer(ticket, out_of_memory);
        segments_.look_ahead(ticket);
        if (!found.segment) return;
        Atomic<std::uint64_t>& state = found.slot(ticket).state;
        if (state.exchange(Slot::abandoned, std::memory_order_acq_rel) == Slot::abandoned) {
            segments_.release(*found.segment, 1);
        }
    }

    PushResult fill(Ticket ticket, const QueuedTask& task) noexcept {
        bool out_of_memory = false;
        const SegmentRef found = segments_.find_for_producer(ticket, out_of_memory);
        if (unlikely(!found.segment)) {
            return out_of_memory ? PushResult::out_of_memory : PushResult::not_pushed;
        }
        Slot& slot = found.slot(ticket);
        slot.task = task.task;
        const std::uint64_t before =
            slot.state.exchange(Slot::filled + task.stamp, std::memory_order_acq_rel);
        assert(before < Slot::filled);
        if (unlikely(before == Slot::abandoned)) segments_.release(*found.segment, 1);
        segments_.look_ahead(ticket);
        if (before == Slot::abandoned) return PushResult::not_pushed;
        return before == Slot::watched ? PushResult::handed_off : PushResult::queued;
    }

    // Returns false if the ticket is void.
    bool claim(Consumer& consumer, Ticket ticket) noexcept {
        assert(!consumer.claimed_);
        if (unlikely(!consumer.current_.contains(ticket))) {
            leave(consumer);
            consumer.current_ = segments_.find_for_consumer(ticket);
            if (!consumer.current_.segment) return false;
        }
        consumer.claimed_ = &consumer.current_.slot(ticket);
        return true;
    }

    static PopResult take(Consumer& consumer, std::uint64_t state, QueuedTask& task) noexcept {
        if (unlikely(state < Slot::abandoned)) return PopResult::claimed;
        const Slot& slot = *consumer.claimed_;
        consumer.claimed_ = nullptr;
        ++consumer.taken_;
        if (unlikely(state == Slot::abandoned)) return PopResult::nothing;
        task.task = slot.task;
        task.stamp = state - Slot::filled;
        return PopResult::task;
    }

    alignas(false_sharing_range) Atomic<Ticket> tail_{0};
    alignas(false_sharing_range) Atomic<Ticket> head_{0};
    alignas(false_sharing_range) SegmentList segments_;
};

}  // namespace threadpool::detail
