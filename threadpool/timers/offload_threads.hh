#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>

#include "../sync/mutex.hh"
#include "../sync/offloader.hh"

namespace threadpool::detail {

// The threads that run users' code for a timers' thread, oldest job first.
//
// One is made at first use. When jobs wait and none has started for a while, every thread is held
// up, so their number is doubled. A thread with no job exits if another is idle.
class OffloadThreads final : public Offloader, public std::enable_shared_from_this<OffloadThreads> {
public:
    explicit OffloadThreads(ThreadSettings settings) : settings_(std::move(settings)) {}

    void post(std::function<void()> job) override;

    // Makes the threads that are due. Returns when to call it again, unless post() is called first.
    Deadline supervise() noexcept;

    // Runs the jobs that are left, and waits for every thread but the calling one.
    void close() noexcept;

private:
    class Thread;

    static constexpr std::size_t most_threads = tuned(256);

    void serve() noexcept;
    bool take(std::function<void()>& job, bool may_idle) noexcept;
    std::error_code start_thread() THREADPOOL_REQUIRES(mutex_);

    const os::ProcessStamp process_;
    const ThreadSettings settings_;

    Mutex mutex_;
    CondVar has_job_;
    CondVar has_exited_;
    std::deque<std::function<void()>> jobs_ THREADPOOL_GUARDED_BY(mutex_);
    Clock::time_point last_start_ THREADPOOL_GUARDED_BY(mutex_);  // Of a job, or of a thread.
    std::size_t serving_ THREADPOOL_GUARDED_BY(mutex_) = 0;
    std::size_t free_ THREADPOOL_GUARDED_BY(mutex_) = 0;     // This many of those have no job.
    std::size_t threads_ THREADPOOL_GUARDED_BY(mutex_) = 0;  // It includes those that are exiting.
    bool is_closed_ THREADPOOL_GUARDED_BY(mutex_) = false;
    os::ExitedThread last_exited_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
