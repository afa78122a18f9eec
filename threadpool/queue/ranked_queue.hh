// Holds the tasks that the FIFO cannot, and chooses between those and the FIFO's.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "../base/cell.hh"
#include "../base/errors.hh"
#include "../sync/combiner.hh"
#include "../sync/mutex.hh"
#include "arena.hh"
#include "life_cycle.hh"
#include "priority_heap.hh"
#include "segment_queue.hh"

namespace threadpool::detail {

// Most programs use a few priorities. Each of the first few that a pool sees gets a *level*: a
// SegmentQueue of its own. Only adding one takes a lock, and a level stays as long as the pool.
class Levels {
public:
    static constexpr std::size_t most = tuned(8);  // One is kept for priority 0.

    class Level {
    public:
        explicit Level(std::int64_t rank) : priority(rank) {}

        Level* next() const noexcept { return next_.load(std::memory_order_seq_cst); }

        const std::int64_t priority;
        std::size_t index = 0;  // It is below `most`, and is fixed before the level is linked.

    private:
        friend class Levels;

        Atomic<Level*> next_{nullptr};  // The next worse level.

    public:
        SegmentQueue queue{spare_segments};
    };

    // Levels are no use where priorities do not recur.
    explicit Levels(bool priorities_recur) noexcept : priorities_recur_(priorities_recur) {}
    Levels(const Levels&) = delete;
    Levels& operator=(const Levels&) = delete;
    ~Levels() {
        for (const Level* level = best(); level;) delete std::exchange(level, level->next());
    }

    Level* best() const noexcept { return best_.load(std::memory_order_seq_cst); }

    // A level gets no task until it is counted, so a walk between two equal counts misses none.
    std::size_t count() const noexcept { return count_.load(std::memory_order_seq_cst); }

    // Returns null if the priority can have no level, or memory has run out.
    Level* find_or_add(std::int64_t priority) noexcept {
        Level* const level = find(priority);
        return level || !may_add(priority) ? level : add(priority);
    }

    // A push under way counts as a task.
    bool has_task_as_good_as(std::int64_t priority) const noexcept {
        for (const Level* level = best(); level && level->priority <= priority;
             level = level->next()) {
            if (level->queue.size() != 0) return true;
        }
        return false;
    }

    Ticket sum(Ticket (SegmentQueue::*counter)() const noexcept) const noexcept {
        Ticket total = 0;
        for (const Level* level = best(); level; level = level->next()) {
            total += (level->queue.*counter)();
        }
        return total;
    }

private:
    static constexpr std::size_t spare_segments = 8;

    Level* find(std::int64_t priority) const noexcept {
        Level* level = best();
        while (level && level->priority != priority) level = level->next();
        return level && level->index < count() ? level : nullptr;
    }

    // The two worst priorities look alike in the heap's summary, so neither has a level.
    bool may_add(std::int64_t priority) const noexcept {
        if (!priorities_recur_) return false;
        const std::size_t others = count() - (find(0) ? 1 : 0);
        return priority == 0 || (others < most - 1 && priority < INT64_MAX - 1);
    }

    THREADPOOL_DETAIL_NOINLINE Level* add(std::int64_t priority) noexcept {
        THREADPOOL_DETAIL_TRY {
            auto added = std::make_unique<Level>(priority);
            const TimedLock lock(mutex_);
            Level* const found = find(priority);
            if (found || !may_add(priority)) return found;
            Atomic<Level*>* link = &best_;
            Level* worse = best();
            for (; worse && worse->priority < priority; worse = worse->next()) link = &worse->next_;
            added->index = count();
            added->next_.store(worse, std::memory_order_relaxed);
            link->store(added.get(), std::memory_order_seq_cst);
            count_.store(added->index + 1, std::memory_order_seq_cst);
            return added.release();
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return nullptr;
        }
    }

