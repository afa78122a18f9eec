// The idle protocol: who is searching, who sleeps, and who is hired or dismissed. After the
// schedulers of Go and tokio.
//
// A searcher is a worker that is awake and has no task. The invariant:
//
//     While a task can run, some worker is searching or about to, or none can be woken or hired.
//
//  1. A producer publishes its task and, still under the tail lock, asks short_of(). If nobody is
//     searching it wakes the newest sleeper, which counts as a searcher before it is signalled.
//  2. The last searcher to find a task looks again before it runs it, and wakes a successor.
//  3. A worker going to sleep joins the idle stack, stops searching, and looks again.
//  4. Whoever else makes a task runnable or a seat free looks again.
//
// Every "looks again" is Scheduler::hand_off, which looks under the tail lock. So either the
// producer's section comes first, and the look sees its task, or it comes second, and the producer
// sees the worker's change. The lock does what a pair of fences would; it costs the producer
// nothing more, and leaves it nothing to touch afterwards in a pool that its own task may be
// destroying.
//
// A hire is not a searcher until it arrives, so a slow pthread_create holds back no wakeup. Nor is
// a worker that stands aside to yield on a crowded machine.
#pragma once

#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>

#include "../../detail/deadline.hh"
#include "../../detail/intrusive_list.hh"
#include "../../options.hh"
#include "../metrics/per_cpu_counters.hh"
#include "../queue/run_queue.hh"
#include "worker_slot.hh"

namespace threadpool::detail {

class WorkerSet {
public:
    // A seat to signal, a seat to start a thread for, or neither.
    struct Recruit {
        WorkerSlot* woken = nullptr;
        WorkerSlot* hired = nullptr;
    };

    WorkerSet(RunQueue& queue, const Options& options) noexcept
        : queue_(queue),
          idle_timeout_(options.idle_timeout),
          max_threads_(options.max_threads),
          max_free_(options.max_free_threads) {
        publish();
    }

    // For producers and hand_off, under the tail lock.

    bool short_of(std::size_t searchers) const noexcept {
        return searching() < searchers && can_recruit_.load(std::memory_order_relaxed);
    }

    // Whether a task accepted now is sure to have a worker.
    bool staffed() const noexcept { return staffed_.load(std::memory_order_relaxed); }

    // Recruiting.

    Recruit recruit(std::size_t searchers) noexcept {
        const StateGuard change(*this);
        if (searching() >= searchers) return {};
        if (WorkerSlot* sleeper = idle_.newest()) {
            searching_.fetch_add(1, std::memory_order_relaxed);
            move(*sleeper, State::awake);
            return {sleeper, nullptr};
        }
        if (!can_hire() || starting_ + searching() >= queue_.size()) return {};
        return {nullptr, try_hire()};
    }

    // For a producer that holds a reservation. If `hired` is set, it must start that seat's thread.
    // False while another thread's attempt has yet to succeed or fail.
    bool seek_first_worker(WorkerSlot*& hired) noexcept {
        const StateGuard change(*this);
        if (confirmed_ > 0 || closed_) return true;
        if (seats_.occupied() != 0) return false;
        hired = try_hire();
        return true;
    }

    // A fixed pool's workers begin asleep, so starting them does not shuffle the idle stack.
    WorkerSlot& hire_asleep() {
        const StateGuard change(*this);
        return hire(State::asleep);
    }

    // For a worker whose thread is being unwound: its seat is for a new thread.
    bool rehire(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        if (closed_) return false;
        --confirmed_;
        ++threads_;
        move(seat, State::starting);
        return true;
    }

    // One of these follows every hire.
    void confirm_hire() noexcept {
        const StateGuard change(*this);
        ++confirmed_;
    }
    void cancel_hire(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        --threads_;
        move(seat, State::vacant);
    }

    // A worker's transitions, in the order of its life.

    // Leaves a hire searching. A seat that began asleep is left as it is.
    void arrive(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        if (seat.state != State::starting) return;
        begin_search();
        move(seat, State::awake);
    }

    void begin_search() noexcept { searching_.fetch_add(1, std::memory_order_relaxed); }

