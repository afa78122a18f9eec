// A worker's life: take a task, run it, wait for the next, retire.

#include <cassert>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "../../../thread.hh"
#include "../../detail/scope_exit.hh"
#include "adaptive_wait.hh"
#include "pacer.hh"
#include "scheduler.hh"

namespace threadpool::detail {

class alignas(false_sharing_range) Worker final : public os::ThreadBody {
public:
    Worker(std::shared_ptr<Scheduler> scheduler, WorkerSlot& slot) noexcept
        : share_(std::move(scheduler)),
          pool_(*share_),
          queue_(pool_.queue_),
          workers_(pool_.workers_),
          slot_(slot),
          counts_(slot.runner.counts),
          starts_parked_(slot.state.load(std::memory_order_relaxed) != WorkerSlot::State::awake) {}

    void run() override {
        ThreadContext::current().owner = &pool_;
        ScopeExit if_unwound([this] { replace_self(); });
        logging_errors([this] { os::name_worker(pool_.format_.c_str(), slot_.index); });
        ThreadContext::current().slot = &slot_;
        do {
            call_hook(pool_.options_.on_worker_start);
            serve();
            if (pool_.is_forked_child()) return;
            call_hook(pool_.options_.on_worker_stop);
        } while (!workers_.release_slot(slot_, pool_.counters_));
        if_unwound.cancel();
        depart();
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (pool_.is_forked_child()) return;
        workers_.on_thread_exit(self);
        pool_.thread_changes_.notify();
    }

private:
    using Source = ForkScheduler::Source;

