// What a worker does in each of its states. worker.hh draws them.

#include <cassert>
#include <optional>
#include <utility>

#include "../../likely.h"
#include "../../thread.hh"
#include "../os/intrinsics.hh"
#include "worker.hh"

namespace threadpool::detail {

Worker::Worker(std::shared_ptr<Scheduler> pool, WorkerRecord& record, AdaptiveWait& wait) noexcept
    : pool_reference_(std::move(pool)),
      pool_(*pool_reference_),
      callbacks_(pool_.config().callbacks()),
      queue_(pool_.queue()),
      workers_(pool_.workers()),
      threads_(pool_.threads()),
      record_(record),
      wait_(wait),
      is_adaptive_(pool_.config().is_adaptive) {}

void Worker::enter() {
    ThreadContext::current().owner = &pool_;
    BlockingListener::current() = this;
    pool_.config().settings.apply(record_.index);
    reporting_errors([this] { name_worker(pool_.config().format.c_str(), record_.index); });
}

void Worker::work(State first, WhenIdle when_idle) {
    assert(first == State::looking || first == State::parked);
    ThreadContext::current().worker = &record_;
    ThreadContext::current().stack_base = os::stack_address();
    const UnwindGuard give_runner_up([this] {
        if (!pool_.is_forked_child()) record_.runner.rest();
        ThreadContext::current().worker = nullptr;
    });
    is_spare_in_start_hook_ = record_.index >= workers_.max_threads();
    call_hook(&Callbacks::on_worker_start);
    is_spare_in_start_hook_ = false;

    UnwindGuard if_unwound([this] {
        if (pool_.is_forked_child()) return;
        call_hook(&Callbacks::on_worker_stop);
        leave_queue();
        pool_.shutdown().on_maybe_idle();
    });
    State state = first == State::parked ? State::parked : resume_looking();
    while (state != State::retired) state = state == State::idle ? when_idle() : step(state);
    if_unwound.cancel();
    if (!pool_.is_forked_child()) call_hook(&Callbacks::on_worker_stop);
}

bool Worker::leave() noexcept {
    pool_.reporter().trace(Event::threads_retired);
    const bool has_dropped = pool_.shutdown().on_worker_leaving();
    reporting_errors([] { teardown_thread(ThreadPolicyType::regular); });
    callbacks_.reset();
    BlockingListener::current() = nullptr;
    return has_dropped;
}

void Worker::act_as_worker(FunctionRef<void()> action) {
    ThreadContext::current() = {&pool_, &record_, os::stack_address()};
    BlockingListener::current() = this;
    action();
    BlockingListener::current() = nullptr;
    ThreadContext::current() = {};
}

Worker::State Worker::step(State state) {
    if (state == State::looking) return look();
    if (state == State::running) return run();
    if (state == State::watching) return watch();
    assert(state == State::parked);
    return sleep();
}

// Looking.

inline Worker::State Worker::look() noexcept {
    if (unlikely(is_searching_) && !stand_in()) stand_in() = pool_.yields().stand_in();
    if (unlikely(workers_.should_shrink())) {
        const WorkerSet::Verdict verdict = workers_.review_awake(record_);
        if (verdict != WorkerSet::Verdict::work) return on_surplus(verdict);
    }
    if (unlikely(source_ || pool_.sources().is_active())) {
        const Choice choice = choose();
        if (choice == Choice::source) return State::running;
        if (choice == Choice::park) return State::idle;
        if (choice == Choice::neither) return on_nothing_found(PopResult::nothing);
    }
    const PopResult result = pop();
    return likely(result == PopResult::task) ? State::running : on_nothing_found(result);
}

// The task is counted as started before others are woken, so that it is never missing from both
// the queued and the running.
inline PopResult Worker::pop() noexcept {
    const PopResult result = queue_.pop(consumer_, task_);
    if (likely(result == PopResult::task)) count_start();
    if (unlikely(is_searching_)) end_search();
    pool_.admission().on_room();
    pool_.reporter().count_lock_wait();
    return result;
}

// A proxy counts the tasks that it finds.
inline void Worker::count_start() noexcept {
    if (likely(!task_.is_proxy())) record_.runner.counts.start_task();
}

// This worker may have run the pool's last task, and nobody else would tell wait().
Worker::State Worker::on_nothing_found(PopResult result) noexcept {
    end_standing_in();
    if (pool_.wake_order().keeps_worker_searching()) begin_search();
    pool_.shutdown().on_maybe_idle();
    return result == PopResult::claimed ? State::watching : go_idle(Clock::now());
}

Worker::State Worker::go_idle(Clock::time_point since) noexcept {
    idle_since_ = since;
    return pool_.backlog().runnable() != 0 ? State::looking : State::idle;
}

Worker::State Worker::on_surplus(WorkerSet::Verdict verdict) noexcept {
    stop_looking();
    idle_since_ = Clock::now();
    return verdict == WorkerSet::Verdict::retire ? State::retired : State::idle;
}

// A worker that goes on to the queue ends its search after the pop, and one that parks after that.
THREADPOOL_DETAIL_NOINLINE Worker::Choice Worker::choose() noexcept {
    const Choice choice = take_best_of_sources();
    if (choice != Choice::source) record_.runner.rest();
    if (choice != Choice::queue && choice != Choice::park && is_searching_) end_search();
    return choice;
}

// Where more of a source's tasks are likely, the worker spins here, as a searcher. No task can be
// handed to it meanwhile, so elsewhere it does not.
Worker::Choice Worker::take_best_of_sources() noexcept {
    const TaskSource* const last = source_;
    source_ = nullptr;
    const bool may_spin = (last || is_searching_) && is_adaptive_ && !stand_in();
    bool has_spun = false;
    bool insists = false;
    Backoff backoff(timing::for_steal);
    for (;;) {
        // A pause that ends during the look may have hidden a task, and one that begins then may
        // have shown a task that must wait. Going on to the queue could then let its tasks pass.
        const bool was_halted = pool_.life().is_halted();
        Precedence precedence{};
        TaskSource* const best = best_source(last, precedence);
        if (was_halted || pool_.life().is_halted()) return Choice::neither;

        const bool expects_loops = is_adaptive_ && stay_out_ != Clock::duration::zero();
        if (!best && (record_.runner.reservation || expects_loops) && !is_needed_elsewhere()) {
            if (!wait_out()) return Choice::park;
            continue;
        }
        if (!best) {
            has_spun = may_spin && spin_for_source();
            if (!has_spun) return Choice::queue;
            continue;
        }
        if (pool_.backlog().queue_goes_before(precedence)) return Choice::queue;
        if (best->take(record_.runner, insists, task_)) {
            source_ = best;
            source_key_ = precedence.key;
            stay_out_ = {};
            if (has_spun) pool_.reporter().count(Event::spin_hits);
            return Choice::source;
        }
        insists = !backoff.pause();
    }
}

// Between equals, the source of the last task loses, so that sources alternate.
TaskSource* Worker::best_source(const TaskSource* last, Precedence& best_precedence) noexcept {
    record_.runner.reservation.reset();
    TaskSource* best = nullptr;
    for (TaskSource& source : pool_.sources()) {
        const std::optional<Precedence> offered = source.peek(record_.runner, &source == last);
        if (!offered) continue;
        const bool wins_tie = best == last && !(best_precedence < *offered);
        if (best && !wins_tie && !(*offered < best_precedence)) continue;
        best = &source;
        best_precedence = *offered;
    }
    return best;
}

bool Worker::must_leave() const noexcept {
    return workers_.should_shrink() || threads_.is_recalled();
}

bool Worker::is_needed_elsewhere() const noexcept {
    return queue_.runnable() != 0 || must_leave();
}

// Waits for a loop's reservation to end. The worker counts as searching meanwhile, so a stream of
// short loops wakes nobody. Each look costs their caller several cache misses, so it looks more
// seldom while it meets them, and more often again while it does not. One worker is enough to watch
// such a stream, and then this is false for the others.
bool Worker::wait_out() noexcept {
    pool_.shutdown().on_maybe_idle();
    if (!is_searching_) begin_search();
    const bool is_stream = stay_out_ == timing::longest_stay_out;
    if (is_stream && !workers_.idle().begin_standby()) {
        stay_out_ = {};
        end_standing_in();
        idle_since_ = Clock::now();
        return false;
    }

    const std::optional<Clock::time_point> reservation = record_.runner.reservation;
    spin_until((reservation ? *reservation : Clock::now()) + stay_out_, [this] {
        const TaskSources& sources = pool_.sources();
        return is_needed_elsewhere() || sources.has_task_before(INT64_MAX, sources.first());
    });
    if (is_stream) workers_.idle().end_standby();

    const Clock::duration longer = 2 * stay_out_ + timing::head_start;
    stay_out_ = reservation ? std::min<Clock::duration>(longer, timing::longest_stay_out)
                            : stay_out_ - timing::head_start;
    return true;
}

// Returns true if any task has come, since the RunQueue's may follow a better one in a source.
bool Worker::spin_for_source() noexcept {
    if (is_needed_elsewhere()) return false;
    pool_.shutdown().on_maybe_idle();
    if (!is_searching_) begin_search();
    const bool has_news = wait_.spin(
        [&] { return pool_.backlog().runnable_in_sources() != 0 || is_needed_elsewhere(); });
    return has_news && !must_leave();
}

// Running.

inline Worker::State Worker::run() {
    if (unlikely(stand_in())) Yields::on_started(*stand_in());
    pool_.reporter().count_wait(record_.runner.counts, task_.stamp);
    if (likely(!task_.is_proxy())) {
        pool_.run(record_.runner.counts, task_.task);
    } else {
        const UnwindGuard even_if_unwound([this] { task_.task.destroy(); });
        task_.task.run();
    }
    if (unlikely(pool_.is_forked_child())) return State::retired;
    if (unlikely(stand_in()) && !pool_.yields().has_more(*stand_in())) end_standing_in();
    if (unlikely(threads_.accept_recall())) return retire();
    if (consumer_.fifo.contended && !source_ && is_adaptive_) pace();
    return State::looking;
}

// The worker counts as searching while it pauses, so producers wake nobody in its place. Only one
// worker stands by at a time, or each would leave the work to the other.
inline void Worker::pace() noexcept {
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

// Watching.

// The slot is given up before anything else, or its producer's task would be stranded there.
THREADPOOL_DETAIL_NOINLINE Worker::State Worker::watch() noexcept {
    bool is_recalled = false;
    PopResult result = is_adaptive_ ? spin_on_slot(is_recalled) : PopResult::claimed;
    if (result == PopResult::claimed) result = queue_.give_up(consumer_, task_);
    if (result != PopResult::task) {
        if (is_recalled) return retire();
        return go_idle(is_adaptive_ ? wait_.last_spin() : Clock::now());
    }
    count_start();
    if (unlikely(is_searching_)) end_search();
    if (is_recalled) threads_.decline_recall();
    return State::running;
}

// The slot's producer wakes nobody. So the spin must end for any task that goes elsewhere.
PopResult Worker::spin_on_slot(bool& is_recalled) noexcept {
    PopResult result = SegmentQueue::watch(consumer_.fifo, task_);
    const auto is_over = [&] {
        result = SegmentQueue::poll(consumer_.fifo, task_);
        if (result != PopResult::claimed || queue_.has_news(consumer_)) return true;
        if (pool_.backlog().runnable_in_sources() != 0 || workers_.should_shrink()) return true;
        is_recalled = threads_.accept_recall();
        return is_recalled;
    };
    if (result == PopResult::claimed) wait_.spin(is_over, threads_.spins_briefly());
    if (result == PopResult::task) {
        pool_.reporter().count(Event::spin_hits);
        consumer_.fifo.contended = true;
    }
    return result;
}

// Idle, and parked.

// A worker holds no slot while it yields, and is not searching. Otherwise a task could wait for it
// to get its CPU back, while another worker could have been woken.
Worker::State Worker::yield_or_park() noexcept {
    const bool may_yield = is_adaptive_ && !is_searching_ && !workers_.should_shrink();
    if (may_yield && wait_.yield(queue_, [this] { return pool_.backlog().runnable() != 0; })) {
        pool_.reporter().count(Event::yield_hits);
        return State::looking;
    }
    leave_queue();
    parked_until_ = pool_.waker().park(record_, idle_since_);
    if (is_searching_) end_search();
    pool_.shutdown().on_worker_resting();
    return State::parked;
}

// Whoever wakes a worker for work has counted it as searching.
Worker::State Worker::sleep() noexcept {
    if (workers_.wait_while_parked(record_, parked_until_) == WorkerSet::Verdict::retire) {
        return State::retired;
    }
    is_searching_ = true;
    wait_.on_wakeup(Clock::now() - record_.since);
    return State::looking;
}

Worker::State Worker::retire() noexcept {
    workers_.retire(record_);
    stop_looking();
    return State::retired;
}

void Worker::stop_looking() noexcept {
    end_standing_in();
    if (is_searching_) end_search();
    source_ = nullptr;
    record_.runner.rest();
    leave_queue();
    pool_.shutdown().on_maybe_idle();
}

Worker::State Worker::resume_looking() noexcept {
    begin_search();
    return State::looking;
}

void Worker::begin_search() noexcept {
    assert(!is_searching_);
    workers_.idle().begin_search();
    is_searching_ = true;
}

void Worker::end_search() noexcept {
    is_searching_ = false;
    pool_.waker().end_search();
}

void Worker::leave_queue() noexcept {
    queue_.leave(consumer_);
    pool_.reporter().count_lock_wait();
}

// User code that runs on the worker.

void Worker::call_hook(std::function<void(std::size_t)> Callbacks::*which) {
    if (!callbacks_ || !(*callbacks_.*which)) return;
    reporting_errors([this, which] { (*callbacks_.*which)(record_.index); });
}

// A worker that has given its record up is no longer counted. A spare for a spare's start hook
// would only block there too, and so on without end.
bool Worker::needs_spare() const noexcept {
    return ThreadContext::current().worker && !is_spare_in_start_hook_ && !is_yielding_;
}

void Worker::on_block() noexcept {
    if (pool_.is_forked_child()) return;
    threads_.on_block();
    if (!needs_spare()) return;
    pool_.waker().begin_blocking();
    pool_.sources().on_more_workers();
    pool_.shutdown().ensure_dropping();
    pool_.shutdown().on_worker_resting();
}

void Worker::on_unblock() noexcept {
    if (pool_.is_forked_child()) return;
    if (needs_spare()) workers_.end_blocking();
    threads_.on_unblock();
}

// Yielding.

// A ManualPool's spare would run on this stack. A worker that is free, or on its way, will take the
// urgent task with no help.
bool Worker::yield() noexcept {
    if (!pool_.config().may_yield || !record_.runner.counts.is_running()) return false;
    if (pool_.clock().is_manual() || pool_.is_forked_child()) return false;
    if (likely(pool_.backlog().runnable() == 0) || workers_.should_shrink()) return false;
    if (workers_.idle().searching() != 0 || workers_.idle().has_available()) return false;

    const std::int64_t key = running_key();
    const LimitedRun* const limited = ThreadContext::current().limited;
    const bool is_outranked = pool_.backlog().has_task_before(key);
    if (!is_outranked && !(limited && limited->owes_sibling())) return false;

    is_yielding_ = true;
    const ScopeExit afterwards([this] { is_yielding_ = false; });
    const Blocking blocking;
    return pool_.yields().ask(record_.yields, key, !is_outranked);
}

// With ageing, a task is more urgent only by a whole level, or each would yield to its equals.
std::int64_t Worker::running_key() const noexcept {
    const Ageing& ageing = pool_.ageing();
    if (const LimitedRun* const limited = ThreadContext::current().limited) {
        return ageing.level_before(ageing.key({limited->priority}).value);
    }
    if (source_) return ageing.level_before(source_key_);
    const std::optional<std::int64_t> handed = RunQueue::priority_in(task_);
    return ageing.level_before(handed ? ageing.key({*handed}).value : consumer_.last_key);
}

void Worker::end_standing_in() noexcept {
    if (likely(!stand_in())) return;
    pool_.yields().end(*stand_in());
    stand_in().reset();
}

}  // namespace threadpool::detail
