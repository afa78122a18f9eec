// The door to the scheduler. Arguments are checked here, and a forked child gets no further: there
// the workers are gone and the locks may be held for ever, so the pool acts as a finished one.

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../../likely.h"
#include "../base/errors.hh"
#include "../base/require.hh"
#include "../base/utility.hh"
#include "../shared_threads.hh"
#include "own_threads.hh"
#include "scheduler_handle.hh"
#include "submission.hh"
#include "submit.hh"

namespace threadpool::detail {
namespace {

THREADPOOL_DETAIL_COLD void check(const Options& options) {
    check_max_threads(options.max_threads);
    require(options.idle_timeout.count() >= 0,
            "idle_timeout must not be negative, or above milliseconds::max()");
    require(options.on_error <= OnError::finish, "on_error is not an OnError");
    require(options.waiting <= Waiting::sleep, "waiting is not a Waiting");
    os::check_stack_size(options.stack_size);
    require(options.min_threads <= options.max_threads, "min_threads is above max_threads");
    require(!options.background || !options.nice, "background cannot be used with nice");
    require(!options.background || !options.threads_from,
            "background cannot be used with threads_from");
    require(options.ageing.count() >= 0,
            "ageing must not be negative, or above nanoseconds::max()");
}

THREADPOOL_DETAIL_COLD std::shared_ptr<Scheduler> start(const char* format, Options options,
                                                        std::size_t workers, PoolHooks hooks) {
    const auto make_threads = [&options](Scheduler& owner) {
        return make_thread_source(owner, options);
    };
    auto pool = std::make_shared<Scheduler>(format, options, hooks, make_threads);
    ScopeExit if_failed([&pool] { pool->shutdown().close(); });
    for (std::size_t i = 0; i < workers; ++i) {
        os::throw_unless_started(pool->waker().start(pool->workers().spawn_parked()));
        pool->reporter().count(Event::parks);
    }
    if_failed.cancel();
    return pool;
}

}  // namespace

std::unique_ptr<ThreadSource> make_thread_source(Scheduler& pool, const Options& options) {
    if (options.threads_from) return options.threads_from->borrow_(pool, options);
    return OwnThreads::make(pool);
}

void* Cells::allocate(std::size_t size, std::size_t alignment) const noexcept {
    return pool ? pool->allocate(size, alignment) : Arena::allocate_alone(size, alignment);
}

THREADPOOL_DETAIL_COLD SchedulerHandle::SchedulerHandle(const char* format, std::size_t threads,
                                                        PoolHooks hooks) {
    os::format_worker_name(format, 0);
    Options options{threads};
    options.max_spare_threads = 0;
    scheduler_ = start(format, std::move(options), threads, hooks);
}

THREADPOOL_DETAIL_COLD SchedulerHandle::SchedulerHandle(const char* format, Options&& options,
                                                        PoolHooks hooks) {
    os::format_worker_name(format, 0);
    check(options);
    const std::size_t workers = options.min_threads;
    scheduler_ = start(format, std::move(options), workers, hooks);
    scheduler_->shutdown().drain_on_destruction();
}

SchedulerHandle::SchedulerHandle(const SchedulerHandle& other) noexcept
    : scheduler_(other.scheduler_), limiter_(other.limiter_), conditions_(other.conditions_) {
    if (limiter_) limiter_->retain();
    if (conditions_) conditions_->retain();
}

SchedulerHandle::SchedulerHandle(const SchedulerHandle& other, Limiter& limiter) noexcept
    : scheduler_(other.scheduler_), limiter_(&limiter), conditions_(other.conditions_) {
    if (conditions_) conditions_->retain();
}

SchedulerHandle::SchedulerHandle(const SchedulerHandle& other, Conditions& conditions) noexcept
    : scheduler_(other.scheduler_), limiter_(other.limiter_), conditions_(&conditions) {
    if (limiter_) limiter_->retain();
}

SchedulerHandle& SchedulerHandle::operator=(const SchedulerHandle& other) noexcept {
    SchedulerHandle(other).swap(*this);
    return *this;
}

void SchedulerHandle::swap(SchedulerHandle& other) noexcept {
    scheduler_.swap(other.scheduler_);
    std::swap(limiter_, other.limiter_);
    std::swap(conditions_, other.conditions_);
}

// A forked child keeps all the parts for ever, untouched.
SchedulerHandle::~SchedulerHandle() {
    if (!live()) {
        keep_for_ever(std::move(scheduler_));
        return;
    }
    if (conditions_) conditions_->release();
    if (limiter_) limiter_->release();
}

// For calls whose own effect may lead another thread to destroy the pool before they return.
std::shared_ptr<Scheduler> SchedulerHandle::lock() const noexcept {
    return live() ? scheduler_ : nullptr;
}

void* SchedulerHandle::allocate(std::size_t size, std::size_t alignment) const noexcept {
    return Cells{scheduler_.get()}.allocate(size, alignment);
}

bool SchedulerHandle::is_stopped() const noexcept {
    return conditions_ && conditions_->is_stopped();
}

bool SchedulerHandle::keeps_alive() const noexcept {
    return conditions_ && conditions_->keeps_alive();
}

THREADPOOL_DETAIL_ALWAYS_INLINE bool SchedulerHandle::try_fast_case(
    Priority priority, QueuedTask& task) const noexcept {
    if (unlikely(!live() || limiter_ || conditions_ || priority.value != 0)) return false;
    if (unlikely(scheduler_->watch_point().is_watched())) return false;
    return Submission::try_submit_to_fifo(*scheduler_, task);
}

THREADPOOL_DETAIL_NOINLINE bool SchedulerHandle::offer_in_full(
    Priority priority, QueuedTask& task, IfFull if_full, const Origin* origin) const noexcept {
    if (!live()) return reject(1);
    Submission submission(*this, priority, if_full);
    if (task.is_proxy()) return submission.submit(task);

    const Unwrapper unwrap = scheduler_->watch_point().wrap(priority, task.task, origin);
    bool has_tried = false;
    const auto submit_task = [&](QueuedTask& passed) {
        has_tried = true;
        return submission.submit(passed);
    };
    const bool is_accepted = conditions_
                                 ? conditions_->pass(*scheduler_, limiter_, task, submit_task)
                                 : submit_task(task);
    if (is_accepted) return true;
    if (!has_tried) submission.reject();
    unwrap(task.task);
    return false;
}

bool SchedulerHandle::offer(Priority priority, QueuedTask& task, IfFull if_full,
                            const Origin* origin) const noexcept {
    return try_fast_case(priority, task) || offer_in_full(priority, task, if_full, origin);
}

bool SchedulerHandle::submit(Priority priority, QueuedTask& task) const noexcept {
    if (try_fast_case(priority, task)) return true;
    if (offer_in_full(priority, task, IfFull::wait, nullptr)) return true;
    task.task.destroy();
    return false;
}

bool SchedulerHandle::submit(Priority priority, TaskBlock* tasks) const noexcept {
    assert(!limiter_ && !conditions_);
    const auto pool = lock();  // The first task may destroy the pool before the last is in.
    Unwrapper unwrap;
    if (pool && pool->watch_point().is_watched()) {
        const auto origin = pool->watch_point().capture_origin();
        for (QueuedTask& one : *tasks) {
            const Unwrapper its = pool->watch_point().wrap(priority, one.task, origin.get());
            if (its) unwrap = its;
        }
    }
    if (!pool) {
        reject(tasks->size());
    } else if (Submission(*this, priority, IfFull::wait).submit(*tasks)) {
        return true;
    }
    for (QueuedTask& one : *tasks) unwrap(one.task);
    TaskBlock::destroy(tasks);
    return false;
}

bool SchedulerHandle::try_submit(Deadline deadline, Priority priority, Pack pack) const {
    if (!live()) return reject(1);
    const SchedulerHandle alive = *this;
    Submission submission(alive, priority, IfFull::wait);
    return submission.try_submit(deadline, [&](ErasedTask& into) { return pack(alive, into); });
}

bool SchedulerHandle::reject(std::size_t count) const noexcept {
    if (scheduler_) scheduler_->reporter().count(Event::rejected, count);
    return false;
}

bool SchedulerHandle::wait(Deadline deadline) const {
    const auto scheduler = lock();
    return !scheduler || scheduler->shutdown().wait(deadline);
}

bool SchedulerHandle::join(Deadline deadline) const noexcept {
    const auto scheduler = lock();
    return !scheduler || scheduler->shutdown().join(deadline);
}

std::size_t SchedulerHandle::drain(Deadline deadline) const {
    const auto scheduler = lock();
    return scheduler ? scheduler->shutdown().drain(deadline) : 0;
}

void SchedulerHandle::end() const noexcept {
    if (const auto scheduler = lock()) scheduler->shutdown().end();
}

void SchedulerHandle::finish() const noexcept {
    if (const auto scheduler = lock()) {
        scheduler->shutdown().finish();
        scheduler->shutdown().ensure_dropping();
    }
}

void SchedulerHandle::clear() const noexcept {
    if (const auto scheduler = lock()) scheduler->shutdown().clear();
}

void SchedulerHandle::shut_down() const noexcept {
    if (const auto scheduler = lock()) {
        scheduler->shutdown().on_destruction();
        scheduler->config().release_callbacks();
    }
}

void SchedulerHandle::set_paused(bool paused) const noexcept {
    const auto scheduler = lock();
    if (!scheduler) return;
    if (paused) {
        scheduler->pause();
    } else {
        scheduler->resume();
    }
}

SchedulerHandle SchedulerHandle::without_conditions() const noexcept {
    SchedulerHandle bare(scheduler_);
    bare.limiter_ = limiter_;
    if (limiter_) limiter_->retain();
    return bare;
}

TimeBase SchedulerHandle::time_base() const noexcept {
    return live() && live()->clock().is_manual() ? TimeBase::manual : TimeBase::real;
}

void SchedulerHandle::set_max_threads(std::size_t count) const {
    check_max_threads(count);
    require(count >= scheduler_->workers().min_threads(), "max_threads is below min_threads");
    if (const auto scheduler = lock()) {
        scheduler->waker().set_max_threads(count);
        scheduler->sources().on_more_workers();
    }
}

void SchedulerHandle::set_max_free_threads(std::size_t count) const noexcept {
    if (const auto scheduler = lock()) scheduler->workers().set_max_free(count);
}

void SchedulerHandle::set_max_queued(std::size_t count) const noexcept {
    if (const auto scheduler = lock()) {
        scheduler->admission().set_max_queued(count);
        scheduler->sources().on_bound_change();
        scheduler->reporter().count_lock_wait();
    }
}

std::size_t SchedulerHandle::queued() const noexcept {
    return scheduler_->queued();
}

std::size_t SchedulerHandle::running() const noexcept {
    return scheduler_->tasks().running();
}

std::size_t SchedulerHandle::workers() const noexcept {
    return scheduler_->threads().threads();
}

std::size_t SchedulerHandle::max_threads() const noexcept {
    const std::size_t of_pool = scheduler_ ? scheduler_->workers().max_threads() : 0;
    return limiter_ ? std::min(of_pool, limiter_->width()) : of_pool;
}

std::size_t SchedulerHandle::max_free_threads() const noexcept {
    return scheduler_->workers().max_free();
}

std::size_t SchedulerHandle::max_queued() const noexcept {
    return scheduler_->admission().max_queued();
}

bool SchedulerHandle::paused() const noexcept {
    return scheduler_->life().is_paused();
}

bool SchedulerHandle::finished() const noexcept {
    return !live() || scheduler_->life().is_finished();
}

bool SchedulerHandle::accepting() const noexcept {
    return live() && Producer(*scheduler_, keeps_alive()).is_welcome();
}

Stats SchedulerHandle::stats() const noexcept {
    return scheduler_->stats();
}

std::optional<std::size_t> SchedulerHandle::worker_index() const noexcept {
    return scheduler_ && scheduler_->on_own_worker() ? threadpool::worker_index() : std::nullopt;
}

void throw_task_refused() {
    throw_error(std::runtime_error(
        "threadpool: task refused: the pool has stopped, or is out of memory or threads"));
}

const std::exception_ptr& broken_promise() {
    static NoDestructor<std::exception_ptr> error(
        std::make_exception_ptr(std::future_error(std::future_errc::broken_promise)));
    [[maybe_unused]] static const bool is_registered = [] {
        os::at_unload([]() noexcept { error.value = nullptr; });
        return true;
    }();
    return error.value;
}

std::exception_ptr drop_reason() noexcept {
    const InsidePool* const mark = ThreadContext::current().innermost;
    if (mark && mark->reason()) return mark->reason()();
    THREADPOOL_DETAIL_TRY {
        return broken_promise();
    }
    THREADPOOL_DETAIL_CATCH(...) {
        return std::current_exception();
    }
}

}  // namespace threadpool::detail

std::optional<std::size_t> threadpool::worker_index() noexcept {
    const detail::ThreadContext& context = detail::ThreadContext::current();
    if (!context.worker || context.owner->is_helper()) return std::nullopt;
    return context.worker->index;
}
