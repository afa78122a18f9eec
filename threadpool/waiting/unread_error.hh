// Reports an exception that reaches no reader.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <string>

#include "../pool/scheduler.hh"

namespace threadpool::detail {

// Each future or group that holds the exception shares this. The last to let go makes the report,
// which runs user code, so no lock may be held then.
class UnreadError {
public:
    enum class Counted : bool { no, yes };  // Whether it is already among the pool's `failed`.

    // Call it on the thread that caught `error`. `pool` and `limiter` may be null. Out of memory,
    // it reports the error now and returns null.
    static std::shared_ptr<UnreadError> make(const std::exception_ptr& error, Scheduler* pool,
                                             Limiter* limiter, Counted counted) noexcept;

    UnreadError(std::exception_ptr error, const SchedulerHandle& where, Counted counted);
    UnreadError(const UnreadError&) = delete;
    UnreadError& operator=(const UnreadError&) = delete;
    ~UnreadError();

    void mark_read() noexcept { is_read_.store(true, std::memory_order_relaxed); }
    // Whether it is still to be reported, and has no pool for that.
    bool is_without_pool() const noexcept {
        return !where_.live() && !is_read_.load(std::memory_order_relaxed);
    }

    // Reports an exception that is known to have no reader. `thread` is the one that threw it.
    static void report(const std::exception_ptr& error, const SchedulerHandle& where,
                       Counted counted, const std::string& thread) noexcept;

private:
    const os::ProcessStamp process_;
    const std::exception_ptr error_;
    const SchedulerHandle where_;
    const std::string thread_;
    const Counted counted_;
    std::atomic<bool> is_read_{false};
};

}  // namespace threadpool::detail
