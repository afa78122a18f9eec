// A pool's queued tasks, and which of them is next. It knows nothing of workers.
//
// There are two parts. The FIFO carries tasks of priority 0, and is where idle consumers wait. The
// ranked queue holds the rest: other priorities, and all that comes during a pause.
//
// Consumers draw from the FIFO blindly, which is what lets it scale. A blind draw could get a task
// that came after the consumer last looked at the ranked queue. Three rules keep the order exact.
//
//  1. While the ranked queue has a task of priority 0 or better, or the queue is held, new tasks of
//     priority 0 go there too. So a blind draw only gets tasks that were submitted before those.
//  2. Among tasks of priority 0, the FIFO's are therefore older, and go first.
//  3. A task that is better than all that are queued may be handed to a consumer that waits in the
//     FIFO. So a pool that keeps up with its load uses only the FIFO, whatever the priorities.
//
// Other draws are not blind. A consumer takes a task only if it had seen it before it found all the
// better queues empty. So it cannot pass over a better task that was submitted before that one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "../../../likely.h"
#include "../../detail/compiler.hh"
#include "../../options.hh"
#include "../sync/backoff.hh"
#include "life_cycle.hh"
#include "ranked_queue.hh"
#include "segment_queue.hh"

namespace threadpool::detail {

class RunQueue {
public:
    // One worker's place in the FIFO, and in each level.
    struct Consumer {
        SegmentQueue::Consumer fifo;
        std::array<SegmentQueue::Consumer, RankedQueue::most_levels> levels;
    };

    // How many tickets have been drawn so far, on each side.
    struct Traffic {
        std::uint64_t pushes;
        std::uint64_t pops;
    };

    // Tasks taken out by detach(). Call take() until it is false.
    class Backlog {
    public:
        bool take(QueuedTask& task) noexcept { return fifo_.take(task) || ranked_.take(task); }

    private:
        friend class RunQueue;

        SegmentQueue::Backlog fifo_;
        RankedQueue::Backlog ranked_;
    };

    RunQueue(const LifeCycle& life, bool priorities_recur)
        : life_(life), ranked_(priorities_recur) {}

    // Out of memory, the task is still the caller's.
    THREADPOOL_DETAIL_ALWAYS_INLINE PushResult push(Priority priority,
                                                    const QueuedTask& task) noexcept {
        return priority.value == 0 && is_plain() ? fifo_.push(task) : push_by_rank(priority, task);
    }

    // Whether a task of priority 0 would go to the FIFO.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool fifo_is_open() const noexcept {
        return likely(is_plain()) || beats_ranked({});
    }

    // For a task of priority 0, after fifo_is_open(). See SegmentQueue::try_push.
    template <typename MayGo>
    THREADPOOL_DETAIL_ALWAYS_INLINE PushResult try_push_to_fifo(const QueuedTask& task,
                                                                MayGo may_go) noexcept {
        return fifo_.try_push(task, may_go);
    }

    const Atomic<Ticket>& fifo_tickets() const noexcept { return fifo_.tail_counter(); }

