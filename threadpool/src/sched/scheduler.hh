#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "../../options.hh"
#include "../metrics/per_cpu_counters.hh"
#include "../metrics/registration.hh"
#include "../queue/arena.hh"
#include "../queue/run_queue.hh"
#include "../sync/event_count.hh"
#include "adaptive_wait.hh"
#include "worker_set.hh"

namespace threadpool::detail {

struct WorkerContext {
    const void* owner = nullptr;
    std::optional<std::size_t> index;
};

// Joins a RunQueue to a WorkerSet: submission, waiting and shutdown. The pool, its workers and its
// executors share ownership, and any call that goes on after a task could start holds a share.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
public:
    Scheduler(const char* format, Options options, PoolHooks hooks)
        : format_(format),
          options_(std::move(options)),
          hooks_(hooks),
          queue_(options_.max_queued),
          roster_(queue_, options_),
          tally_(os::cpu_count(), hooks),
          account_(options_.parent, this, [](const void* self) noexcept {
              return static_cast<const Scheduler*>(self)->stats();
          }) {}

    // If it throws, call shut_down().
    void spawn_all_workers() {
        for (std::size_t i = 0; i < roster_.max_threads(); ++i) {
            start_worker(roster_.hire_asleep());
            tally_.count(Event::parks);
        }
    }

    // Submitting. On false the load is still the caller's, and has been counted as rejected.

    // Waits for room, unless called on one of this pool's workers.
    template <typename Load>
    bool submit(Priority priority, Load& load) noexcept {
        const std::size_t count = load_size(load);
        if (is_forked_child()) return reject(count);
        const PushResult offer = push<false>(priority, load);
        if (offer != PushResult::needs_reservation)
            return offer == PushResult::accepted || reject(count);
        const auto self = shared_from_this();
        return reserve(count, no_deadline, on_own_worker()) && commit(priority, load);
    }

    // After true, call commit() or cancel(). Hold a share of the scheduler until then.
    bool reserve(std::size_t count, Deadline deadline, bool may_overfill) noexcept {
        if (is_forked_child()) return reject(count);
        const bool own = on_own_worker();
        auto admission = RunQueue::Admission::full;
        room_.wait_until(own ? no_waiting : deadline, [&] {
            admission = queue_.reserve(count, own, may_overfill);
            return admission != RunQueue::Admission::full;
        });
        if (admission != RunQueue::Admission::granted) return reject(count);
        if (roster_.staffed() || find_first_worker()) return true;
        cancel(count);
        return reject(count);
    }

    // False only if out of memory. If the pool has finished meanwhile, the load is discarded.
    template <typename Load>
    bool commit(Priority priority, Load& load) noexcept {
        const std::size_t count = load_size(load);
        if (push<true>(priority, load) != PushResult::accepted) {
            cancel(count);
            return reject(count);
        }
        discard_if_finished();
        return true;
    }

    bool try_submit(Deadline deadline, Priority priority, FunctionRef<Packed(ErasedTask&)> pack) {
        if (!reserve(1, deadline, false)) return false;
        QueuedTask queued;
        ScopeExit unless_packed([this] { cancel(1); });
        const Packed packed = pack(queued.task);
        if (packed != Packed::task) return packed == Packed::null || reject(1);
        unless_packed.cancel();
        if (commit(priority, queued)) return true;
        queued.task.destroy();
        throw std::bad_alloc();
    }

    void* allocate(std::size_t size, std::size_t alignment) noexcept {
        return arena_.allocate(size, alignment);
    }

    void cancel(std::size_t count) noexcept {
        {
            const std::lock_guard tail(queue_.tail_lock());
            queue_.end_reservation(count);
        }
        tasks_dropped();
    }

    bool reject(std::size_t count) noexcept {
        tally_.count(Event::rejected, count);
        return false;
    }

    // Controls. In a forked child they do nothing.

