// A worker's loop: take a task, run it, wait for the next, retire.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "../../likely.h"
#include "../../thread.hh"
#include "../base/compiler.hh"
#include "../os/intrinsics.hh"
#include "../sync/sleep.hh"
#include "scheduler.hh"
#include "spinning.hh"

namespace threadpool::detail {

// A ThreadSource calls enter(), work() and leave() on the worker's thread, in that order. One with
// a manual clock calls take() and run() instead.
class alignas(false_sharing_range) Worker final : private BlockingListener {
public:
    Worker(std::shared_ptr<Scheduler> scheduler, WorkerSlot& slot, AdaptiveWait& wait) noexcept
        : share_(std::move(scheduler)),
          pool_(*share_),
          callbacks_(pool_.config().callbacks()),
          queue_(pool_.queue()),
          workers_(pool_.workers()),
          slot_(slot),
          wait_(wait),
          starts_parked_(slot.state.load(std::memory_order_relaxed) != WorkerSlot::State::awake),
          is_lent_(pool_.threads().lends),
          is_adaptive_(pool_.config().is_adaptive) {}

    // Makes the calling thread this worker.
    void enter() {
        ThreadContext::current().owner = &pool_;
        BlockingListener::current() = this;
        pool_.config().settings.apply(slot_.index);
        reporting_errors([this] { name_worker(pool_.config().format.c_str(), slot_.index); });
    }

    // Runs from the start hook to the stop hook. It is false in the child of a task that forked.
    bool work() {
        ThreadContext::current().slot = &slot_;
        ThreadContext::current().stack_base = os::stack_address();
        const UnwindGuard give_slot_up([this] {
            if (!pool_.is_forked_child()) slot_.runner.rest();
            ThreadContext::current().slot = nullptr;
        });
        is_spare_in_hook_ = slot_.index >= workers_.max_threads();
        call_hook(&Callbacks::on_worker_start);
        is_spare_in_hook_ = false;
        UnwindGuard if_unwound([this] {
            if (pool_.is_forked_child()) return;
            call_hook(&Callbacks::on_worker_stop);
            leave_queue();
            pool_.shutdown().on_maybe_idle();
        });
        serve();
        if_unwound.cancel();
        if (!pool_.is_forked_child()) call_hook(&Callbacks::on_worker_stop);
        return !pool_.is_forked_child();
    }

    // Runs the worker's last user code. It is true if that dropped a finished pool's tasks.
    bool leave() noexcept {
        pool_.reporter().trace(Event::threads_retired);
        const bool drops = pool_.shutdown().on_worker_leaving();
        reporting_errors([] { teardown_thread(ThreadPolicyType::regular); });
        callbacks_.reset();
        BlockingListener::current() = nullptr;
        return drops;
    }

    // Makes the calling thread this worker for the length of `step`, which may call the next two.
    template <typename Step>
    void take_turn(const Step& step) {
        ThreadContext::current() = {&pool_, &slot_, os::stack_address()};
        BlockingListener::current() = this;
        step();
        BlockingListener::current() = nullptr;
        ThreadContext::current() = {};
    }

