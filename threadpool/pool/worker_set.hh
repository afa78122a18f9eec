// Decides how many workers a pool has, and follows each from spawn to exit.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>

#include "../base/deadline.hh"
#include "../base/errors.hh"
#include "../options.hh"
#include "../queue/life_cycle.hh"
#include "../sync/parking_lot.hh"
#include "counters.hh"
#include "idle_workers.hh"
#include "task_counts.hh"

namespace threadpool::detail {

// How many workers a pool may have. The caller keeps changes apart; the two maxima may be read at
// any time.
//
// Each worker in a Blocking scope lets one more be awake. A *spare* that was made for that stays a
// while afterwards, parked, so that the next scope needs no new thread.
class WorkerLimits {
public:
    explicit WorkerLimits(const Options& options) noexcept
        : min_threads_(options.min_threads),
          max_spare_(options.max_spare_threads),
          max_threads_(options.max_threads),
          max_free_(options.max_free_threads) {}

    std::size_t max_threads() const noexcept {
        return max_threads_.load(std::memory_order_relaxed);
    }
    std::size_t max_free() const noexcept { return max_free_.load(std::memory_order_relaxed); }

    void set_max_threads(std::size_t count) noexcept {
        max_threads_.store(count, std::memory_order_relaxed);
        spares_ = spares_in_use();
    }
    void set_max_free(std::size_t count) noexcept {
        max_free_.store(count, std::memory_order_relaxed);
    }

    // With every spare.
    std::size_t most_ever() const noexcept {
        return max_threads() + std::min(max_spare_, SIZE_MAX - max_threads());
    }

    std::size_t min_threads() const noexcept { return min_threads_; }
    std::size_t blocked() const noexcept { return blocked_; }

    // Whether some workers are blocked, and each of them may have a spare.
    bool allows_spare() const noexcept { return blocked_ != 0 && blocked_ <= max_spare_; }

    void begin_blocking() noexcept { ++blocked_; }
    void end_blocking() noexcept {
        assert(blocked_ != 0);
        --blocked_;
    }

    // Call it after each change to the workers or to the rest.
    void count_spares(std::size_t workers) noexcept {
        const std::size_t spares =
            std::max(spares_in_use(), std::min(spares_, beyond_max(workers)));
        if (spares_ != spares) spares_ = spares;  // Other threads read this cache line.
    }

    std::size_t most_awake() const noexcept {
        return max_threads() + std::min(spares_in_use(), SIZE_MAX - max_threads());
    }

    // If so, one retires at once.
    bool are_too_many(std::size_t workers) const noexcept { return beyond_max(workers) > spares_; }

    // If so, one retires after its idle_timeout.
    bool are_too_many_parked(std::size_t workers, std::size_t parked) const noexcept {
        return workers > min_threads_ && parked != 0 &&
               (parked > max_free() || workers > most_awake());
    }

private:
    std::size_t spares_in_use() const noexcept { return std::min(blocked_, max_spare_); }
    std::size_t beyond_max(std::size_t workers) const noexcept {
        return workers - std::min(workers, max_threads());
    }

    const std::size_t min_threads_;
    const std::size_t max_spare_;
    std::atomic<std::size_t> max_threads_;
    std::atomic<std::size_t> max_free_;
    std::size_t blocked_ = 0;
    std::size_t spares_ = 0;
};

// A pool's workers: how many there should be, and each one's way from spawn to exit. It only
// decides; the Waker starts threads. idle_workers.hh has the wake protocol.
class WorkerSet {
public:
    static constexpr std::size_t fan_out = 4;  // The most workers that one thread wakes at once.

    // Workers to unpark, or else a record to start a thread for, or neither.
    struct Chosen {
        std::array<WorkerRecord*, fan_out> woken{};
        std::size_t count = 0;
        WorkerRecord* spawned = nullptr;
    };

    enum class Verdict : std::uint8_t { work, park, retire };

    // It broadcasts `stall_topic` whenever is_stalled() becomes true.
    WorkerSet(const LifeCycle& life, TaskCounts& tasks, Runners& runners, const Options& options,
              Topics stall_topic) noexcept
        : life_(life),
          tasks_(tasks),
          runners_(runners),
          idle_timeout_(options.idle_timeout),
          stall_topic_(stall_topic),
          limits_(options) {
        const Lock lock(idle_.mutex);
        publish();
    }

