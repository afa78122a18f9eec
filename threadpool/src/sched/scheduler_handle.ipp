// The door to the scheduler. Arguments are checked here, and a forked child gets no further: there
// the workers are gone and the locks may be held for ever, so the pool acts as a finished one.

#include <cstddef>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "../../../likely.h"
#include "../../detail/no_destructor.hh"
#include "../../detail/scheduler_handle.hh"
#include "../../detail/submit.hh"
#include "scheduler.hh"

namespace threadpool::detail {
namespace {

void require(bool condition, const char* complaint) {
    if (!condition) throw std::invalid_argument(std::string("threadpool: ") + complaint);
}

void check_max_threads(std::size_t count) {
    require(count != 0, "max_threads must be at least 1");
}

void check(const Options& options) {
    check_max_threads(options.max_threads);
    require(options.idle_timeout.count() >= 0,
            "idle_timeout must not be negative, or above milliseconds::max()");
    require(options.on_error <= OnError::finish, "on_error is not an OnError");
    require(options.waiting <= Waiting::sleep, "waiting is not a Waiting");
    require(options.stack_size == 0 || options.stack_size >= os::min_stack_size(),
            "stack_size is below the system's least, PTHREAD_STACK_MIN");
    require(options.stack_size <= SIZE_MAX / 2, "stack_size is larger than any address space");
}

}  // namespace

void* Cells::allocate(std::size_t size, std::size_t alignment) const noexcept {
    return pool ? pool->allocate(size, alignment) : Arena::allocate_alone(size, alignment);
}

SchedulerHandle::SchedulerHandle(const char* format, std::size_t threads, PoolHooks hooks) {
    os::format_worker_name(format, 0);
    scheduler_ = std::make_shared<Scheduler>(format, Options{threads}, hooks);
    ScopeExit if_failed([this] { scheduler_->shut_down(); });
    scheduler_->spawn_all_workers();
    if_failed.cancel();
}

SchedulerHandle::SchedulerHandle(const char* format, Options&& options, PoolHooks hooks) {
    os::format_worker_name(format, 0);
    check(options);
    scheduler_ = std::make_shared<Scheduler>(format, std::move(options), hooks);
}

SchedulerHandle::SchedulerHandle(const SchedulerHandle& other) noexcept = default;

SchedulerHandle& SchedulerHandle::operator=(const SchedulerHandle& other) noexcept {
    SchedulerHandle(other).scheduler_.swap(scheduler_);
    return *this;
}

// A forked child keeps the scheduler for ever, untouched.
SchedulerHandle::~SchedulerHandle() {
    if (!live()) keep_for_ever(std::move(scheduler_));
}

inline Scheduler* SchedulerHandle::live() const noexcept {
    return likely(scheduler_ && !scheduler_->is_forked_child()) ? scheduler_.get() : nullptr;
}

// For calls whose own effect may lead another thread to destroy the pool before they return.
std::shared_ptr<Scheduler> SchedulerHandle::share() const noexcept {
    return live() ? scheduler_ : nullptr;
}

void* SchedulerHandle::allocate(std::size_t size, std::size_t alignment) const noexcept {
    return Cells{scheduler_.get()}.allocate(size, alignment);
}

bool SchedulerHandle::submit(Priority priority, QueuedTask& task) const noexcept {
    if (live() ? scheduler_->submit(priority, task) : reject(1)) return true;
    task.task.destroy();
    return false;
}

bool SchedulerHandle::submit(Priority priority, TaskBlock* tasks) const noexcept {
    const auto scheduler = share();  // The first task may destroy the pool before the last is in.
    if (scheduler ? scheduler->submit(priority, *tasks) : reject(tasks->size())) return true;
    TaskBlock::destroy(tasks);
    return false;
}

bool SchedulerHandle::try_submit(Deadline deadline, Priority priority, Pack pack) const {
    if (!live()) return reject(1);
    const SchedulerHandle alive = *this;
    return alive.scheduler_->try_submit(
        deadline, priority, [&alive, pack](ErasedTask& into) { return pack(alive, into); });
}

bool SchedulerHandle::reject(std::size_t count) const noexcept {
    return scheduler_ && scheduler_->reject(count);
}

bool SchedulerHandle::wait(Deadline deadline) const {
    const auto scheduler = share();
    return !scheduler || scheduler->wait(deadline);
}

bool SchedulerHandle::join(Deadline deadline) const noexcept {
    const auto scheduler = share();
    return !scheduler || scheduler->join(deadline);
}

void SchedulerHandle::end() const noexcept {
    if (const auto scheduler = share()) scheduler->end();
}

void SchedulerHandle::finish() const noexcept {
    if (const auto scheduler = share()) scheduler->finish();
}

void SchedulerHandle::clear() const noexcept {
    if (const auto scheduler = share()) scheduler->clear();
}

void SchedulerHandle::shut_down() const noexcept {
    if (const auto scheduler = share()) scheduler->shut_down();
}

void SchedulerHandle::set_paused(bool paused) const noexcept {
    if (const auto scheduler = share()) scheduler->set_paused(paused);
}

void SchedulerHandle::set_max_threads(std::size_t count) const {
    check_max_threads(count);
    if (const auto scheduler = share()) scheduler->set_max_threads(count);
}

void SchedulerHandle::set_max_free_threads(std::size_t count) const noexcept {
    if (const auto scheduler = share()) scheduler->set_max_free_threads(count);
}

void SchedulerHandle::set_max_queued(std::size_t count) const noexcept {
    if (const auto scheduler = share()) scheduler->set_max_queued(count);
}

std::size_t SchedulerHandle::queued() const noexcept {
    return scheduler_->queued();
}

std::size_t SchedulerHandle::running() const noexcept {
    return scheduler_->running();
}

std::size_t SchedulerHandle::workers() const noexcept {
    return scheduler_->workers().size();
}

std::size_t SchedulerHandle::max_threads() const noexcept {
    return scheduler_ ? scheduler_->workers().max_threads() : 0;
}

std::size_t SchedulerHandle::max_free_threads() const noexcept {
    return scheduler_->workers().max_free();
}

std::size_t SchedulerHandle::max_queued() const noexcept {
    return scheduler_->max_queued();
}

bool SchedulerHandle::paused() const noexcept {
    return scheduler_->paused();
}

bool SchedulerHandle::finished() const noexcept {
    return !live() || scheduler_->finished();
}

bool SchedulerHandle::accepting() const noexcept {
    return live() && scheduler_->accepting();
}

Stats SchedulerHandle::stats() const noexcept {
    return scheduler_->stats();
}

void throw_task_refused() {
    throw std::runtime_error(
        "threadpool: task refused: the pool has stopped, or is out of memory or threads");
}

const std::exception_ptr& broken_promise() {
    static const NoDestructor<std::exception_ptr> error(
        std::make_exception_ptr(std::future_error(std::future_errc::broken_promise)));
    return error.value;
}

}  // namespace threadpool::detail
