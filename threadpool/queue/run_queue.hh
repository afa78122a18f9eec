// A pool's queued tasks, and which of them is next. It knows nothing of workers.
//
// There are two parts. The FIFO carries tasks of priority 0, and is where idle consumers wait. The
// ranked queue holds the rest: other priorities, and all that comes during a pause.
//
// Consumers draw from the FIFO blindly, which is what lets it scale. A blind draw could get a task
// that came after the consumer last looked at the ranked queue. Three rules keep the order exact.
//
//  1. While the ranked queue has a task of priority 0 or better, or the queue is halted, new tasks
//     of priority 0 go there too. So a blind draw only gets tasks that were submitted before those.
//  2. Among tasks of priority 0, the FIFO's are therefore older, and go first.
//  3. While no task is queued, one of any priority may be handed to a consumer that waits in the
//     FIFO. So a pool that keeps up with its load uses only the FIFO, whatever the priorities.
//
// While the ranked queue is empty and tasks may start, the queue is *plain*, and nobody looks at
// anything but the FIFO. A push to the ranked queue ends that, and a consumer brings it back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../../likely.h"
#include "../base/compiler.hh"
#include "../options.hh"
#include "life_cycle.hh"
#include "ranked_queue.hh"
#include "segment_queue.hh"

namespace threadpool::detail {

class RunQueue {
public:
    struct Consumer : RankedQueue::Consumer {
        std::size_t plain_pops = 0;  // These came in a row, and had no need of the ranked queue.
    };

    // How many tickets have been drawn so far, on each side.
    struct Traffic {
        std::uint64_t pushes;
        std::uint64_t pops;
    };

    // Tasks taken out by detach(). Call take() until it is false.
    class Detached {
    public:
        bool take(QueuedTask& task) noexcept { return fifo_.take(task) || ranked_.take(task); }

    private:
        friend class RunQueue;

        SegmentQueue::Detached fifo_;
        RankedQueue::Detached ranked_;
    };

    // Throws std::bad_alloc.
    RunQueue(const LifeCycle& life, PerCpu<Arena>& arenas, bool priorities_recur)
        : life_(life), ranked_(fifo_, life, arenas, priorities_recur) {}

    // Out of memory, the task is still the caller's.
    PushResult push(Urgency urgency, const QueuedTask& task) noexcept {
        return urgency.key == 0 && is_plain() ? fifo_.push(task) : push_by_rank(urgency, task);
    }

    // For a task that has been popped. It is empty if Consumer::last_key has its key instead.
    static std::optional<std::int64_t> priority_in(const QueuedTask& task) noexcept {
        const auto bits = static_cast<std::int64_t>(task.stamp / priority_unit % priorities);
        const std::int64_t priority = bits < priorities / 2 ? bits : bits - priorities;
        return priority != was_ranked ? std::optional(priority) : std::nullopt;
    }

    // Whether a task of priority 0 would go to the FIFO.
    bool fifo_is_open() const noexcept { return likely(is_plain()) || beats_ranked(); }

    // For a task of priority 0, after fifo_is_open(). See SegmentQueue::try_push.
    template <typename MayGo>
    PushResult try_push_to_fifo(const QueuedTask& task, MayGo may_go) noexcept {
        return fifo_.try_push(task, may_go);
    }

    const Atomic<Ticket>& fifo_tickets() const noexcept { return fifo_.tail_counter(); }

    // This makes a bulk call all or none. It pushes the tasks one by one, and after `most_steps`,
    // or when memory runs out, the rest as a block. So only the first step can fail, and then the
    // block is still the caller's.
    PushResult push(Urgency urgency, TaskBlock& block, std::size_t most_steps) noexcept {
        const std::size_t count = block.size();
        for (std::size_t step = 0; step < most_steps && !block.empty(); ++step) {
            if (push(urgency, *block.begin()) == PushResult::out_of_memory) break;
            block.pop();
        }
        if (block.size() == count) return PushResult::out_of_memory;
        if (block.empty()) {
            TaskBlock::destroy(&block);
        } else {
            ranked_.push(urgency, block);
            store_if_changed(mode_, Mode::ranked);
        }
        return PushResult::queued;
    }

    PopResult pop(Consumer& consumer, QueuedTask& task) noexcept {
        return likely(is_plain()) ? fifo_.pop(consumer.fifo, task) : pop_by_rank(consumer, task);
    }

    // Never `claimed`.
    PopResult give_up(Consumer& consumer, QueuedTask& task) noexcept {
        return fifo_.give_up(consumer.fifo, task);
    }

    // Returns true if a consumer that waits in the FIFO should give its slot up, and pop again.
    // Only as many go as there are ranked tasks, so that the rest can still be handed the next
    // ones.
    bool has_news(const Consumer& consumer) const noexcept {
        if (is_plain()) return false;
        if (is_halted()) return true;
        if (ranked_.empty()) return false;
        const std::size_t ahead = fifo_.waiting_before(consumer.fifo);
        return ahead == 0 || ahead < ranked_size();
    }

    // See SegmentQueue::leave.
    void leave(Consumer& consumer) noexcept {
        fifo_.leave(consumer.fifo);
        ranked_.leave(consumer);
    }

    void detach(Detached& detached) noexcept {
        fifo_.detach(detached.fifo_);
        ranked_.detach(detached.ranked_);
    }

    // See SegmentQueue::drop_first_while. It does so for each priority.
    void drop_first_while(IsDead is_dead) noexcept {
        fifo_.drop_first_while(is_dead);
        ranked_.drop_first_while(is_dead);
    }

