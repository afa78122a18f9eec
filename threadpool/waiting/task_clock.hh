// Times a task, and leaves out its waits.
#pragma once

#include <chrono>
#include <cstddef>
#include <utility>

#include "../../likely.h"
#include "../os/unwinding.hh"
#include "../sync/pool_clock.hh"
#include "../sync/sleep.hh"

namespace threadpool::detail {

// Times the task that the calling thread runs while it lasts. It stands still in a Blocking scope,
// in an open Wait, and while a clock further in on the stack runs.
class TaskClock final : private BlockingListener {
public:
    // Stops the calling thread's clock, if it has one.
    class Pause {
    public:
        Pause() noexcept : clock_(current()) {
            if (unlikely(clock_)) clock_->pause();
        }
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;
        ~Pause() {
            if (unlikely(clock_)) clock_->resume();
        }

    private:
        TaskClock* const clock_;
    };

    TaskClock(const PoolClock& source, Clock::time_point start) noexcept
        : source_(source),
          outer_(std::exchange(current(), this)),
          replaced_(std::exchange(BlockingListener::current(), as_listener())),
          next_(outer_ && replaced_ == outer_ ? outer_->next_ : replaced_),
          since_(start) {}
    TaskClock(const TaskClock&) = delete;
    TaskClock& operator=(const TaskClock&) = delete;
    ~TaskClock() {
        BlockingListener::current() = replaced_;
        current() = outer_;
    }

    // The calling thread's innermost, or null.
    static TaskClock*& current() noexcept { return per_thread<TaskClock*>(); }

    // Returns the time that has elapsed since the last call.
    std::chrono::nanoseconds take_elapsed(Clock::time_point now) noexcept {
        const std::chrono::nanoseconds taken = elapsed(now) - taken_;
        taken_ += taken;
        return taken;
    }

    std::chrono::nanoseconds elapsed(Clock::time_point now) const noexcept {
        return pauses_ == 0 ? before_ + (now - since_) : before_;
    }

private:
    BlockingListener* as_listener() noexcept { return this; }

    void pause() noexcept {
        if (pauses_ == 0) before_ += source_.now() - since_;
        ++pauses_;
    }
    void resume() noexcept {
        --pauses_;
        if (pauses_ == 0) since_ = source_.now();
    }

    void on_block() noexcept override {
        pause();
        if (next_) next_->on_block();
    }
    void on_unblock() noexcept override {
        if (next_) next_->on_unblock();
        resume();
    }

    bool yield() noexcept override { return next_ && next_->yield(); }

    const PoolClock& source_;
    const Pause of_outer_;
    TaskClock* const outer_;
    BlockingListener* const replaced_;
    BlockingListener* const next_;  // It skips the outer clocks, which stand still anyway.
    Clock::time_point since_;
    std::chrono::nanoseconds before_{};
    std::chrono::nanoseconds taken_{};
    std::size_t pauses_ = 0;
};

}  // namespace threadpool::detail