    IdleWorkers& idle() noexcept { return idle_; }

    // Spawning. confirm_spawn() or cancel_spawn() follows for every record that these return.

    // Chooses at most `most`, and no more than bring the searchers up to `wanted`. Unless it
    // `insists`, the result is empty if another thread has the lock.
    std::optional<Chosen> choose_workers(std::size_t most, std::size_t wanted,
                                         bool insists) noexcept {
        assert(most <= fan_out);

        // This sum reads a cache line of every thread's, so it is best made before the lock.
        std::optional<std::size_t> outstanding;
        if (!idle_.has_parked()) outstanding = tasks_.outstanding();
        if (insists) {
            idle_.mutex.lock();
        } else if (!idle_.mutex.try_lock()) {
            return std::nullopt;
        }
        const StateGuard guard(*this, std::adopt_lock);
        const std::size_t missing =
            std::min({most, wanted - std::min(wanted, idle_.searching()), room_to_wake()});
        Chosen chosen;
        chosen.count = std::min(missing, idle_.parked.size());
        if (chosen.count != 0) {
            idle_.begin_search(chosen.count);
            if (parks_all()) parks_all_.store(false, std::memory_order_relaxed);
        } else if (missing != 0 && can_spawn() && is_short_of_workers(outstanding)) {
            chosen.spawned = try_spawn();
        }
        for (std::size_t i = 0; i < chosen.count; ++i) {
            chosen.woken[i] = idle_.parked.newest();
            transition(*chosen.woken[i], State::awake);
        }
        return chosen;
    }

    // For a producer with a PushGuard. False while another thread's attempt has yet to succeed or
    // fail.
    bool claim_first_worker(WorkerRecord*& spawned) noexcept {
        const StateGuard guard(*this);
        if (confirmed_ > 0 || life_.is_over()) return true;
        if (records_.occupied() != 0) return false;
        spawned = try_spawn();
        return true;
    }

    // For dropping a finished pool's tasks. It spawns a spare if every worker is blocked, and with
    // `even_if_none`, a worker for a pool that has none.
    WorkerRecord* spawn_if_none_is_free(bool even_if_none) noexcept {
        const StateGuard guard(*this);
        const bool needs_spare = limits_.allows_spare() && serving() <= limits_.blocked();
        return needs_spare || (even_if_none && records_.occupied() == 0) ? try_spawn() : nullptr;
    }

    // A pool's first workers begin parked, so starting them does not shuffle the idle stack.
    WorkerRecord& spawn_parked() {
        const StateGuard guard(*this);
        return spawn(State::parked);
    }

    // After this, a pool that has no worker needs no memory to spawn one. Throws std::bad_alloc.
    void reserve_record() {
        const Lock lock(idle_.mutex);
        records_.release(records_.occupy(runners_));
    }

    // For a worker whose thread is being unwound: its record is for a new thread.
    bool respawn(WorkerRecord& record) noexcept {
        const StateGuard guard(*this);
        if (life_.is_over()) return false;
        --confirmed_;
        ++threads_;
        transition(record, State::awake);
        return true;
    }

    void confirm_spawn() noexcept {
        const StateGuard guard(*this);
        ++confirmed_;
        retire_unwanted();
    }

    void cancel_spawn(WorkerRecord& record) noexcept {
        const StateGuard guard(*this);
        --threads_;
        spawn_failed_ = true;
        transition(record, State::vacant);
    }

    // For a borrowing pool's record, whose thread has gone back or never came. Look again after it.
    void end_request(WorkerRecord& record) noexcept {
        const StateGuard guard(*this);
        --confirmed_;
        --threads_;
        transition(record, State::vacant);
    }

    // A worker's transitions, in the order of its life.

    // Returns the deadline for wait_while_parked().
    Deadline transition_to_parked(WorkerRecord& record, Clock::time_point idle_since) noexcept {
        const StateGuard guard(*this);
        record.since = idle_since;
        transition(record, State::parked);
        return review_parked(record);
    }

