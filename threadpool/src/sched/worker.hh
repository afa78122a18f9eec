// A worker's loop: take a task, run it, wait for the next, retire.
#pragma once

#include <cassert>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "../../../likely.h"
#include "../../../thread.hh"
#include "../../detail/compiler.hh"
#include "../../detail/scope_exit.hh"
#include "adaptive_wait.hh"
#include "pacer.hh"
#include "scheduler.hh"

namespace threadpool::detail {

class alignas(false_sharing_range) Worker {
public:
    Worker(std::shared_ptr<Scheduler> scheduler, WorkerSlot& slot) noexcept
        : share_(std::move(scheduler)),
          pool_(*share_),
          callbacks_(pool_.callbacks_share_),
          queue_(pool_.queue_),
          workers_(pool_.workers_),
          slot_(slot),
          counts_(slot.runner.counts),
          starts_parked_(slot.state.load(std::memory_order_relaxed) != WorkerSlot::State::awake),
          is_lent_(pool_.borrower_.has_value()) {}

    Scheduler& pool() const noexcept { return pool_; }
    WorkerSlot& slot() const noexcept { return slot_; }

    // Makes the calling thread this worker.
    void enter() {
        ThreadContext::current().owner = &pool_;
        pool_.settings_.apply(slot_.index);
        pool_.logging_errors([this] { name_worker(pool_.format_.c_str(), slot_.index); });
        ThreadContext::current().slot = &slot_;
    }

    // From the start hook to the stop hook. False in the child of a task that forked.
    bool work() {
        call_hook(&Callbacks::on_worker_start);
        UnwindGuard if_unwound([this] {
            if (pool_.is_forked_child()) return;
            call_hook(&Callbacks::on_worker_stop);
            leave_queue();
            pool_.on_maybe_idle();
        });
        serve();
        if_unwound.cancel();
        if (pool_.is_forked_child()) return false;
        call_hook(&Callbacks::on_worker_stop);
        return !pool_.is_forked_child();
    }

    // The last user code that it runs.
    void leave() noexcept {
        ThreadContext::current().slot = nullptr;
        pool_.trace(Event::threads_retired, 1);
        if (pool_.finished()) pool_.clear();
        pool_.logging_errors([] { teardown_thread(ThreadPolicyType::regular); });
        callbacks_.reset();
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
        const DestroyOnExit frame_on_exit(frame);
        while (next_task()) {
            if (unlikely(has_fork())) {
                pool_.forks_.run(slot_.runner, fork_);
            } else if (likely(task_.is_counted())) {
                pool_.run_task(counts_, task_.task, task_.stamp);
            } else {
                Scheduler::run_uncounted(task_.task);
            }
            if (unlikely(pool_.is_forked_child())) return;
            if (unlikely(is_recalled())) return retire();
            if (consumer_.fifo.contended && !has_fork()) pace();
        }
    }

    // False if the worker is to retire.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool next_task() noexcept {
        for (;;) {
            if (unlikely(workers_.should_shrink()) && !shrink()) return false;
            if (unlikely(has_fork() || pool_.forks_.in_use()) && find_fork()) return true;
            const PopResult result = pop();
            if (likely(result == PopResult::task)) return true;
            pool_.on_maybe_idle();
            if (result == PopResult::claimed && watch_slot()) {
                start_task();
                return true;
            }
            if (!wait_for_work()) return false;
        }
    }

    // False if the worker is to retire.
    THREADPOOL_DETAIL_NOINLINE bool wait_for_work() noexcept {
        return pool_.runnable() != 0 || yield() || park();
    }

    // Whether the task in hand, or else the last one, is a fork.
    bool has_fork() const noexcept { return source_ <= Source::injected; }

    // False if the worker is to go to the RunQueue. Where more forks are likely, it spins here, as
    // a searcher. No task can be handed to it meanwhile, so elsewhere it does not.
    THREADPOOL_DETAIL_NOINLINE bool find_fork() noexcept {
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
            return queue_.runnable() != 0 || workers_.should_shrink() || is_recalled();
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

    THREADPOOL_DETAIL_ALWAYS_INLINE PopResult pop() noexcept {
        const PopResult result = queue_.pop(consumer_, task_);
        if (likely(result == PopResult::task)) start_task();
        if (unlikely(searching_)) end_search();
        pool_.admission_.on_room();
        pool_.count_lock_wait();
        return result;
    }

    // True if a task came. Either way, the slot is given up.
    THREADPOOL_DETAIL_NOINLINE bool watch_slot() noexcept {
        PopResult result = PopResult::claimed;
        if (pool_.options_.waiting == Waiting::adaptive) {
            result = SegmentQueue::watch(consumer_.fifo, task_);
            if (result == PopResult::claimed) {
                wait_.spin([&] {
                    result = SegmentQueue::poll(consumer_.fifo, task_);
                    return result != PopResult::claimed || queue_.has_news() ||
                           pool_.runnable_forks() != 0 || workers_.should_shrink() || is_recalled();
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
        if (pool_.options_.waiting != Waiting::adaptive || is_lent_) return false;
        if (!wait_.yield(queue_, [this] { return pool_.runnable() != 0; })) return false;
        pool_.count(Event::yield_hits);
        return true;
    }

    void start_task() noexcept {
        if (likely(task_.is_counted())) counts_.start_task();
    }

    bool is_recalled() const noexcept { return is_lent_ && Lender::is_recalled(); }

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
        if (is_lent_) {
            retire();
            return false;
        }
        leave_queue();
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

    // False if the worker is to retire.
    THREADPOOL_DETAIL_NOINLINE bool shrink() noexcept {
        const WorkerSet::Verdict verdict = workers_.review_awake(slot_);
        if (verdict == WorkerSet::Verdict::work) return true;
        stop_looking();
        return verdict == WorkerSet::Verdict::park && park();
    }

    THREADPOOL_DETAIL_NOINLINE void retire() noexcept {
        workers_.retire(slot_);
        stop_looking();
    }

    void stop_looking() noexcept {
        if (searching_) end_search();
        source_ = Source::none;
        slot_.runner.deque.deactivate_if_empty();
        leave_queue();
        pool_.on_maybe_idle();
    }

    void leave_queue() noexcept {
        queue_.leave(consumer_);
        pool_.count_lock_wait();
    }

    void call_hook(std::function<void(std::size_t)> Callbacks::*which) {
        if (!callbacks_ || !(*callbacks_.*which)) return;
        pool_.logging_errors([this, which] { (*callbacks_.*which)(slot_.index); });
    }

    QueuedTask task_;
    const std::shared_ptr<Scheduler> share_;
    Scheduler& pool_;
    std::shared_ptr<const Callbacks> callbacks_;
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
    const bool is_lent_;
    bool searching_ = false;
};

}  // namespace threadpool::detail