    // True for the last searcher.
    bool end_search() noexcept {
        const std::size_t before = searching_.fetch_sub(1, std::memory_order_relaxed);
        assert(before != 0);
        return before == 1;
    }

    // Until arrive(), producers wake a sleeper as if this searcher were gone, but hire nobody for
    // it.
    void stand_aside(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        move(seat, State::starting);
        end_search();
    }

    void lie_down(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        move(seat, State::asleep);
        end_search();
    }

    // Returns true as a searcher, or false dismissed.
    //
    // Only a sleeper that finds too many asleep sets a timer, for its own idle_timeout. By then all
    // below it are overdue too, so one timer each is enough, and a pool that has shrunk has none.
    bool sleep(WorkerSlot& seat) noexcept {
        for (;;) {
            Deadline deadline = no_deadline;
            {
                const StateGuard change(*this);
                const bool too_many = seat.state == State::asleep && idle_.size() > max_free();
                if (too_many && !overdue(seat)) deadline = retirement_time(seat);
                if (seat.state == State::asleep) dismiss_unwanted_sleepers();
                if (seat.state != State::asleep) return seat.state == State::awake;
                if (idle_.size() <= max_free()) deadline = no_deadline;
            }
            seat.parker.park_until(deadline);
        }
    }

    // A hint that leave_if_unwanted() may say yes.
    bool shedding() const noexcept { return shedding_.load(std::memory_order_relaxed); }

    // For a searcher. Sleepers go first, so none is left that was counting on this one.
    bool leave_if_unwanted(WorkerSlot& seat) noexcept {
        const StateGuard change(*this);
        dismiss_unwanted_sleepers();
        if (!overstaffed()) return false;
        end_search();
        move(seat, State::leaving);
        return true;
    }

    // Frees the seat, unless this is the last worker and a task came while it was leaving: then it
    // is starting again. Under the tail lock, so no producer sees staffed() after the last has
    // gone.
    bool vacate(WorkerSlot& seat, PerCpuCounters& tally) noexcept {
        const std::lock_guard lock(mutex_);
        const std::lock_guard tail(queue_.tail_lock());
        const bool stays = !closed_ && confirmed_ <= 1 && queue_.has_pending();
        if (!stays) {
            --confirmed_;
            tally.add(Event::threads_retired, 1);
        }
        move(seat, stays ? State::starting : State::vacant);
        publish();
        return !stays;
    }

    // Each exiting thread takes its forerunner to join, so at most one is ever left unjoined.
    void thread_exited(os::ExitedThread& thread) noexcept {
        const std::lock_guard lock(mutex_);
        --threads_;
        last_exited_.swap(thread);
    }

    // For the pool's owner.

    // True if no thread is left but `except`, and none will start.
    bool join(std::size_t except) noexcept {
        os::ExitedThread last;
        const std::lock_guard lock(mutex_);
        if (threads_ > except || (!closed_ && max_threads() != 0)) return false;
        last_exited_.swap(last);
        return true;
    }

    void close() noexcept {
        const StateGuard change(*this);
        closed_ = true;
        dismiss_unwanted_sleepers();
    }

    void set_max_threads(std::size_t count) noexcept {
        const StateGuard change(*this);
        max_threads_.store(count, std::memory_order_relaxed);
        dismiss_unwanted_sleepers();
    }

    void set_max_free(std::size_t count) noexcept {
        const StateGuard change(*this);
        max_free_.store(count, std::memory_order_relaxed);
        if (idle_.size() <= count) return;
        for (WorkerSlot* seat = idle_.oldest(); seat; seat = seat->newer) seat->parker.unpark();
    }

    // For when the task that the last worker was being kept for has gone without running.
    void review() noexcept {
        const StateGuard change(*this);
        dismiss_unwanted_sleepers();
    }

    // These take no lock.
    std::size_t searching() const noexcept { return searching_.load(std::memory_order_relaxed); }
    std::size_t size() const noexcept { return workers_.load(std::memory_order_acquire); }
    std::size_t max_threads() const noexcept {
        return max_threads_.load(std::memory_order_relaxed);
    }
    std::size_t max_free() const noexcept { return max_free_.load(std::memory_order_relaxed); }

private:
    using State = WorkerSlot::State;