    // Returns `work` or `retire`. A worker that is woken for work has been counted as searching.
    Verdict wait_while_parked(WorkerRecord& record, Deadline deadline) noexcept {
        for (;;) {
            record.parker.idle_until(deadline);
            const State state = record.state.load(std::memory_order_acquire);
            if (state == State::awake) return Verdict::work;
            if (state != State::parked) return Verdict::retire;
            const StateGuard guard(*this);
            deadline = review_parked(record);
        }
    }

    // The caller of begin_blocking() must look again.
    void begin_blocking() noexcept {
        const StateGuard guard(*this);
        limits_.begin_blocking();
    }
    // The same, but it does nothing and is false unless that would make room for one more worker.
    bool try_begin_blocking() noexcept {
        const StateGuard guard(*this);
        if (room_to_wake() != 0 || life_.is_over()) return false;
        limits_.begin_blocking();
        const bool has_room = room_to_wake() != 0;
        if (!has_room) limits_.end_blocking();
        return has_room;
    }
    void end_blocking() noexcept {
        const StateGuard guard(*this);
        limits_.end_blocking();
    }

    // A hint that review_awake() would not say `work`.
    bool should_shrink() const noexcept { return should_shrink_.load(std::memory_order_relaxed); }

    // For a worker with no task. Parked workers have been retired before it.
    Verdict review_awake(WorkerRecord& record) noexcept {
        const StateGuard guard(*this);
        if (!has_too_many()) return should_park() ? Verdict::park : Verdict::work;
        transition(record, State::retiring);
        return Verdict::retire;
    }

    // For a worker that gives its thread back.
    void retire(WorkerRecord& record) noexcept {
        const StateGuard guard(*this);
        transition(record, State::retiring);
    }

    // Returns false if this is the last worker and a task came while it was retiring. Then it
    // stays.
    //
    // It clears has_worker() and then reads the task counts. A producer enters those and then reads
    // has_worker(). So no task is accepted into a pool whose last worker has gone.
    bool release_record(WorkerRecord& record, PerCpuCounters& counters) noexcept {
        const StateGuard guard(*this);
        --confirmed_;
        store_if_changed(has_worker_, is_sure_of_worker());
        if (!life_.is_over() && confirmed_ <= 0 && tasks_.outstanding() != 0) {
            ++confirmed_;
            transition(record, State::awake);
            return false;
        }
        counters.add(Event::threads_retired, 1);
        transition(record, State::vacant);
        return true;
    }

    // Each exiting thread takes its forerunner to join, so at most one is ever left unjoined.
    void on_thread_exit(os::ExitedThread& thread) noexcept {
        const Lock lock(idle_.mutex);
        --threads_;
        last_exited_.swap(thread);
    }

    // For the pool's owner.

    // Returns true if no thread is left but `except`, and none will start.
    bool join(std::size_t except) noexcept {
        os::ExitedThread last;
        const Lock lock(idle_.mutex);
        if (threads_ > except || (!life_.is_over() && max_threads() != 0)) return false;
        last_exited_.swap(last);
        return true;
    }

    // With the spares that are in use.
    std::size_t most_awake() noexcept {
        const Lock lock(idle_.mutex);
        return limits_.most_awake();
    }

    // Whether every worker is parked or blocked.
    bool are_all_resting() noexcept {
        const Lock lock(idle_.mutex);
        return awake() <= limits_.blocked();
    }

    // Makes the workers park without a spin, until all have or one is woken again.
    void begin_parking_all() noexcept {
        const StateGuard guard(*this);
        if (awake() != 0) parks_all_.store(true, std::memory_order_relaxed);
    }

    void await_all_parked(Deadline deadline) noexcept {
        await_event(this, deadline, [this] { return !parks_all(); });
    }

    // Call it once the pool's life is over.
    void dismiss() noexcept {
        const StateGuard guard(*this);
        retire_unwanted();
    }

    void set_max_threads(std::size_t count) noexcept {
        const StateGuard guard(*this);
        limits_.set_max_threads(count);
        retire_unwanted();
    }

    void set_max_free(std::size_t count) noexcept {
        const StateGuard guard(*this);
        limits_.set_max_free(count);
        if (idle_.parked.size() <= count) return;
        for (WorkerRecord* record = idle_.parked.oldest(); record; record = record->newer) {
            record->parker.unpark();
        }
    }

    // For when the task that the last worker was being kept for has gone to no worker.
    void review() noexcept {
        if (max_free() != 0) return;
        const StateGuard guard(*this);
        retire_unwanted();
    }