    const bool priorities_recur_;
    Atomic<Level*> best_{nullptr};
    Atomic<std::size_t> count_{0};
    Mutex mutex_;
};

// The tasks that the FIFO cannot hold, and the choice between them and the FIFO's.
//
// A task goes to its priority's level if it can have one, and otherwise to the heap. It also goes
// to the heap whenever that holds one that is as good. So among equals, the FIFO's tasks are older
// than a level's, and a level's are older than the heap's.
//
// A consumer takes a task only if it had seen it before it found all the better queues empty. So it
// cannot pass over a better task that was submitted before that one. Where consumers meet, or the
// heap is next, the holder of the heap's lock chooses for them all.
class RankedQueue {
    using Node = PriorityHeap::Node;

public:
    // One worker's place in the FIFO, and in each level.
    struct Consumer {
        SegmentQueue::Consumer fifo;
        std::array<SegmentQueue::Consumer, Levels::most> levels;
        std::int64_t last_key = 0;   // That of the last task that it took from a level or the heap.
        bool was_heap_next = false;  // A hint that it would only be sent to the lock again.
        bool was_fifo_next = false;  // A hint that this queue is empty.
    };

    // Tasks taken out by detach(). Call take() until it is false.
    class Detached {
    public:
        bool take(QueuedTask& task) noexcept {
            for (SegmentQueue::Detached& level : levels_) {
                if (level.take(task)) return true;
            }
            if (heap_.empty()) return false;
            if (heap_.best_is_in_block()) {
                heap_.pop_from_block(task);
            } else {
                unpack(heap_.pop_node(), task);
            }
            return true;
        }

    private:
        friend class RankedQueue;

        std::array<SegmentQueue::Detached, Levels::most> levels_;
        PriorityHeap heap_;
    };

    // Throws std::bad_alloc.
    RankedQueue(SegmentQueue& fifo, const LifeCycle& life, PerCpu<Arena>& arenas,
                bool priorities_recur)
        : fifo_(fifo), life_(life), arenas_(arenas), levels_(priorities_recur) {}
    RankedQueue(const RankedQueue&) = delete;
    RankedQueue& operator=(const RankedQueue&) = delete;
    ~RankedQueue() { assert(heap_.empty()); }

    // Returns false if out of memory.
    bool push(Urgency urgency, const QueuedTask& task) noexcept {
        Levels::Level* const level =
            urgency.key < heap_best() ? levels_.find_or_add(urgency.key) : nullptr;
        if (level) return level->queue.push(task) != PushResult::out_of_memory;
        void* const cell = arenas_.local().allocate(sizeof(Node), alignof(Node));
        if (!cell) return false;
        Request request{::new (cell) Node{nullptr, urgency.key, task}, urgency};
        run(Operation::push, request);
        if (request.outcome != Outcome::done) release_cell(cell);
        return request.outcome == Outcome::done;
    }

    // It needs no memory.
    void push(Urgency urgency, TaskBlock& block) noexcept {
        const TimedLock lock(combiner_.mutex());
        heap_.push(urgency, block);
        publish();
    }

    // `empty` says that the next task, if there is one, is the FIFO's to give to a blind draw.
    Attempt try_pop(Consumer& consumer, QueuedTask& task) noexcept {
        Request request;
        request.into = &task;
        const bool asks = consumer.was_heap_next || combiner_.is_busy();
        const auto shown_best = [this] { return heap_best(); };
        if (!asks) choose(consumer, shown_best, request);
        if (asks || request.outcome == Outcome::heap_is_next ||
            request.outcome == Outcome::contended) {
            run(Operation::pop, request);
        }
        consumer.was_heap_next = request.outcome == Outcome::done;
        consumer.was_fifo_next = request.outcome == Outcome::empty ||
                                 (request.outcome == Outcome::drawn && !request.level);
        if (request.outcome == Outcome::drawn) {
            Levels::Level* const level = request.level;
            if (level) consumer.last_key = level->priority;
            const bool taken =
                level ? level->queue.take_drawn(consumer.levels[level->index], request.ticket, task)
                      : fifo_.take_drawn(consumer.fifo, request.ticket, task);
            return taken ? Attempt::taken : Attempt::look_again;
        }
        if (request.outcome != Outcome::done) {
            return request.outcome == Outcome::empty ? Attempt::empty : Attempt::look_again;
        }
        consumer.last_key = request.urgency.key;
        if (request.node) unpack(*request.node, task);
        if (request.emptied) TaskBlock::destroy(request.emptied);
        return Attempt::taken;
    }

