// The scheduler's life, its controls, and waking workers.

#include <algorithm>
#include <chrono>
#include <utility>

#include "scheduler.hh"

namespace threadpool::detail {
namespace {

std::shared_ptr<const Callbacks> take_callbacks(Options& options) {
    if (!options.on_worker_start && !options.on_worker_stop && !options.on_exception) return {};
    return std::make_shared<Callbacks>(Callbacks{std::exchange(options.on_worker_start, nullptr),
                                                 std::exchange(options.on_worker_stop, nullptr),
                                                 std::exchange(options.on_exception, nullptr)});
}

}  // namespace

Scheduler::Scheduler(const char* format, Options options, PoolHooks hooks)
    : hooks_(hooks),
      format_(format),
      callbacks_share_(take_callbacks(options)),
      callbacks_(callbacks_share_.get()),
      options_(std::move(options)),
      ageing_(options_.ageing),
      queue_(!ageing_.is_on()),
      tasks_(queue_.fifo_tickets()),
      admission_(queue_, options_.max_queued),
      forks_(*this, tasks_),
      workers_(tasks_, forks_.runners(), options_),
      settings_(options_),
      borrower_(options_.threads_from
                    ? std::make_optional<Borrower>(*this, Lender::of(*options_.threads_from))
                    : std::nullopt),
      registration_(options_.parent, this, [](const void* self) noexcept {
          return static_cast<const Scheduler*>(self)->stats();
      }) {}

// A task may have destroyed the pool before its own enqueue has returned. That producer cannot
// signal, because leaving its guard is its last access. It has only a few steps left.
Scheduler::~Scheduler() {
    while (tasks_.has_push_guards()) nap(std::chrono::microseconds(10));
}

void Scheduler::spawn_workers(std::size_t workers) {
    for (std::size_t i = 0; i < workers; ++i) {
        os::throw_unless_started(start_thread(workers_.spawn_parked()));
        count(Event::parks);
    }
}

void Scheduler::set_paused(bool paused) noexcept {
    queue_.set_flow(paused ? RunQueue::Flow::paused : RunQueue::Flow::open);
    notify_if_work_pending();
    count_lock_wait();
}

void Scheduler::set_max_threads(std::size_t count) noexcept {
    workers_.set_max_threads(count);
    notify_if_work_pending();
}

void Scheduler::set_max_queued(std::size_t count) noexcept {
    admission_.set_max_queued(count);
    count_lock_wait();
}

bool Scheduler::begin_blocking() noexcept {
    if (options_.max_spare_threads == 0 || is_forked_child()) return false;
    workers_.begin_blocking();
    notify_if_work_pending();
    return true;
}

void Scheduler::end_blocking() noexcept {
    if (!is_forked_child()) workers_.end_blocking();
}

// A task that has been handed to a worker is out of the queue, but is not running yet. It counts
// here if nothing else does, so that a caller who polls this and then running() misses no task.
std::size_t Scheduler::queued() const noexcept {
    if (!limits_.empty()) return tasks_.not_started();
    const std::size_t in_queue = queue_.size() + forks_.size(SIZE_MAX);
    return std::min(std::max<std::size_t>(in_queue, 1), tasks_.not_started());
}

Stats Scheduler::stats() const noexcept {
    Stats stats;
    stats.workers = threads();
    stats.queued = queued();
    stats.running = running();
    stats.idle_workers = stats.workers - std::min(stats.workers, tasks_.busy_workers());
    counters_.read(stats);
    tasks_.read(stats);
    return stats;
}

// The "look again" of idle_workers.hh. It wakes at most `most` workers.
void Scheduler::notify_if_work_pending(std::size_t most) noexcept {
    wake_workers(most, most == 1 ? 1 : std::max<std::size_t>(cpus_ - 1, 1));
}

// True if it woke or spawned any.
bool Scheduler::wake_workers(std::size_t most, std::size_t most_searching) noexcept {
    std::size_t woken = 0;
    while (woken < most && workers_.idle().needs_wakeup(most_searching)) {
        const std::size_t wanted = std::min(most_searching, runnable(most_searching));
        if (!workers_.idle().needs_wakeup(wanted)) break;
        const WorkerSet::Claim claim = workers_.claim_workers(most - woken, wanted, limits_);
        if (claim.count == 0 && !(claim.spawned && try_start_thread(*claim.spawned))) break;
        if (claim.count != 0) count(Event::wakeups, claim.count);
        for (std::size_t i = 0; i < claim.count; ++i) claim.woken[i]->parker.unpark();
        woken += std::max<std::size_t>(claim.count, 1);
    }
    return woken != 0;
}

// For a producer with a PushGuard. False if there is no worker, and none can be made.
bool Scheduler::ensure_first_worker() noexcept {
    if (workers_.has_worker() || (borrower_ && borrower_->lender->has_thread())) return true;
    WorkerSlot* spawned = nullptr;
    thread_changes_.wait_until(no_deadline, [&] { return workers_.claim_first_worker(spawned); });
    return spawned ? try_start_thread(*spawned) : workers_.has_worker();
}

// On a worker, inside the catch block.
void Scheduler::on_task_failed(const std::exception_ptr& error) {
    count(Event::failed);
    hooks_.log_exception();
    if (callbacks_ && callbacks_->on_exception) {
        logging_errors([this, &error] { callbacks_->on_exception(error); });
    }
    if (options_.on_error == OnError::log || is_forked_child()) return;
    first_error_.record(error);
    if (options_.on_error == OnError::finish) finish();
}

}  // namespace threadpool::detail