    void clear() noexcept {
        if (is_forked_child()) return;
        std::size_t count = 0;
        {
            RunQueue::Discarded discarded;
            queue_.begin_discard(discarded);
            count = discarded.size();
            if (count == 0) return;
            tally_.count(Event::discarded, count);
            room_.notify();  // First, because their destructors may wait for that room.
        }
        queue_.end_discard();
        tasks_dropped();
    }

    void end() noexcept {
        if (is_forked_child()) return;
        queue_.advance(Phase::ending);
        room_.notify();
        hand_off();
        settle();
    }

    void finish() noexcept {
        if (is_forked_child()) return;
        queue_.advance(Phase::finished);
        roster_.close();
        room_.notify();
        progress_.notify();
    }

    void set_paused(bool paused) noexcept {
        if (is_forked_child()) return;
        queue_.set_paused(paused);
        hand_off();
    }

    void set_max_threads(std::size_t count) noexcept {
        if (is_forked_child()) return;
        roster_.set_max_threads(count);
        hand_off();
    }

    void set_max_free_threads(std::size_t count) noexcept {
        if (!is_forked_child()) roster_.set_max_free(count);
    }

    void set_max_queued(std::size_t count) noexcept {
        if (is_forked_child()) return;
        queue_.set_max_queued(count);
        room_.notify();
    }

    // Waiting. In a forked child there is nothing to wait for.

    bool wait(Deadline deadline) {
        if (is_forked_child()) return true;
        if (on_own_worker()) {
            throw std::logic_error(
                "threadpool: wait() on the pool's own worker would never return");
        }
        hand_off();  // Tries again to hire, if that failed before.
        if (!await(deadline, [this] { return queue_.at_rest(); })) return false;
        if (const std::exception_ptr error = take_error()) std::rethrow_exception(error);
        return true;
    }

    bool join(Deadline deadline) noexcept {
        if (is_forked_child()) return true;
        if (on_own_worker()) return false;
        return await(deadline, [this] {
            return roster_.join(0) && (queue_.phase() != Phase::finished || queue_.at_rest());
        });
    }

    // Waits for every worker but the calling one.
    void shut_down() noexcept {
        finish();
        const std::size_t self = on_own_worker() ? 1 : 0;
        await(no_deadline, [this, self] { return roster_.join(self); });
    }

    // Queries. None takes a lock.

    std::size_t queued() const noexcept { return queue_.size(); }
    std::size_t running() const noexcept { return queue_.running(); }
    std::size_t max_queued() const noexcept { return queue_.max_queued(); }
    bool paused() const noexcept { return queue_.paused(); }
    const WorkerSet& workers() const noexcept { return roster_; }
    bool is_forked_child() const noexcept { return process_.is_forked_child(); }
    bool finished() const noexcept {
        return is_forked_child() || queue_.phase() == Phase::finished;
    }

    bool accepting() const noexcept {
        return !is_forked_child() &&
               queue_.phase() <= (on_own_worker() ? Phase::ending : Phase::open);
    }

    Stats stats() const noexcept {
        Stats stats;
        stats.workers = roster_.size();
        stats.running = queue_.running();
        stats.idle_workers = stats.workers - std::min(stats.workers, stats.running);
        stats.completed = queue_.completed();
        tally_.read(stats);
        stats.queued = queue_.size();
        stats.submitted = queue_.arrived();
        return stats;
    }

private:
    friend class Worker;

    enum class PushResult : std::uint8_t { accepted, needs_reservation, out_of_memory };

    bool on_own_worker() const noexcept { return per_thread<WorkerContext>().owner == this; }