    // `advance` moves the pool to a phase that halts the queue, which the plain path does not
    // check.
    template <typename Advance>
    void halt(Advance advance) noexcept {
        const Lock lock(mode_mutex_);
        store_if_changed(mode_, Mode::ranked);
        advance();
    }

    // Exact, while nothing is pushed. `head_seen` spares most calls the consumers' cache line.
    bool holds_at_most(std::size_t count, Ticket& head_seen) noexcept {
        const std::size_t ranked = is_plain() ? 0 : ranked_size();
        const Ticket tail = fifo_.tail();
        if (SegmentQueue::distance(head_seen, tail) + ranked > count) head_seen = fifo_.head();
        return SegmentQueue::distance(head_seen, tail) + ranked <= count;
    }

    // The rest take no lock.

    // Returns true if a task is better than `priority`, or with `or_equal`, as good.
    bool has_task_before(std::int64_t priority, bool or_equal) const noexcept {
        if (!or_equal && priority == INT64_MIN) return false;
        const std::int64_t worst = or_equal ? priority : priority - 1;
        return (worst >= 0 && fifo_.size() != 0) ||
               (!is_plain() && ranked_.has_task_as_good_as(worst));
    }

    // A hint that the next task would be handed straight to a consumer.
    bool has_waiting_consumer() const noexcept { return fifo_.has_waiting_consumer(); }

    // About how many tasks could start now. It is 0 only if none could.
    std::size_t runnable() const noexcept {
        if (is_plain()) return fifo_.size();
        if (is_halted()) return 0;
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

    // Each return to `plain` takes a cache line from every thread, so it waits for a lull.
    static constexpr std::size_t pops_before_plain = tuned(64);

    // A task that is handed off carries its priority in its stamp, for yield(). So it must fit.
    static constexpr std::uint64_t priority_unit = QueuedTask::sample + 1;
    static constexpr std::int64_t priorities = QueuedTask::proxy / priority_unit;
    static constexpr std::int64_t was_ranked = -priorities / 2;

    enum class Mode : std::uint8_t { plain, checking, ranked };

    static std::uint64_t stamp_for(std::int64_t priority) noexcept {
        return static_cast<std::uint64_t>(priority) * priority_unit % QueuedTask::proxy;
    }

    bool is_halted() const noexcept { return life_.is_halted(); }
    bool is_plain() const noexcept { return mode_.load(std::memory_order_seq_cst) == Mode::plain; }

    std::size_t ranked_size() const noexcept {
        const std::uint64_t pushed = ranked_.pushed();
        return SegmentQueue::distance(ranked_.popped(), pushed);
    }

    THREADPOOL_DETAIL_NOINLINE bool beats_ranked() const noexcept {
        return !ranked_.has_task_as_good_as(0) && !is_halted();
    }

    THREADPOOL_DETAIL_NOINLINE PushResult push_by_rank(Urgency urgency,
                                                       const QueuedTask& task) noexcept {
        const auto is_alone = [this] { return is_plain() || (ranked_.empty() && !is_halted()); };
        if (urgency.key == 0) {
            if (beats_ranked()) return fifo_.push(task);
        } else if (urgency.priority > was_ranked && urgency.priority < -was_ranked && is_alone()) {
            const QueuedTask marked{task.task, task.stamp | stamp_for(urgency.priority)};
            if (fifo_.try_hand_off(marked, is_alone)) return PushResult::handed_off;
        }
        if (!ranked_.push(urgency, task)) return PushResult::out_of_memory;
        store_if_changed(mode_, Mode::ranked);
        return PushResult::queued;
    }

    THREADPOOL_DETAIL_NOINLINE PopResult pop_by_rank(Consumer& consumer,
                                                     QueuedTask& task) noexcept {
        while (!is_halted()) {
            const Attempt attempt = consumer.was_fifo_next && ranked_.empty()
                                        ? Attempt::empty
                                        : ranked_.try_pop(consumer, task);
            if (attempt == Attempt::taken) {
                consumer.fifo.contended = true;
                consumer.plain_pops = 0;
                if (!consumer.was_fifo_next) task.stamp |= stamp_for(was_ranked);
                return PopResult::task;
            }
            if (attempt != Attempt::empty) continue;
            ++consumer.plain_pops;
            if (consumer.plain_pops % pops_before_plain == 0) try_to_become_plain();
            return fifo_.pop(consumer.fifo, task);
        }
        return PopResult::nothing;
    }

    // A producer pushes and then reads the mode. This changes the mode and then reads the ranked
    // queue. So either this sees the task, or the producer spoils the check.
    void try_to_become_plain() noexcept {
        const Lock lock(mode_mutex_);
        if (is_plain()) return;
        mode_.store(Mode::checking, std::memory_order_seq_cst);
        Mode checking = Mode::checking;
        mode_.compare_exchange_strong(checking,
                                      ranked_.empty() && !is_halted() ? Mode::plain : Mode::ranked,
                                      std::memory_order_seq_cst, std::memory_order_relaxed);
    }

    SegmentQueue fifo_{spare_segments};
    alignas(false_sharing_range) Atomic<Mode> mode_{Mode::plain};
    const LifeCycle& life_;
    Mutex mode_mutex_;  // Only its holder makes the queue plain. It is taken before Admission's.
    RankedQueue ranked_;
};

}  // namespace threadpool::detail
