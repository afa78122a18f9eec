#include <algorithm>
#include <functional>
#include <memory>
#include <new>
#include <system_error>
#include <utility>

#include "../base/utility.hh"
#include "../blocking.hh"
#include "../stop/pending_set.hh"
#include "offload_threads.hh"

namespace threadpool::detail {

class OffloadThreads::Thread final : public os::ThreadBody {
public:
    explicit Thread(std::shared_ptr<OffloadThreads> owner) noexcept : owner_(std::move(owner)) {}

    void run() override {
        per_thread<const OffloadThreads*>() = owner_.get();
        owner_->settings_.apply_without_signals();
        run_named("callbacks", [this] { owner_->serve(); });
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (owner_->process_.is_forked_child()) return keep_for_ever(std::move(owner_));
        const Lock lock(owner_->mutex_);
        --owner_->threads_;
        owner_->last_exited_.swap(self);
        owner_->has_exited_.notify_all();
    }

private:
    std::shared_ptr<OffloadThreads> owner_;
};

// The job is destroyed on the thread that runs it, or else after the lock.
void OffloadThreads::post(std::function<void()> job) {
    {
        const Lock lock(mutex_);
        if (serving_ == 0) os::throw_unless_started(start_thread());
        jobs_.push_back(std::move(job));
    }
    has_job_.notify_one();
}

Deadline OffloadThreads::supervise() noexcept {
    const Lock lock(mutex_);
    if (jobs_.size() <= free_) return no_deadline;
    const Clock::time_point now = Clock::now();
    if (now < last_start_ + timing::slow_callback) return last_start_ + timing::slow_callback;
    const std::size_t missing =
        free_ != 0 ? 0 : std::min({jobs_.size(), serving_, most_threads - serving_});
    THREADPOOL_DETAIL_TRY {
        for (std::size_t made = 0; made < missing && !start_thread(); ++made) {
        }
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {}
    return Clock::now() + (free_ != 0 ? timing::slow_callback : timing::thread_shortage);
}

void OffloadThreads::close() noexcept {
    {
        const Lock lock(mutex_);
        is_closed_ = true;
    }
    has_job_.notify_all();
    for (std::function<void()> job; take(job, false); job = nullptr) job();
    os::ExitedThread last;
    const Blocking blocking;
    const Lock lock(mutex_);
    while (threads_ > (per_thread<const OffloadThreads*>() == this ? 1U : 0U)) {
        mutex_.wait_until(has_exited_, no_deadline);
    }
    last_exited_.swap(last);
}

void OffloadThreads::serve() noexcept {
    for (std::function<void()> job; take(job, true);) {
        std::exchange(job, nullptr)();
        if (process_.is_forked_child()) return;
        const Lock lock(mutex_);
        ++free_;
    }
}

// Returns false if there is no job. A thread that `may_idle` is one of ours, and is then to exit.
bool OffloadThreads::take(std::function<void()>& job, bool may_idle) noexcept {
    const Lock lock(mutex_);
    if (may_idle) {
        while (jobs_.empty() && !is_closed_ && free_ == 1) mutex_.wait_until(has_job_, no_deadline);
        --free_;
    }
    if (jobs_.empty()) {
        if (may_idle) --serving_;
        return false;
    }
    job.swap(jobs_.front());
    jobs_.pop_front();
    last_start_ = Clock::now();
    return true;
}

std::error_code OffloadThreads::start_thread() {
    const std::error_code error =
        detail::start_worker_thread(std::make_unique<Thread>(shared_from_this()), 0);
    if (!error) ++threads_, ++serving_, ++free_;
    last_start_ = Clock::now();
    return error;
}

}  // namespace threadpool::detail
