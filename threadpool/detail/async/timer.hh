// A timer and its function. Defined in src/async/timer.ipp.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../../executor.hh"
#include "../task_context.hh"
#include "alarm.hh"

namespace threadpool::detail {

class TimerState : public PoolAlarm {
public:
    class Task;

    // It starts with one reference. `period` is 0 for a timer that fires once.
    TimerState(std::shared_ptr<TimerQueue> queue, ReadClock clock, Ticks period);

    void start(const Executor& where, Ticks time);

    // As Timer's cancel(), or its cancel_and_wait(). The caller's reference may go meanwhile.
    bool cancel(bool waits) noexcept;

    void retain() noexcept final;
    void release() noexcept final;

protected:
    ~TimerState() override;

private:
    // It enters the task context, and one of the other two leaves it.
    virtual void call() = 0;
    virtual void leave_context() noexcept = 0;
    virtual void destroy_call() noexcept = 0;

    void on_due(const Hold& hold) noexcept final;
    void on_lapse(Cause cause) noexcept final;
    void on_closed() noexcept final;
    bool try_end() noexcept;
    void await_destruction() noexcept;
    bool change(std::uintptr_t from, std::uintptr_t to) noexcept;
    bool begin_run() noexcept;
    void end_turn(bool has_run, bool may_repeat) noexcept;
    void destroy_function() noexcept;
    void destroy_function_here() noexcept;

    SharedWord references_{1};
    SharedWord stage_;
    SharedWord caller_;  // It stands for the thread that is running or destroying the function.
    const Ticks period_;
    Ticks beat_ = 0;  // The last time that it was due, or the first.
};

template <typename Function, typename = CarriedContext>
class TimerOf final : public TimerState {
public:
    template <typename Source>
    TimerOf(const std::shared_ptr<TimerQueue>& queue, ReadClock clock, Ticks period,
            Source&& source)
        : TimerState(queue, clock, period),
          call_(std::in_place, std::in_place, std::forward<Source>(source)) {}

private:
    void call() override {
        call_->context.enter();
        static_cast<void>(call_->function());
    }
    void leave_context() noexcept override { call_->context.leave(); }
    void destroy_call() noexcept override { call_.reset(); }

    std::optional<CallInContext<Function>> call_;
};

}  // namespace threadpool::detail
