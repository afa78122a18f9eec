#pragma once

#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "../../options.hh"
#include "../metrics/wait_sampler.hh"
#include "../sync/spin_lock.hh"
#include "fifo.hh"
#include "priority_heap.hh"

namespace threadpool::detail {

enum class Phase : std::uint8_t {
    open,
    ending,    // After end(): only the pool's own workers may submit.
    ended,     // It has drained, and the workers leave.
    finished,  // After finish(): no task starts, and the workers leave.
};

// A pool's tasks, from admission to completion: which are let in, which runs next, and when none is
// left. It knows nothing of workers. Priority 0 goes through the Fifo; the others go in a heap
// under the head lock, so each choice of the next task is exact.
//
// Every task that is let in is, at each moment, reserved, queued, running or being discarded.
class RunQueue {
public:
    enum class Admission : std::uint8_t { granted, full, stopped };

    // What a worker learns from take().
    struct PopResult {
        bool has_task = false;
        bool none_running = false;
        std::uint64_t refill_used_up = 0;  // See Fifo::refill_used_up.
        std::chrono::nanoseconds lock_wait{};
    };

    // Tasks taken out by begin_discard(). Its destructor destroys them.
    struct Discarded {
        std::size_t size() const noexcept { return fifo.size() + heap.size(); }

        PriorityHeap heap;
        Fifo::Backlog fifo;
    };

    // The locks that push() needs.
    class PushGuard {
    public:
        PushGuard(RunQueue& queue, Priority priority, std::chrono::nanoseconds& waited) noexcept
            : fifo_(queue.fifo_), both_(priority.value != 0) {
            if (both_) waited += fifo_.head_lock().lock_and_time();
            waited += fifo_.tail_lock().lock_and_time();
        }
        PushGuard(const PushGuard&) = delete;
        PushGuard& operator=(const PushGuard&) = delete;
        ~PushGuard() {
            if (both_) fifo_.head_lock().unlock();
            fifo_.tail_lock().unlock();
        }

    private:
        Fifo& fifo_;
        bool both_;
    };

    explicit RunQueue(std::size_t max_queued) noexcept : max_queued_(max_queued) {}

    SpinLock& tail_lock() const noexcept { return fifo_.tail_lock(); }

    // Tail lock held. The common case, decided without reading the consumers' cache line.
    bool has_room_approx(std::size_t count) noexcept {
        if (phase() != Phase::open) return false;
        if (fits(count)) return true;
        departed_seen_ = departed();
        return fits(count);
    }

    // Holds a place for `count` tasks, until push() or cancel(). While it does, the pool neither
    // ends nor lets its last worker go.
    Admission reserve(std::size_t count, bool from_worker, bool may_overfill) noexcept {
        const BothLocks locks(fifo_);
        if (phase() > (from_worker ? Phase::ending : Phase::open)) return Admission::stopped;
        departed_seen_ = departed();
        if (!may_overfill && !fits(count)) return Admission::full;
        reserved_ += count;
        return Admission::granted;
    }

    // Tail lock held.
    void end_reservation(std::size_t count) noexcept { reserved_ -= count; }

    // PushGuard held. False if out of memory.
    template <typename Load>
    [[gnu::always_inline]] bool push(Priority priority, Load& load) noexcept {
        const std::size_t count = load_size(load);
        sampler_.mark(load_data(load), count);
        if (priority.value == 0) return fifo_.push(load);
        if (!heap_.push(priority.value, load)) return false;
        add_locked(heap_pushed_, count);
        return true;
    }

    // Tail lock held.
    void notice_lull() noexcept { sampler_.notice_lull(); }

    // Counts the caller's last task as completed, if it had one, and takes the best queued.
    [[gnu::always_inline]] PopResult take(QueuedTask& task, bool had_task,
                                          bool wants_task) noexcept {
        PopResult turn;
        std::unique_ptr<Lane> spent;
        const TimedGuard head(fifo_.head_lock(), turn.lock_wait);
        if (had_task) add_locked(completed_, 1);
        if (wants_task && !held()) {
            const bool urgent = !heap_.empty() && heap_.best_priority() < 0;
            if (!urgent && fifo_.pop(task)) {
                turn.has_task = true;
                turn.refill_used_up = fifo_.refill_used_up();
                if (turn.refill_used_up != 0) spent = fifo_.trim();
            } else if (!heap_.empty()) {
                turn.has_task = true;
                heap_.pop(task);
                add_locked(heap_popped_, 1);
            }
        }
        if (turn.has_task != had_task) {
            add_locked(running_, turn.has_task ? 1 : -1);
            turn.none_running = running() == 0;
        }
        return turn;
    }

