// Builds a pool's parts, sums them up, and reports its errors.

#include <algorithm>
#include <memory>

#include "../../thread.hh"
#include "../os/os.hh"
#include "../sync/parking_lot.hh"
#include "../sync/timing.hh"
#include "scheduler.hh"

namespace threadpool::detail {

THREADPOOL_DETAIL_COLD Scheduler::Scheduler(const char* format, Options& options, PoolHooks hooks,
                                            MakeThreads make_threads, Role role)
    : reporter_(hooks),
      ageing_(options.ageing),
      sources_(make_first_source ? make_first_source(*this) : nullptr),
      threads_(make_threads(*this)),
      config_(format, options),
      queue_(life_, arenas_, !ageing_.is_on()),
      backlog_(life_, queue_, sources_),
      tasks_(queue_.fifo_tickets()),
      admission_(life_, queue_, options.max_queued),
      runners_(tasks_, sources_),
      workers_(life_, tasks_, runners_, options, topic::of_pool(this)),
      waker_(backlog_, workers_, *threads_, reporter_),
      shutdown_(*this) {
    // Such a pool accepts tasks before it has a worker.
    if (threads_->lends) workers_.reserve_record();

    const auto read = [](const void* self) noexcept {
        return static_cast<const Scheduler*>(self)->stats();
    };
    if (role == Role::user) registration_.emplace(options.parent, this, read);
}

// A task may have destroyed the pool before its own enqueue has returned. That producer cannot
// signal, because leaving its guard is its last access. It has only a few steps left.
THREADPOOL_DETAIL_COLD Scheduler::~Scheduler() {
    while (tasks_.has_push_guards()) {
        const Blocking blocking;
        nap(timing::last_steps);
    }
}

void Scheduler::pause() noexcept {
    queue_.halt([this] { life_.advance(Phase::paused); });
    sources_.on_phase_change();
}

void Scheduler::resume() noexcept {
    life_.resume();
    on_resumed();
}

void Scheduler::on_resumed() noexcept {
    waker_.look_again();
    if (needs_help()) ParkingLot::instance().broadcast(topic::of_pool(this));
    reporter_.count_lock_wait();
}

// A task that has been handed to a worker is out of the queue, but is not running yet. It counts
// here if nothing else does, so that a caller who polls this and then the running ones misses none.
std::size_t Scheduler::queued() const noexcept {
    const std::size_t waiting = std::max<std::size_t>(backlog_.size(), 1);
    return std::min(waiting, tasks_.not_started());
}

Stats Scheduler::stats() const noexcept {
    Stats stats;
    stats.workers = threads_->threads();
    stats.queued = queued();
    stats.running = tasks_.running();
    stats.idle_workers = stats.workers - std::min(stats.workers, tasks_.busy_workers());
    reporter_.counters().read(stats);
    tasks_.read(stats);
    return stats;
}

void Scheduler::on_task_failed(const std::exception_ptr& error) {
    if (excuses(error)) return;
    if (Runner* const runner = runner_for(this)) runner->counts.on_failed();
    reporter_.count(Event::failed);
    report_unhandled(error, get_thread_name());
}

bool Scheduler::excuses(const std::exception_ptr& error) const noexcept {
    const Dependents* const others = shutdown_.dependents();
    return others && others->excuses(error);
}

Scheduler* InsidePool::current_pool() noexcept {
    const ThreadContext& context = ThreadContext::current();
    for (const InsidePool* mark = context.innermost; mark; mark = mark->outer_) {
        if (mark->kind_ == Kind::dropping || mark->kind_ == Kind::visiting) return mark->pool_;
    }
    return context.owner && !context.owner->is_helper() ? context.owner : nullptr;
}

void report_caught_exception(LogException log) {
    const std::exception_ptr error = caught_exception();
    Scheduler* const pool = InsidePool::current_pool();
    if (!pool) {
        log_error(error, log, get_thread_name());
        return;
    }
    pool->reporter().count(Event::failed);
    pool->report_unhandled(error, get_thread_name());
}

void Scheduler::report_unhandled(const std::exception_ptr& error, const std::string& thread) {
    const LogException log = reporter_.hooks().log_exception;
    const std::shared_ptr<const Callbacks> callbacks = config_.callbacks();
    const bool has_handler = callbacks && callbacks->on_exception;
    if (log || !has_handler) log_error(error, log, thread);
    THREADPOOL_DETAIL_TRY {
        if (has_handler) callbacks->on_exception(error);
    }
    THREADPOOL_DETAIL_CATCH(...) {
        log_error(caught_exception(), log, get_thread_name());
    }

    if (config_.on_error == OnError::log || is_forked_child()) return;
    shutdown_.first_error().record(error);
    if (config_.on_error != OnError::finish) return;
    shutdown_.finish();
    shutdown_.ensure_dropping();
}

}  // namespace threadpool::detail