    // See SegmentQueue::leave.
    void leave(Consumer& consumer) noexcept {
        for (Levels::Level* level = levels_.best(); level; level = level->next()) {
            level->queue.leave(consumer.levels[level->index]);
        }
    }

    void detach(Detached& detached) noexcept {
        const TimedLock lock(combiner_.mutex());
        auto into = detached.levels_.begin();
        for (Levels::Level* level = levels_.best(); level; level = level->next()) {
            level->queue.detach(*into++);
        }
        if (heap_.empty()) return;
        heap_popped_ += heap_.size();
        std::swap(heap_, detached.heap_);
        publish();
    }

    // See SegmentQueue::drop_first_while.
    void drop_first_while(IsDead is_dead) noexcept {
        for (Levels::Level* level = levels_.best(); level; level = level->next()) {
            level->queue.drop_first_while(is_dead);
        }
        if (heap_best() == none) return;
        const TimedLock lock(combiner_.mutex());
        while (heap_.best_node() && is_dead(heap_.best_node()->task.task)) {
            release_cell(&heap_.pop_node());
            ++heap_popped_;
        }
        publish();
    }

    // The rest take no lock. A push under way may count as a task.

    bool has_task_as_good_as(std::int64_t key) const noexcept {
        return heap_best() <= std::min(key, none - 1) || levels_.has_task_as_good_as(key);
    }

    bool empty() const noexcept { return !has_task_as_good_as(none); }

    // These two counts only rise. Their difference is the size.
    std::uint64_t pushed() const noexcept {
        return levels_.sum(&SegmentQueue::tail) + shown_pushed_.load(std::memory_order_seq_cst);
    }
    std::uint64_t popped() const noexcept {
        return levels_.sum(&SegmentQueue::head) + shown_popped_.load(std::memory_order_seq_cst);
    }

private:
    // The best key of an empty heap. A task that has it counts as one better.
    static constexpr std::int64_t none = INT64_MAX;

    enum class Outcome : std::uint8_t {
        look_again,
        empty,
        contended,     // Another consumer drew the ticket first.
        heap_is_next,  // Only the lock's holder can take that task.
        drawn,         // The consumer has a ticket.
        done,          // The heap has taken the task, or given one.
    };

    struct Request {
        Node* node = nullptr;  // A pop that gets a block's task has none.
        Urgency urgency{};
        Outcome outcome = Outcome::look_again;
        Levels::Level* level = nullptr;  // The ticket is the FIFO's if this is null.
        Ticket ticket = 0;
        QueuedTask* into = nullptr;
        TaskBlock* emptied = nullptr;
    };

    // The lock's holder, with what it has seen of the FIFO and the levels.
    struct Server {
        void apply(Operation operation, Request& request) noexcept {
            if (operation == Operation::push) {
                queue.apply_push(request);
            } else {
                queue.apply_pop(*this, request);
            }
        }
        void end_round() const noexcept { queue.publish(); }

        RankedQueue& queue;
        SegmentQueue::View fifo{};
        std::array<SegmentQueue::View, Levels::most> levels{};
    };

    // The FIFO or a level.
    struct Source {
        Levels::Level* level;
        SegmentQueue* queue;
        SegmentQueue::View* view;
    };

    struct Sources {
        std::array<Source, Levels::most + 1> list;
        std::size_t count = 0;
    };

    static void unpack(Node& node, QueuedTask& task) noexcept {
        task = node.task;
        release_cell(&node);
    }

    std::int64_t heap_best() const noexcept { return shown_best_.load(std::memory_order_seq_cst); }