    // These take no lock.

    // Whether a task accepted now is sure to have a worker.
    bool has_worker() const noexcept { return has_worker_.load(std::memory_order_seq_cst); }

    // Whether every awake worker is blocked, and no other can be woken or made.
    bool is_stalled() const noexcept { return is_stalled_.load(std::memory_order_seq_cst); }

    // Whether there is room for another thread.
    bool may_grow() const noexcept { return may_grow_.load(std::memory_order_seq_cst); }

    std::size_t min_threads() const noexcept { return limits_.min_threads(); }
    std::size_t size() const noexcept { return size_.load(std::memory_order_acquire); }
    std::size_t max_threads() const noexcept { return limits_.max_threads(); }
    std::size_t most_ever() const noexcept { return limits_.most_ever(); }
    std::size_t max_free() const noexcept { return limits_.max_free(); }

private:
    using State = WorkerRecord::State;

    // Holds the lock, and brings the lock-free summaries up to date before releasing it.
    class THREADPOOL_ANNOTATE(scoped_lockable) StateGuard {
    public:
        explicit StateGuard(WorkerSet& set) noexcept THREADPOOL_ACQUIRES(set.idle_.mutex)
            : set_(set) {
            set.idle_.mutex.lock();
            was_parking_all_ = set.parks_all();
        }
        StateGuard(WorkerSet& set, std::adopt_lock_t /*tag*/) noexcept
            THREADPOOL_REQUIRES(set.idle_.mutex)
            : set_(set), was_parking_all_(set.parks_all()) {}
        StateGuard(const StateGuard&) = delete;
        StateGuard& operator=(const StateGuard&) = delete;
        ~StateGuard() THREADPOOL_RELEASES() THREADPOOL_UNCHECKED {
            const bool has_stalled = set_.publish();
            const bool is_parking_over = was_parking_all_ && !set_.parks_all();
            const Topics stall_topic = set_.stall_topic_;
            set_.idle_.mutex.unlock();
            if (is_parking_over) notify_event(&set_);
            if (has_stalled) ParkingLot::instance().broadcast(stall_topic);
        }

    private:
        WorkerSet& set_;
        bool was_parking_all_;
    };

    bool parks_all() const noexcept { return parks_all_.load(std::memory_order_relaxed); }

    // Returns true if the pool has just stalled.
    bool publish() noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        if (parks_all() && awake() == 0) parks_all_.store(false, std::memory_order_relaxed);
        limits_.count_spares(serving());
        const bool can_wake = room_to_wake() != 0 && !idle_.parked.empty();
        const bool can_grow = room_to_wake() != 0 && can_spawn();
        store_if_changed(may_grow_, can_grow);
        idle_.publish(can_wake || can_grow);
        store_if_changed(has_worker_, is_sure_of_worker());
        store_if_changed(should_shrink_, has_too_many() || should_park());
        if (size() != records_.occupied())
            size_.store(records_.occupied(), std::memory_order_release);
        const bool stalled =
            awake() <= limits_.blocked() && !can_wake && (!can_grow || spawn_failed_);
        if (stalled == is_stalled_.load(std::memory_order_relaxed)) return false;
        is_stalled_.store(stalled, std::memory_order_seq_cst);
        return stalled;
    }

