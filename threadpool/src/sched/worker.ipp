#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "../../detail/scope_exit.hh"
#include "scheduler.hh"

namespace threadpool::detail {

// A worker's life: search, run tasks, sleep, leave. The steps are those of roster.hh.
class Worker final : public os::ThreadBody {
public:
    Worker(std::shared_ptr<Scheduler> scheduler, WorkerSlot& seat) noexcept
        : share_(std::move(scheduler)),
          pool_(*share_),
          queue_(pool_.queue_),
          roster_(pool_.roster_),
          seat_(seat) {}

    void run() override {
        per_thread<WorkerContext>().owner = &pool_;
        ScopeExit if_unwound([this] { replace_self(); });
        logging_errors([this] { os::name_worker(pool_.format_.c_str(), seat_.index); });
        do {
            start_service();
            serve();
            if (pool_.is_forked_child()) return;
            stop_service();
        } while (!roster_.vacate(seat_, pool_.tally_));
        if_unwound.cancel();
        depart();
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (pool_.is_forked_child()) return;
        roster_.thread_exited(self);
        pool_.progress_.notify();
    }

private:
    // After a short refill the worker is right behind a producer. Pausing lets the next refill be
    // long, instead of taking each cache line from the producer as it is written.
    static constexpr std::uint64_t short_refill = 64;
    static constexpr std::chrono::microseconds slack{2};

    void serve() {
        if (!roster_.sleep(seat_)) return;
        while (search()) {
            do {
                run_task();
                if (pool_.is_forked_child()) return;  // The task forked, and this is the child.
            } while (take_next());
        }
    }

    // Called as a searcher. Returns true with a task, or false dismissed.
    bool search() noexcept {
        for (;;) {
            if (roster_.shedding() && roster_.leave_if_unwanted(seat_)) return false;
            if (take(false, true)) {
                if (roster_.end_search()) pool_.hand_off();
                return true;
            }
            if (!spin() && !sleep()) return false;
        }
    }

    // Completes the last task. Returns true with another, or false as a searcher.
    bool take_next() noexcept {
        if (spins() && turn_.refill_used_up > 1 && turn_.refill_used_up < short_refill) {
            spin_for(slack);
        }
        if (take(true, !roster_.shedding())) return true;
        roster_.begin_search();
        if (turn_.none_running) pool_.settle();
        return false;
    }

    bool take(bool had_task, bool wants_task) noexcept {
        if (had_task) pool_.tally_.trace(Event::completed, 1);
        turn_ = queue_.take(task_, had_task, wants_task);
        if (turn_.lock_wait.count() != 0) {
            pool_.tally_.count(Event::lock_wait, as_amount(turn_.lock_wait));
        }
        if (turn_.has_task) pool_.room_.notify();
        return turn_.has_task;
    }

    void run_task() {
        if (const std::uint64_t stamp = task_.stamp) {
            const WaitSampler::Sample sample = WaitSampler::read(stamp);
            pool_.tally_.count_wait(sample.wait, sample.weight);
        }
        const ScopeExit destroy([this] { task_.task.destroy(); });
        try {
            task_.task.run();
        } catch (...) {
            pool_.task_failed(caught_exception());
        }
    }

    bool spins() const noexcept { return pool_.options_.waiting == Waiting::adaptive; }

    // Only a lone searcher spins. True if there is something to look at.
    bool spin() noexcept {
        if (!spins() || roster_.searching() != 1) return false;
        const AdaptiveWait::Outcome outcome = pool_.adaptive_wait_.wait(
            [this] { return queue_.has_runnable() || roster_.shedding(); },
            [this] {
                roster_.stand_aside(seat_);
                return ScopeExit([this] { roster_.arrive(seat_); });
            });
        if (outcome == AdaptiveWait::Outcome::miss) return false;
        const bool spun = outcome == AdaptiveWait::Outcome::spin_hit;
        pool_.tally_.count(spun ? Event::spin_hits : Event::yield_hits);
        return true;
    }

    bool sleep() noexcept {
        pool_.tally_.count(Event::parks);
        roster_.lie_down(seat_);
        pool_.hand_off();
        return roster_.sleep(seat_);
    }

    void start_service() {
        per_thread<WorkerContext>().index = seat_.index;
        call_hook(pool_.options_.on_worker_start);
        roster_.arrive(seat_);
    }

    void stop_service() { call_hook(pool_.options_.on_worker_stop); }

    void depart() noexcept {
        per_thread<WorkerContext>().index = std::nullopt;
        pool_.tally_.trace(Event::threads_retired, 1);
        pool_.hand_off();
        pool_.discard_if_finished();
        logging_errors([] { teardown_thread({}); });
    }

    // A task called pthread_exit or was cancelled. A new thread takes over the seat.
    void replace_self() noexcept {
        if (pool_.is_forked_child()) return;
        if (turn_.has_task) {
            stop_service();
            take(true, false);
        }
        if (roster_.rehire(seat_)) {
            pool_.tally_.add(Event::threads_retired, 1);
            pool_.try_start_worker(seat_);
        } else {
            roster_.vacate(seat_, pool_.tally_);
        }
        pool_.settle();
        depart();
    }

    void call_hook(const std::function<void(std::size_t)>& hook) {
        if (hook) logging_errors([this, &hook] { hook(seat_.index); });
    }

    template <typename Function>
    void logging_errors(Function function) {
        try {
            function();
        } catch (...) {
            caught_exception();
            pool_.hooks_.log_exception();
        }
    }

    const std::shared_ptr<Scheduler> share_;
    Scheduler& pool_;
    RunQueue& queue_;
    WorkerSet& roster_;
    WorkerSlot& seat_;
    RunQueue::PopResult turn_;
    QueuedTask task_;
    [[maybe_unused]] Padding before_next_worker_{};
};

void Scheduler::start_worker(WorkerSlot& seat) {
    const auto start = Clock::now();
    ScopeExit if_failed([this, &seat] {
        roster_.cancel_hire(seat);
        progress_.notify();
    });
    detail::start_thread(std::make_unique<Worker>(shared_from_this(), seat), options_.stack_size);
    if_failed.cancel();
    tally_.count(Event::thread_creation, as_amount(Clock::now() - start));
    tally_.count(Event::threads_started);
    roster_.confirm_hire();
    progress_.notify();
}

}  // namespace threadpool::detail

std::optional<std::size_t> threadpool::worker_index() noexcept {
    return detail::per_thread<detail::WorkerContext>().index;
}