    // Takes every queued task at once. If there were any, call end_discard() once they are gone.
    void begin_discard(Discarded& discarded) noexcept {
        const BothLocks locks(fifo_);
        fifo_.detach(discarded.fifo);
        heap_.swap(discarded.heap);
        add_locked(heap_popped_, discarded.heap.size());
        if (discarded.size() != 0) ++discards_;
    }

    void end_discard() noexcept {
        const std::lock_guard head(fifo_.head_lock());
        --discards_;
    }

    void set_paused(bool paused) noexcept {
        const BothLocks locks(fifo_);
        paused_.store(paused && phase() == Phase::open, std::memory_order_relaxed);
    }

    void set_max_queued(std::size_t bound) noexcept {
        const std::lock_guard tail(tail_lock());
        max_queued_.store(bound, std::memory_order_relaxed);
    }

    // Phases only go forward.
    void advance(Phase next) noexcept {
        const BothLocks locks(fifo_);
        if (next > phase()) phase_.store(next, std::memory_order_release);
        paused_.store(false, std::memory_order_relaxed);
    }

    // True for the one caller that finds an ending pool drained.
    bool end_if_drained() noexcept {
        const BothLocks locks(fifo_);
        if (phase() != Phase::ending || !at_rest_locked()) return false;
        phase_.store(Phase::ended, std::memory_order_release);
        return true;
    }

    bool at_rest() const noexcept {
        const BothLocks locks(fifo_);
        return at_rest_locked();
    }

    // Tail lock held: whether any task still needs a worker, now or after a pause.
    bool has_pending() const noexcept { return reserved_ != 0 || !empty(); }

    // These take no lock. Under the tail lock they miss no push.
    bool has_runnable() const noexcept { return !held() && !empty(); }
    bool empty() const noexcept {
        const std::uint64_t gone = departed();
        return arrived() <= gone;
    }
    std::size_t size() const noexcept {
        return size_between([this] { return arrived(); }, [this] { return departed(); });
    }
    std::uint64_t arrived() const noexcept {
        return fifo_.pushed() + heap_pushed_.load(std::memory_order_acquire);
    }
    std::uint64_t departed() const noexcept {
        return fifo_.popped() + heap_popped_.load(std::memory_order_acquire);
    }
    std::uint64_t completed() const noexcept { return completed_.load(std::memory_order_acquire); }
    std::size_t running() const noexcept { return running_.load(std::memory_order_acquire); }
    Phase phase() const noexcept { return phase_.load(std::memory_order_acquire); }
    bool paused() const noexcept { return paused_.load(std::memory_order_relaxed); }
    std::size_t max_queued() const noexcept { return max_queued_.load(std::memory_order_relaxed); }

private:
    struct BothLocks {
        explicit BothLocks(const Fifo& fifo) noexcept
            : head(fifo.head_lock()), tail(fifo.tail_lock()) {}

        std::lock_guard<SpinLock> head;
        std::lock_guard<SpinLock> tail;
    };

    bool held() const noexcept { return paused() || phase() == Phase::finished; }

    // A batch above the bound fits an empty queue.
    bool fits(std::size_t count) const noexcept {
        const std::size_t bound = max_queued();
        if (bound == 0) return true;
        const std::uint64_t occupied = arrived() - departed_seen_ + reserved_;
        return occupied == 0 || occupied + count <= bound;
    }

    bool at_rest_locked() const noexcept {
        return !has_pending() && running() == 0 && discards_ == 0;
    }

    // Read by both sides, and seldom written.
    Atomic<Phase> phase_{Phase::open};      // Written under both locks.
    Atomic<bool> paused_{false};            // Written under both locks.
    Atomic<std::size_t> max_queued_;        // Written under the tail lock.
    Atomic<std::uint64_t> heap_pushed_{0};  // Written under both locks.
    [[maybe_unused]] Padding before_tail_{};

    // Tail lock.
    std::size_t reserved_ = 0;
    std::uint64_t departed_seen_ = 0;
    WaitSampler sampler_;

    alignas(false_sharing_range) Fifo fifo_;

    // Head lock, which ends the Fifo and so shares their cache line.
    Atomic<std::uint64_t> completed_{0};
    Atomic<std::size_t> running_{0};
    Atomic<std::uint64_t> heap_popped_{0};
    PriorityHeap heap_;
    std::size_t discards_ = 0;  // Calls between begin_discard and end_discard.
    [[maybe_unused]] Padding after_head_{};
};

}  // namespace threadpool::detail