    // Step 1 of the protocol in roster.hh. Once the tail lock is released the task may run and
    // destroy the pool, so `this` is used after that only with a share taken before.
    template <bool reserved, typename Load>
    [[gnu::always_inline]] PushResult push(Priority priority, Load& load) noexcept {
        const std::size_t count = load_size(load);
        const auto trace = hooks_.trace;
        std::chrono::nanoseconds waited{};
        std::shared_ptr<Scheduler> must_wake;
        PushResult offer = PushResult::needs_reservation;
        {
            const RunQueue::PushGuard entrance(queue_, priority, waited);
            if (waited.count() != 0) tally_.add(Event::lock_wait, as_amount(waited));
            if (reserved || (roster_.staffed() && queue_.has_room_approx(count))) {
                offer =
                    queue_.push(priority, load) ? PushResult::accepted : PushResult::out_of_memory;
            }
            if (offer == PushResult::accepted) {
                if (reserved) queue_.end_reservation(count);
                if (roster_.short_of(count) && !queue_.paused()) {
                    must_wake = shared_from_this();
                    queue_.notice_lull();
                }
            }
        }
        if (trace && waited.count() != 0) trace(Event::lock_wait, as_amount(waited));
        if (trace && offer == PushResult::accepted) trace(Event::submitted, count);
        if (must_wake) summon(count);
        return offer;
    }

    // The "look again" of the protocol in roster.hh.
    void hand_off() noexcept {
        {
            const std::lock_guard tail(queue_.tail_lock());
            if (!roster_.short_of(1) || !queue_.has_runnable()) return;
        }
        summon(1);
    }

    [[gnu::noinline]] void summon(std::size_t searchers) noexcept {
        for (std::size_t i = 0; i < searchers; ++i) {
            const WorkerSet::Recruit recruit = roster_.recruit(searchers);
            if (recruit.woken) {
                tally_.count(Event::wakeups);
                recruit.woken->parker.unpark();
            } else if (!recruit.hired || !try_start_worker(*recruit.hired)) {
                return;
            }
        }
    }

    bool find_first_worker() noexcept {
        WorkerSlot* hired = nullptr;
        progress_.wait_until(no_deadline, [&] { return roster_.seek_first_worker(hired); });
        return hired ? try_start_worker(*hired) : roster_.staffed();
    }

    inline void start_worker(WorkerSlot& seat);  // In worker.hh.

    bool try_start_worker(WorkerSlot& seat) noexcept try {
        start_worker(seat);
        return true;
    } catch (const std::exception&) {
        return false;
    }

    // After anything that may have left the pool at rest.
    void settle() noexcept {
        if (queue_.phase() == Phase::ending && queue_.end_if_drained()) roster_.close();
        progress_.notify();
    }

    void tasks_dropped() noexcept {
        room_.notify();
        roster_.review();
        settle();
    }

    void discard_if_finished() noexcept {
        if (queue_.phase() == Phase::finished) clear();
    }

    // A running task may be waiting for a dropped one's future, so dropping comes first.
    template <typename Condition>
    bool await(Deadline deadline, Condition condition) noexcept {
        return progress_.wait_until(deadline, [this, &condition] {
            const bool met = condition();
            if (queue_.phase() != Phase::finished || queue_.empty()) return met;
            clear();
            return condition();
        });
    }

    void task_failed(const std::exception_ptr& error) noexcept {
        tally_.count(Event::failed);
        hooks_.log_exception();
        if (options_.on_error == OnError::log || is_forked_child()) return;
        {
            const std::lock_guard lock(error_mutex_);
            if (!first_error_) first_error_ = error;
        }
        if (options_.on_error == OnError::finish) finish();
    }

    std::exception_ptr take_error() noexcept {
        const std::lock_guard lock(error_mutex_);
        return std::exchange(first_error_, nullptr);
    }

    const os::ProcessStamp process_;
    const std::string format_;
    const Options options_;
    const PoolHooks hooks_;
    Arena arena_;
    EventCount room_;      // Producers waiting for a place in the queue.
    EventCount progress_;  // wait(), join(), and producers waiting for the first worker.
    RunQueue queue_;
    WorkerSet roster_;
    [[maybe_unused]] Padding after_roster_{};
    AdaptiveWait adaptive_wait_;
    Mutex error_mutex_;
    std::exception_ptr first_error_;  // Guarded by error_mutex_.
    [[maybe_unused]] Padding before_tally_{};
    PerCpuCounters tally_;
    Registration account_;  // Last: it reads the rest when it opens and closes.
};

}  // namespace threadpool::detail