    std::size_t serving() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return records_.occupied() - retiring_;
    }
    bool is_sure_of_worker() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return confirmed_ > 0 || max_threads() == 0;
    }
    bool has_too_many() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return life_.is_over() || limits_.are_too_many(serving());
    }
    std::size_t awake() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return serving() - idle_.parked.size();
    }
    bool has_too_many_awake() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return awake() > limits_.most_awake();
    }
    bool should_park() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return parks_all() || has_too_many_awake();
    }
    std::size_t room_to_wake() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return has_too_many_awake() ? 0 : limits_.most_awake() - awake();
    }
    bool can_spawn() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return !life_.is_over() && records_.occupied() < limits_.most_awake();
    }
    // The backlog may be only proxies or abandoned slots, which are not outstanding but take room
    // in a bounded queue. So some worker must be free.
    bool is_short_of_workers(std::optional<std::size_t> outstanding) const noexcept
        THREADPOOL_REQUIRES(idle_.mutex) {
        return serving() <= limits_.blocked() ||
               serving() < (outstanding ? *outstanding : tasks_.outstanding());
    }
    bool has_too_many_parked() const noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        return limits_.are_too_many_parked(serving(), idle_.parked.size());
    }

    Deadline retirement_time(const WorkerRecord& record) const noexcept {
        return deadline_after(idle_timeout_, record.since);
    }
    bool is_overdue(const WorkerRecord& record) const noexcept {
        return retirement_time(record) <= Clock::now();
    }

    void transition(WorkerRecord& record, State next) noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        const State last = record.state.load(std::memory_order_relaxed);
        assert(next != State::parked || last == State::vacant || last == State::awake);
        assert(next != State::retiring || last == State::parked || last == State::awake);
        if (last == State::parked || last == State::vacant) record.since = Clock::now();
        if (last == State::parked) idle_.parked.remove(record);
        if (last == State::retiring) --retiring_;
        if (next == State::parked) idle_.add_parked(record);
        if (next == State::retiring) ++retiring_;
        if (next == State::vacant) records_.release(record);
        record.state.store(next, std::memory_order_release);
    }

    WorkerRecord& spawn(State first) THREADPOOL_REQUIRES(idle_.mutex) {
        WorkerRecord& record = records_.occupy(runners_);
        ++threads_;
        spawn_failed_ = false;
        transition(record, first);
        return record;
    }

    WorkerRecord* try_spawn() noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        THREADPOOL_DETAIL_TRY {
            return &spawn(State::awake);
        }
        THREADPOOL_DETAIL_CATCH(const std::exception&) {
            spawn_failed_ = true;
            return nullptr;
        }
    }

    // Only a worker that finds too many parked sets a timer, for its own idle_timeout. By then all
    // below it are overdue too, so one timer each is enough, and a pool that has shrunk has none.
    Deadline review_parked(const WorkerRecord& record) noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        const bool needs_timer = has_too_many_parked() && !is_overdue(record);
        retire_unwanted();
        return needs_timer && has_too_many_parked() ? retirement_time(record) : no_deadline;
    }

    // The last worker is kept while a task is paused or on its way: it would only be sent back.
    bool has_idled_enough(const WorkerRecord& record) const noexcept
        THREADPOOL_REQUIRES(idle_.mutex) {
        const bool is_last = confirmed_ <= static_cast<std::ptrdiff_t>(retiring_) + 1;
        return has_too_many_parked() && is_overdue(record) &&
               (!is_last || tasks_.outstanding() == 0);
    }

    void retire_unwanted() noexcept THREADPOOL_REQUIRES(idle_.mutex) {
        while (WorkerRecord* oldest = idle_.parked.oldest()) {
            if (!has_too_many() && !has_idled_enough(*oldest)) return;
            transition(*oldest, State::retiring);
            oldest->parker.unpark();
        }
    }

    // Read for every task, and seldom written. Written under the lock.
    const LifeCycle& life_;
    TaskCounts& tasks_;
    Runners& runners_;
    const std::chrono::milliseconds idle_timeout_;
    const Topics stall_topic_;
    Atomic<bool> has_worker_{false};
    Atomic<bool> may_grow_{false};
    Atomic<bool> is_stalled_{false};
    Atomic<bool> should_shrink_{false};
    Atomic<bool> parks_all_{false};
    std::atomic<std::size_t> size_{0};
    WorkerLimits limits_;

    IdleWorkers idle_;
    WorkerRecords records_ THREADPOOL_GUARDED_BY(idle_.mutex);
    std::size_t retiring_ THREADPOOL_GUARDED_BY(idle_.mutex) = 0;
    bool spawn_failed_ THREADPOOL_GUARDED_BY(idle_.mutex) = false;  // The last one did.

    // Spawned and not yet exited. A thread outlasts its record.
    std::size_t threads_ THREADPOOL_GUARDED_BY(idle_.mutex) = 0;

    // Those with a record that are known to exist. It may be low, but never high: a thread can come
    // and go before its creator confirms it.
    std::ptrdiff_t confirmed_ THREADPOOL_GUARDED_BY(idle_.mutex) = 0;
    os::ExitedThread last_exited_ THREADPOOL_GUARDED_BY(idle_.mutex);
};

}  // namespace threadpool::detail