    // False if there is no task now, or if the slot's state says that the worker is to retire.
    bool take() noexcept {
        begin_search();
        return next_task();
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE void run() {
        pool_.reporter().count_wait(slot_.runner.counts, task_.stamp);
        likely(!task_.is_proxy()) ? pool_.run(slot_.runner.counts, task_.task) : run_proxy();
    }

private:
    // Where the next task comes from.
    enum class Choice : std::uint8_t { source, queue, neither };

    // A worker that has given its slot up leaves no gap for a spare to fill. A spare for a spare's
    // start hook would only block there too, and so on without end.
    bool leaves_gap() const noexcept { return ThreadContext::current().slot && !is_spare_in_hook_; }

    void on_block() noexcept override {
        if (pool_.is_forked_child()) return;
        pool_.threads().on_block();
        if (!leaves_gap()) return;
        pool_.waker().begin_blocking();
        pool_.shutdown().ensure_dropping();
        pool_.shutdown().on_worker_resting();
    }

    void on_unblock() noexcept override {
        if (pool_.is_forked_child()) return;
        if (leaves_gap()) workers_.end_blocking();
        pool_.threads().on_unblock();
    }

    // Returns when the worker is to retire, or in the child of a task that forked.
    void serve() {
        if (std::exchange(starts_parked_, false)) {
            if (!wait_while_parked(no_deadline)) return;
        } else {
            begin_search();
        }
        while (next_task()) {
            run();
            if (unlikely(pool_.is_forked_child())) return;
            if (unlikely(accept_recall())) return retire();
            if (consumer_.fifo.contended && !source_ && is_adaptive_) pace();
        }
    }

    void run_proxy() {
        const UnwindGuard even_if_unwound([this] { task_.task.destroy(); });
        task_.task.run();
    }

    // Returns false if the worker is to retire.
    THREADPOOL_DETAIL_ALWAYS_INLINE bool next_task() noexcept {
        for (;;) {
            if (unlikely(workers_.should_shrink()) && !shrink()) return false;
            const Choice choice =
                unlikely(source_ || pool_.sources().is_active()) ? choose() : Choice::queue;
            if (choice == Choice::source) return true;
            const PopResult result = likely(choice == Choice::queue) ? pop() : PopResult::nothing;
            if (likely(result == PopResult::task)) return true;
            if (pool_.settling().keeps_worker_searching()) begin_search();
            pool_.shutdown().on_maybe_idle();
            if (result == PopResult::claimed && watch_slot()) {
                start_task();
                if (unlikely(searching_)) end_search();
                if (std::exchange(is_recalled_, false)) pool_.threads().decline_recall();
                return true;
            }
            if (!wait_for_work(result == PopResult::claimed && is_adaptive_)) return false;
        }
    }

    // Returns false if the worker is to retire.
    THREADPOOL_DETAIL_NOINLINE bool wait_for_work(bool has_spun) noexcept {
        if (!is_recalled_ && pool_.backlog().runnable() != 0) return true;
        if (pool_.clock().is_manual()) return stop_looking(), false;
        if (is_lent_) return retire(), false;
        const Clock::time_point idle_since = has_spun ? wait_.last_spin() : Clock::now();
        return yield() || park(idle_since);
    }

    // Takes a source's task if that is the best. Where more such tasks are likely, the worker spins
    // here, as a searcher. No task can be handed to it meanwhile, so elsewhere it does not.
    THREADPOOL_DETAIL_NOINLINE Choice choose() noexcept {
        const TaskSource* const last = std::exchange(source_, nullptr);
        const bool spins = (last || searching_) && is_adaptive_;
        bool has_spun = false;
        bool insists = false;
        for (Backoff backoff(timing::for_steal); !source_;) {
            // A pause that ends during the look may have hidden a task, and one that begins then
            // may have shown a task that must wait.
            const bool was_held = pool_.life().is_held();
            Claim claim{};
            TaskSource* const best = best_source(last, claim);
            if (was_held || pool_.life().is_held()) return choose_neither();
            if (!best) {
                if (!spins || !spin_for_source()) break;
                has_spun = true;
            } else if (pool_.backlog().queue_goes_before(claim)) {
                break;
            } else if (best->take(slot_.runner, insists, task_)) {
                source_ = best;
            } else {
                insists = !backoff.pause();
            }
        }
        if (!source_) return slot_.runner.rest(), Choice::queue;
        if (has_spun) pool_.reporter().count(Event::spin_hits);
        if (searching_) end_search();
        return Choice::source;
    }

    // The worker must not go on to the RunQueue, or a resume could let that pass the sources.
    Choice choose_neither() noexcept {
        slot_.runner.rest();
        if (searching_) end_search();
        return Choice::neither;
    }

    // Between equal claims, the source that had the last turn loses.
    TaskSource* best_source(const TaskSource* last, Claim& best_claim) noexcept {
        TaskSource* best = nullptr;
        pool_.sources().find([&](TaskSource& source) {
            const std::optional<Claim> claim = source.peek(slot_.runner, &source == last);
            if (claim && (!best || (best == last ? !(best_claim < *claim) : *claim < best_claim))) {
                best = &source;
                best_claim = *claim;
            }
            return false;
        });
        return best;
    }

    // Returns true if any task has come, since the RunQueue's may follow a better one in a source.
    bool spin_for_source() noexcept {
        const auto is_needed = [this] { return queue_.runnable() != 0 || is_called_away(); };
        if (is_needed()) return false;
        pool_.shutdown().on_maybe_idle();
        if (!searching_) begin_search();
        return wait_.spin([&] {
            return pool_.backlog().runnable_in_sources() != 0 || is_needed();
        }) && !is_called_away();
    }

    // The worker counts as searching while it pauses, so producers wake nobody in its place. Only
    // one worker stands by at a time, or each would leave the work to the other.
    void pace() noexcept {
        const Pacer::Advice advice = pacer_.advise(queue_);
        consumer_.fifo.contended = pacer_.is_measuring();
        if (advice == Pacer::Advice::batch) {
            begin_search();
            pacer_.batch(queue_);
        } else if (advice == Pacer::Advice::stand_by && workers_.idle().begin_standby()) {
            begin_search();
            pacer_.stand_by(queue_);
            workers_.idle().end_standby();
        }
    }

    THREADPOOL_DETAIL_ALWAYS_INLINE PopResult pop() noexcept {
        const PopResult result = queue_.pop(consumer_, task_);
        if (likely(result == PopResult::task)) start_task();
        if (unlikely(searching_)) end_search();
        pool_.admission().on_room();
        pool_.reporter().count_lock_wait();
        return result;
    }

    // Returns true if a task came. Either way, the slot is given up.
    THREADPOOL_DETAIL_NOINLINE bool watch_slot() noexcept {
        PopResult result = PopResult::claimed;
        if (is_adaptive_) {
            result = SegmentQueue::watch(consumer_.fifo, task_);
            if (result == PopResult::claimed) {
                const auto is_over = [&] {
                    result = SegmentQueue::poll(consumer_.fifo, task_);
                    return result != PopResult::claimed || queue_.has_news(consumer_) ||
                           pool_.backlog().runnable_in_sources() != 0 || workers_.should_shrink() ||
                           accept_recall();
                };
                wait_.spin(is_over, is_lent_ && pool_.threads().spins_briefly());
            }
            if (result == PopResult::task) {
                pool_.reporter().count(Event::spin_hits);
                consumer_.fifo.contended = true;
            }
        }
        if (result == PopResult::claimed) result = queue_.give_up(consumer_, task_);
        return result == PopResult::task;
    }

    // Returns true if tasks have come. A worker holds no slot while it yields, and is not
    // searching, so no task waits for it to get its CPU back while another worker could be woken.
    bool yield() noexcept {
        if (!is_adaptive_ || searching_ || workers_.should_shrink()) return false;
        if (!wait_.yield(queue_, [this] { return pool_.backlog().runnable() != 0; })) return false;
        pool_.reporter().count(Event::yield_hits);
        return true;
    }

    void start_task() noexcept {
        if (likely(!task_.is_proxy())) slot_.runner.counts.start_task();
    }

    bool accept_recall() noexcept {
        return is_lent_ && (is_recalled_ = pool_.threads().accept_recall());
    }
    bool is_called_away() const noexcept {
        return workers_.should_shrink() || (is_lent_ && pool_.threads().is_recalled());
    }

    void begin_search() noexcept {
        assert(!searching_);
        workers_.idle().begin_search();
        searching_ = true;
    }

    void end_search() noexcept {
        searching_ = false;
        pool_.waker().end_search();
    }

    // Returns false if the worker is to retire.
    bool park(Clock::time_point idle_since) noexcept {
        if (is_lent_) return retire(), false;
        leave_queue();
        const Deadline deadline = pool_.waker().park(slot_, idle_since);
        if (searching_) end_search();
        pool_.shutdown().on_worker_resting();
        return wait_while_parked(deadline);
    }

    bool wait_while_parked(Deadline deadline) noexcept {
        searching_ = workers_.wait_while_parked(slot_, deadline);
        if (searching_) wait_.on_wakeup(Clock::now() - slot_.since);
        return searching_;
    }

    // Returns false if the worker is to retire.
    THREADPOOL_DETAIL_NOINLINE bool shrink() noexcept {
        const WorkerSet::Verdict verdict = workers_.review_awake(slot_);
        if (verdict == WorkerSet::Verdict::work) return true;
        stop_looking();
        return verdict == WorkerSet::Verdict::park && park(Clock::now());
    }

    THREADPOOL_DETAIL_NOINLINE void retire() noexcept {
        workers_.retire(slot_);
        stop_looking();
    }

    void stop_looking() noexcept {
        if (searching_) end_search();
        source_ = nullptr;
        slot_.runner.rest();
        leave_queue();
        pool_.shutdown().on_maybe_idle();
    }

    void leave_queue() noexcept {
        queue_.leave(consumer_);
        pool_.reporter().count_lock_wait();
    }

    void call_hook(std::function<void(std::size_t)> Callbacks::*which) {
        if (!callbacks_ || !(*callbacks_.*which)) return;
        reporting_errors([this, which] { (*callbacks_.*which)(slot_.index); });
    }

    QueuedTask task_;
    const std::shared_ptr<Scheduler> share_;
    Scheduler& pool_;
    std::shared_ptr<const Callbacks> callbacks_;
    RunQueue& queue_;
    WorkerSet& workers_;
    WorkerSlot& slot_;
    AdaptiveWait& wait_;
    RunQueue::Consumer consumer_;
    Pacer pacer_;
    TaskSource* source_ = nullptr;  // The last task came from it, or from the RunQueue if null.
    bool starts_parked_;
    const bool is_lent_;
    const bool is_adaptive_;
    bool is_spare_in_hook_ = false;
    bool searching_ = false;
    bool is_recalled_ = false;
};

}  // namespace threadpool::detail