    // Thieves that met at a deque come back at different times.
    static constexpr std::chrono::nanoseconds first_pause{100};
    static constexpr std::chrono::nanoseconds last_pause{2'000};

    // Returns when the worker is to retire, or in the child of a task that forked.
    void serve() {
        if (std::exchange(starts_parked_, false)) {
            if (!wait_while_parked(no_deadline)) return;
        } else {
            begin_search();
        }
        const Frame frame(&slot_.runner, nullptr);
        while (next_task()) {
            if (has_fork()) {
                pool_.forks_.run(slot_.runner, fork_);
                if (pool_.is_forked_child()) return;
                continue;
            }
            run_task();
            if (pool_.is_forked_child()) return;
            complete_task();
            if (consumer_.fifo.contended) pace();
        }
    }

    // False if the worker is to retire.
    bool next_task() noexcept {
        for (;;) {
            if (workers_.should_shrink() && try_retire()) return false;
            if ((has_fork() || pool_.forks_.in_use()) && find_fork()) return true;
            const PopResult result = pop();
            if (result == PopResult::task) return true;
            pool_.on_maybe_idle();
            if (result == PopResult::claimed && watch_slot()) {
                counts_.start_task();
                return true;
            }
            if (pool_.runnable() == 0 && !yield() && !park()) return false;
        }
    }

    // Whether the task in hand, or else the last one, is a fork.
    bool has_fork() const noexcept { return source_ <= Source::injected; }

    // False if the worker is to go to the RunQueue. Where more forks are likely, it spins here, as
    // a searcher. No task can be handed to it meanwhile, so elsewhere it does not.
    [[gnu::noinline]] bool find_fork() noexcept {
        ForkScheduler::Search search{next_victim(), source_ == Source::deque, false};
        const bool spins =
            (has_fork() || searching_) && pool_.options_.waiting == Waiting::adaptive;
        bool has_spun = false;
        for (Backoff backoff(first_pause, last_pause);;) {
            source_ = pool_.forks_.take_next(slot_.runner, search, fork_);
            if (source_ == Source::contended) {
                search.waits = !backoff.pause();
                search.start = next_victim();
            } else if (source_ == Source::none && spins && spin_for_work()) {
                has_spun = true;
            } else {
                break;
            }
        }
        if (has_spun && has_fork()) pool_.count(Event::spin_hits);
        if (has_fork() && searching_) end_search();
        if (!has_fork()) slot_.runner.deque.deactivate_if_empty();
        return has_fork();
    }

    // True if a fork has come, and nothing else has.
    bool spin_for_work() noexcept {
        const auto is_needed = [this] {
            return queue_.runnable() != 0 || workers_.should_shrink();
        };
        if (is_needed()) return false;
        pool_.on_maybe_idle();
        if (!searching_) begin_search();
        return wait_.spin([&] { return pool_.runnable_forks() != 0 || is_needed(); }) &&
               !is_needed();
    }

    std::size_t next_victim() noexcept { return slot_.index + (victim_ += 37); }

    // After a task. It counts as searching meanwhile, so producers wake nobody in its place. Only
    // one worker stands by at a time, or each would leave the work to the other.
    void pace() noexcept {
        const Pacer::Advice advice = pacer_.advise(queue_);
        consumer_.fifo.contended = pacer_.is_measuring();
        if (advice == Pacer::Advice::batch) {
            begin_search();
            pacer_.batch(queue_);
        } else if (advice == Pacer::Advice::stand_by && !pool_.has_standby_.exchange(true)) {
            begin_search();
            pacer_.stand_by(queue_);
            pool_.has_standby_.store(false);
        }
    }

    // A searcher may have been woken for a task that is gone, and then it claims no slot.
    [[gnu::always_inline]] PopResult pop() noexcept {
        const bool in_vain = searching_ && queue_.runnable() == 0;
        const PopResult result = in_vain ? PopResult::nothing : queue_.pop(consumer_, task_);
        if (result == PopResult::task) counts_.start_task();
        if (searching_) end_search();
        pool_.admission_.on_room();
        pool_.count_lock_wait();
        return result;
    }

    // True if a task came. Either way, the slot is given up.
    bool watch_slot() noexcept {
        PopResult result = PopResult::claimed;
        if (pool_.options_.waiting == Waiting::adaptive) {
            result = SegmentQueue::watch(consumer_.fifo, task_);
            if (result == PopResult::claimed) {
                wait_.spin([&] {
                    result = SegmentQueue::poll(consumer_.fifo, task_);
                    return result != PopResult::claimed || queue_.has_news() ||
                           pool_.runnable_forks() != 0 || workers_.should_shrink();
                });
            }
            if (result == PopResult::task) {
                pool_.count(Event::spin_hits);
                consumer_.fifo.contended = true;
            }
        }
        if (result == PopResult::claimed) result = queue_.give_up(consumer_, task_);
        return result == PopResult::task;
    }

    // True if tasks have come. A worker holds no slot while it yields, and is not searching,
    // so no task waits for it to get its CPU back while another worker could be woken.
    bool yield() noexcept {
        if (pool_.options_.waiting != Waiting::adaptive) return false;
        if (!wait_.yield(queue_, [this] { return pool_.runnable() != 0; })) return false;
        pool_.count(Event::yield_hits);
        return true;
    }

    [[gnu::always_inline]] void run_task() {
        pool_.count_wait(counts_, task_.stamp);
        const ScopeExit destroy([this] { task_.task.destroy(); });
        try {
            task_.task.run();
        } catch (...) {
            pool_.on_task_failed(caught_exception());
        }
    }

    void complete_task() noexcept {
        pool_.trace(Event::completed, 1);
        counts_.complete_task();
    }

    void begin_search() noexcept {
        assert(!searching_);
        workers_.idle().begin_search();
        searching_ = true;
    }

    // Step 2 of idle_workers.hh.
    void end_search() noexcept {
        searching_ = false;
        workers_.idle().end_search();
        pool_.notify_if_work_pending(WorkerSet::fan_out);
    }

    // Step 3 of idle_workers.hh. False if the worker is to retire.
    bool park() noexcept {
        leave_queue();
        queue_.prepare_while_idle(consumer_);
        const Deadline deadline = workers_.transition_to_parked(slot_);
        pool_.count(Event::parks);
        pool_.notify_if_work_pending();
        return wait_while_parked(deadline);
    }

    bool wait_while_parked(Deadline deadline) noexcept {
        searching_ = workers_.wait_while_parked(slot_, deadline);
        if (searching_) wait_.on_wakeup(Clock::now() - slot_.since);
        return searching_;
    }

    bool try_retire() noexcept {
        if (!workers_.try_retire(slot_)) return false;
        if (searching_) end_search();
        source_ = Source::none;
        slot_.runner.deque.deactivate_if_empty();
        leave_queue();
        pool_.on_maybe_idle();
        return true;
    }

    void leave_queue() noexcept {
        queue_.leave(consumer_);
        pool_.count_lock_wait();
    }

    void depart() noexcept {
        ThreadContext::current().slot = nullptr;
        pool_.trace(Event::threads_retired, 1);
        pool_.notify_if_work_pending();
        if (pool_.finished()) pool_.clear();
        logging_errors([] { teardown_thread(ThreadPolicyType::regular); });
    }

    // A task called pthread_exit or was cancelled. A new thread takes over the slot.
    void replace_self() noexcept {
        if (pool_.is_forked_child()) return;
        if (counts_.is_running() || has_fork()) call_hook(pool_.options_.on_worker_stop);
        if (counts_.is_running()) complete_task();
        leave_queue();
        ThreadContext::current().slot = nullptr;
        if (workers_.respawn(slot_)) {
            pool_.counters_.add(Event::threads_retired, 1);
            pool_.try_start_thread(slot_);
        } else {
            workers_.release_slot(slot_, pool_.counters_);
        }
        pool_.on_maybe_idle();
        depart();
    }

    void call_hook(const std::function<void(std::size_t)>& hook) {
        if (hook) logging_errors([this, &hook] { hook(slot_.index); });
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

    QueuedTask task_;
    const std::shared_ptr<Scheduler> share_;
    Scheduler& pool_;
    RunQueue& queue_;
    WorkerSet& workers_;
    WorkerSlot& slot_;
    WorkerCounts& counts_;
    RunQueue::Consumer consumer_;
    AdaptiveWait wait_;
    Pacer pacer_;
    Fork fork_;
    Source source_ = Source::none;
    std::size_t victim_ = 0;
    bool starts_parked_;
    bool searching_ = false;
};

void Scheduler::start_thread(WorkerSlot& slot) {
    const auto start = Clock::now();
    ScopeExit if_failed([this, &slot] {
        workers_.cancel_spawn(slot);
        thread_changes_.notify();
    });
    detail::start_thread(std::make_unique<Worker>(shared_from_this(), slot), options_.stack_size);
    if_failed.cancel();
    count(Event::thread_creation, as_amount(Clock::now() - start));
    count(Event::threads_started);
    workers_.confirm_spawn();
    thread_changes_.notify();
}

}  // namespace threadpool::detail

std::optional<std::size_t> threadpool::worker_index() noexcept {
    const detail::WorkerSlot* slot = detail::ThreadContext::current().slot;
    return slot ? std::optional(slot->index) : std::nullopt;
}