    // Pushes the tasks one by one, and after `most_steps`, or when memory runs out, the rest as a
    // block. So only the first step can fail, and then the block is still the caller's.
    PushResult push(Priority priority, TaskBlock& block, std::size_t most_steps) noexcept {
        const std::size_t count = block.size();
        for (; most_steps != 0 && !block.empty(); --most_steps, block.pop()) {
            if (push(priority, *block.begin()) == PushResult::out_of_memory) break;
        }
        if (block.size() == count) return PushResult::out_of_memory;
        if (block.empty()) {
            TaskBlock::destroy(&block);
        } else {
            store_if_changed(plain_, false);
            ranked_.push(priority.value, block);
        }
        return PushResult::queued;
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE PopResult pop(Consumer& consumer, QueuedTask& task) noexcept {
        return likely(is_plain()) ? fifo_.pop(consumer.fifo, task) : pop_by_rank(consumer, task);
    }

    // Never `claimed`.
    PopResult give_up(Consumer& consumer, QueuedTask& task) noexcept {
        return fifo_.give_up(consumer.fifo, task);
    }

    // True if a consumer that waits in the FIFO should give its slot up, and pop again.
    bool has_news() const noexcept { return !is_plain() && (is_held() || !ranked_.empty()); }

    // See SegmentQueue::leave.
    void leave(Consumer& consumer) noexcept {
        fifo_.leave(consumer.fifo);
        for (RankedQueue::Level* level = ranked_.first_level(); level; level = level->next()) {
            level->queue.leave(consumer.levels[level->index]);
        }
    }

    void detach(Backlog& backlog) noexcept {
        fifo_.detach(backlog.fifo_);
        ranked_.detach(backlog.ranked_);
    }

    // Call it before the pool enters a phase that holds tasks, which the plain path does not check.
    void expect_hold() noexcept { store_if_changed(plain_, false); }

    // Exact, while nothing is pushed. `head_seen` spares most calls the consumers' cache line.
    bool holds_at_most(std::size_t count, Ticket& head_seen) noexcept {
        const std::size_t ranked = is_plain() ? 0 : ranked_size();
        const Ticket tail = fifo_.tail();
        if (SegmentQueue::distance(head_seen, tail) + ranked > count) head_seen = fifo_.head();
        return SegmentQueue::distance(head_seen, tail) + ranked <= count;
    }

    // The rest take no lock.

    // True if a task is better than `priority`, or with `or_equal`, as good.
    bool has_task_before(std::int64_t priority, bool or_equal) const noexcept {
        if (!or_equal && priority == INT64_MIN) return false;
        const std::int64_t worst = or_equal ? priority : priority - 1;
        return (worst >= 0 && fifo_.size() != 0) ||
               (!is_plain() && ranked_.has_task_as_good_as(worst));
    }

    // About how many tasks could start now. It is 0 only if none could.
    std::size_t runnable() const noexcept {
        if (is_plain()) return fifo_.size();
        if (is_held()) return 0;
        return ranked_.empty() ? fifo_.size() : std::max<std::size_t>(size(), 1);
    }

    // Never more than the queue held at some moment of the call.
    std::size_t size() const noexcept {
        const Ticket tail = fifo_.tail();
        const std::size_t ranked = ranked_size();
        return SegmentQueue::distance(fifo_.head(), tail) + ranked;
    }

    Traffic traffic() const noexcept {
        return {fifo_.tail() + ranked_.pushed(), fifo_.head() + ranked_.popped()};
    }

    // What Traffic::pops will be once the tasks that are queued now have gone.
    std::uint64_t end_of_backlog() const noexcept {
        return std::max(fifo_.tail(), fifo_.head()) + ranked_.pushed();
    }

private:
    static constexpr std::size_t spare_segments = tuned(64);

    // The FIFO or a level.
    struct Source {
        SegmentQueue* queue;
        SegmentQueue::Consumer* consumer;
        std::int64_t priority;
    };

    struct Sources {
        std::array<Source, RankedQueue::most_levels + 1> list;
        std::size_t count = 0;
    };

    bool is_held() const noexcept { return life_.is_held(); }
    bool is_plain() const noexcept { return plain_.load(std::memory_order_seq_cst); }

    std::size_t ranked_size() const noexcept {
        const std::uint64_t pushed = ranked_.pushed();
        return SegmentQueue::distance(ranked_.popped(), pushed);
    }

    THREADPOOL_DETAIL_NOINLINE bool beats_ranked(Priority priority) const noexcept {
        return !ranked_.has_task_as_good_as(priority.value) && !is_held();
    }

    THREADPOOL_DETAIL_NOINLINE PushResult push_by_rank(Priority priority,
                                                       const QueuedTask& task) noexcept {
        if (priority.value == 0) {
            if (beats_ranked(priority)) return fifo_.push(task);
        } else if (fifo_.try_hand_off(task, [this, priority] { return beats_ranked(priority); })) {
            return PushResult::handed_off;
        }
        store_if_changed(plain_, false);
        return ranked_.push(priority.value, task) ? PushResult::queued : PushResult::out_of_memory;
    }

    THREADPOOL_DETAIL_NOINLINE PopResult pop_by_rank(Consumer& consumer,
                                                     QueuedTask& task) noexcept {
        for (Backoff backoff(timing::for_level); !is_held();) {
            const Attempt attempt = try_pop_best(consumer, task);
            if (attempt == Attempt::taken) {
                consumer.fifo.contended = true;
                return PopResult::task;
            }
            if (attempt == Attempt::empty) return fifo_.pop(consumer.fifo, task);
            if (attempt == Attempt::contended) backoff.pause();
        }
        return PopResult::nothing;
    }

    // Lists the queues, best first, as far as one where the consumer has already seen tasks. Then
    // it looks at the tails of the others, worst first. True if it listed them all.
    bool look(Consumer& consumer, Sources& sources) noexcept {
        RankedQueue::Level* level = ranked_.first_level();
        bool has_seen_tasks = false;
        for (bool past_fifo = false; !has_seen_tasks && (level || !past_fifo);) {
            Source& source = sources.list[sources.count++];
            if (!past_fifo && (!level || level->priority >= 0)) {
                source = {&fifo_, &consumer.fifo, 0};
                past_fifo = true;
            } else {
                source = {&level->queue, &consumer.levels[level->index], level->priority};
                level = level->next();
            }
            has_seen_tasks = source.consumer->seen_backlog() != 0;
        }
        for (std::size_t i = sources.count - (has_seen_tasks ? 1 : 0); i-- != 0;) {
            sources.list[i].queue->look_at_tail(*sources.list[i].consumer);
        }
        return !has_seen_tasks;
    }

    // `empty` says that the next task, if there is one, is the FIFO's to give to a blind draw.
    Attempt try_pop_best(Consumer& consumer, QueuedTask& task) noexcept {
        const std::size_t levels = ranked_.level_count();
        Sources sources;
        const bool looked_at_all = look(consumer, sources);
        const std::int64_t in_heap = ranked_.heap_best();
        if (ranked_.level_count() != levels || is_held()) return Attempt::look_again;
        for (std::size_t i = 0; i < sources.count; ++i) {
            const Source& source = sources.list[i];
            if (source.priority > in_heap) return pop_from_heap(task);
            const Attempt attempt = source.queue->try_pop_seen(*source.consumer, task);
            if (attempt != Attempt::empty) return attempt;
        }
        if (!looked_at_all) return Attempt::look_again;
        return in_heap == RankedQueue::none ? Attempt::empty : pop_from_heap(task);
    }

    Attempt pop_from_heap(QueuedTask& task) noexcept {
        const bool taken = ranked_.pop_from_heap(task, [this](std::int64_t priority) {
            return !ranked_.has_level_as_good_as(priority) && (priority < 0 || fifo_.size() == 0) &&
                   !is_held();
        });
        return taken ? Attempt::taken : Attempt::look_again;
    }

    SegmentQueue fifo_{spare_segments};
    alignas(false_sharing_range) Atomic<bool> plain_{true};  // Until more than the FIFO is needed.
    const LifeCycle& life_;
    RankedQueue ranked_;
};

}  // namespace threadpool::detail