    // Lists the queues, best first, as far as one where the viewer has already seen tasks. Then it
    // looks at the tails of the others, worst first. Returns true if it listed them all.
    template <typename Viewer>
    bool look(Viewer& viewer, Sources& sources) noexcept {
        Levels::Level* level = levels_.best();
        bool has_seen_tasks = false;
        for (bool past_fifo = false; !has_seen_tasks && (level || !past_fifo);) {
            Source& source = sources.list[sources.count++];
            if (!past_fifo && (!level || level->priority >= 0)) {
                source = {nullptr, &fifo_, &viewer.fifo};
                past_fifo = true;
            } else {
                source = {level, &level->queue, &viewer.levels[level->index]};
                level = level->next();
            }
            has_seen_tasks = source.view->seen_backlog() != 0;
        }
        for (std::size_t i = sources.count - (has_seen_tasks ? 1 : 0); i-- != 0;) {
            sources.list[i].queue->look_at_tail(*sources.list[i].view);
        }
        return !has_seen_tasks;
    }

    // Draws the ticket of the best task, unless that is in the heap.
    template <typename Viewer, typename HeapBest>
    void choose(Viewer& viewer, HeapBest best_in_heap, Request& request) noexcept {
        request.outcome = Outcome::look_again;
        const std::size_t levels = levels_.count();
        Sources sources;
        const bool looked_at_all = look(viewer, sources);
        const std::int64_t in_heap = best_in_heap();
        if (levels_.count() != levels || life_.is_halted()) return;
        for (std::size_t i = 0; i < sources.count; ++i) {
            const Source& source = sources.list[i];
            if ((source.level ? source.level->priority : 0) > in_heap) {
                request.outcome = Outcome::heap_is_next;
                return;
            }
            const Attempt attempt = source.queue->try_draw_seen(*source.view, request.ticket);
            if (attempt == Attempt::empty) continue;
            request.level = source.level;
            request.outcome = attempt == Attempt::taken ? Outcome::drawn : Outcome::contended;
            return;
        }
        if (looked_at_all)
            request.outcome = in_heap == none ? Outcome::empty : Outcome::heap_is_next;
    }

    void run(Operation operation, Request& request) noexcept {
        Server server{*this};
        combiner_.run(operation, request, server);
    }

    // The rest need the lock.

    std::int64_t best_in_heap() const noexcept {
        return heap_.empty() ? none : std::min(heap_.best_key(), none - 1);
    }

    void apply_push(Request& request) noexcept {
        if (heap_.push(request.urgency, *request.node)) request.outcome = Outcome::done;
    }

    void apply_pop(Server& server, Request& request) noexcept {
        const auto true_best = [this] { return best_in_heap(); };
        do {
            choose(server, true_best, request);
        } while (request.outcome == Outcome::contended ||
                 (request.outcome == Outcome::look_again && !life_.is_halted()));
        if (request.outcome != Outcome::heap_is_next) return;
        request.outcome = Outcome::done;
        request.urgency.key = heap_.best_key();
        ++heap_popped_;
        if (heap_.best_is_in_block()) {
            request.emptied = heap_.pop_from_block(*request.into).release();
        } else {
            request.node = &heap_.pop_node();
        }
    }

    void publish() noexcept {
        const auto show = [](auto& shown, auto& last, auto value) {
            if (last != value) shown.store(value, std::memory_order_seq_cst);
            last = value;
        };
        show(shown_pushed_, last_pushed_, std::uint64_t{heap_popped_ + heap_.size()});
        show(shown_popped_, last_popped_, heap_popped_);
        show(shown_best_, last_best_, best_in_heap());
    }

    SegmentQueue& fifo_;
    const LifeCycle& life_;
    PerCpu<Arena>& arenas_;
    Levels levels_;

    // Others read the heap through these.
    alignas(false_sharing_range) Atomic<std::int64_t> shown_best_{none};
    alignas(false_sharing_range) Atomic<std::uint64_t> shown_pushed_{0};
    Atomic<std::uint64_t> shown_popped_{0};

    Combiner<Request> combiner_;
    alignas(false_sharing_range) std::uint64_t heap_popped_ = 0;
    std::int64_t last_best_ = none;  // These copies spare the holder the readers' cache lines.
    std::uint64_t last_pushed_ = 0;
    std::uint64_t last_popped_ = 0;
    PriorityHeap heap_;
};

}  // namespace threadpool::detail