    // Holds the lock, and brings the lock-free summaries up to date before releasing it.
    class StateGuard {
    public:
        explicit StateGuard(WorkerSet& roster) noexcept : roster_(roster), lock_(roster.mutex_) {}
        StateGuard(const StateGuard&) = delete;
        StateGuard& operator=(const StateGuard&) = delete;
        ~StateGuard() { roster_.publish(); }

    private:
        WorkerSet& roster_;
        std::lock_guard<Mutex> lock_;
    };

    // A store that changes nothing would still take the cache line from the producers.
    static void update(Atomic<bool>& flag, bool value) noexcept {
        if (flag.load(std::memory_order_relaxed) != value) {
            flag.store(value, std::memory_order_relaxed);
        }
    }

    void publish() noexcept {
        update(can_recruit_, !idle_.empty() || can_hire());
        update(staffed_, confirmed_ > 0 || max_threads() == 0);
        update(shedding_, overstaffed());
        workers_.store(seats_.occupied(), std::memory_order_release);
    }

    std::size_t serving() const noexcept { return seats_.occupied() - leaving_; }
    bool overstaffed() const noexcept { return closed_ || serving() > max_threads(); }
    bool can_hire() const noexcept { return !closed_ && seats_.occupied() < max_threads(); }

    Deadline retirement_time(const WorkerSlot& seat) const noexcept {
        return deadline_after(idle_timeout_, seat.idle_since);
    }
    bool overdue(const WorkerSlot& seat) const noexcept {
        return retirement_time(seat) <= Clock::now();
    }

    void move(WorkerSlot& seat, State next) noexcept {
        if (seat.state == State::starting) --starting_;
        if (seat.state == State::asleep) idle_.remove(seat);
        if (seat.state == State::leaving) --leaving_;
        seat.state = next;
        if (next == State::starting) ++starting_;
        if (next == State::leaving) ++leaving_;
        if (next == State::vacant) seats_.vacate(seat);
        if (next == State::asleep) {
            seat.idle_since = Clock::now();
            idle_.push(seat);
        }
    }

    WorkerSlot& hire(State first) {
        WorkerSlot& seat = seats_.occupy();
        ++threads_;
        move(seat, first);
        return seat;
    }

    WorkerSlot* try_hire() noexcept try {
        return &hire(State::starting);
    } catch (const std::exception&) {
        return nullptr;
    }

    // The last worker is kept while a task is paused or reserved: vacate() would only send it back.
    bool may_retire(const WorkerSlot& seat) const noexcept {
        if (idle_.size() <= max_free() || !overdue(seat)) return false;
        if (serving() > 1) return true;
        const std::lock_guard tail(queue_.tail_lock());
        return !queue_.has_pending();
    }

    void dismiss_unwanted_sleepers() noexcept {
        while (!idle_.empty() && (overstaffed() || may_retire(*idle_.oldest()))) {
            WorkerSlot& seat = *idle_.oldest();
            move(seat, State::leaving);
            seat.parker.unpark();
        }
    }

    // Read for every task, and seldom written.
    RunQueue& queue_;
    const std::chrono::milliseconds idle_timeout_;
    Atomic<bool> staffed_{false};
    Atomic<bool> shedding_{false};
    std::atomic<std::size_t> max_threads_;  // Written under mutex_.
    std::atomic<std::size_t> max_free_;     // Written under mutex_.
    [[maybe_unused]] Padding before_searching_{};

    Atomic<std::size_t> searching_{0};
    Atomic<bool> can_recruit_{false};
    [[maybe_unused]] Padding before_mutex_{};

    Mutex mutex_;  // Guards the rest. Taken before the tail lock, never after.
    WorkerSlots seats_;
    IntrusiveList<WorkerSlot> idle_;
    std::size_t starting_ = 0;
    std::size_t leaving_ = 0;
    std::size_t threads_ = 0;       // Hired and not yet exited; a thread outlasts its seat.
    std::ptrdiff_t confirmed_ = 0;  // Seated and known to exist. Low, never high: a thread may
                                    // come and go before its creator confirms it.
    bool closed_ = false;
    os::ExitedThread last_exited_;
    std::atomic<std::size_t> workers_{0};
};

}  // namespace threadpool::detail
