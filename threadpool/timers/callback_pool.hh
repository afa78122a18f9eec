// Runs users' code for a timers' thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "../stop/helper_pool.hh"
#include "../sync/offloader.hh"
#include "../sync/timing.hh"

namespace threadpool::detail {

// One thread runs the jobs, oldest first. When jobs wait and none has started for a while, every
// thread is held up, so their number is doubled.
class CallbackPool final : public Offloader {
public:
    CallbackPool() : helpers_("callbacks", 1, 1, 0), pool_(helpers_.scheduler()) {}

    // Those of the thread that made it.
    const ThreadSettings& settings() const noexcept { return pool_.config().settings; }

    bool is_own_thread() const noexcept { return pool_.on_own_worker(); }

    // Waits for the jobs so far, unless the caller is one of them.
    void wait() noexcept {
        if (!is_own_thread()) pool_.shutdown().wait(no_deadline);
    }

    // The rest are for the timers' thread.

    // The threads that slow jobs once needed are given up here.
    void post(std::function<void()> job) override {
        const std::size_t needed = pool_.tasks().outstanding() + 1;
        if (needed < pool_.workers().max_threads()) pool_.waker().set_max_threads(needed);
        helpers_.post(std::move(job));
    }

    // Makes the threads that are due. Returns when to call it again, unless post() is called first.
    Deadline supervise() noexcept {
        const std::uint64_t started = pool_.tasks().started();
        const Clock::time_point now = Clock::now();
        if (started != started_) last_change_ = now;
        started_ = started;

        const std::size_t threads = pool_.workers().size();
        if (pool_.tasks().outstanding() <= threads) return no_deadline;
        const Deadline due = last_change_ + timing::slow_callback;
        if (now < due) return due;
        if (pool_.tasks().running() < threads) return now + timing::slow_callback;

        pool_.waker().set_max_threads(std::clamp<std::size_t>(2 * threads, 1, most_threads));
        last_change_ = now;
        const bool has_grown = pool_.workers().size() > threads;
        return now + (has_grown ? timing::slow_callback : timing::thread_shortage);
    }

    // Nobody supervises after this, so each job that is left may have a thread.
    void join() noexcept {
        pool_.waker().set_max_threads(most_threads);
        helpers_.join();
    }

private:
    static constexpr std::size_t most_threads = tuned(256);

    const HelperPool helpers_;
    Scheduler& pool_;
    std::uint64_t started_ = 0;
    Clock::time_point last_change_;  // A job or a thread started then.
};

}  // namespace threadpool::detail
