// A timer and its function. Defined in src/async/timer_queue.ipp.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "../../executor.hh"
#include "../task_context.hh"

namespace threadpool::detail {

// Nanoseconds since some clock's epoch.
using Ticks = std::int64_t;

// Null stands for the steady clock.
using ReadClock = Ticks (*)();

// Rounded up or down, and saturated.
template <typename Rep, typename Period>
Ticks to_ticks(std::chrono::duration<Rep, Period> time, bool rounds_up) noexcept {
    using std::chrono::nanoseconds;
    const std::chrono::duration<long double, std::nano> wide = time;
    if (wide.count() >= 9e18L) return INT64_MAX;
    if (!(wide.count() > -9e18L)) return INT64_MIN;
    if constexpr (std::is_convertible_v<decltype(time), nanoseconds>) {
        return nanoseconds(time).count();
    } else {
        const auto whole = static_cast<Ticks>(wide.count());
        const long double rest = wide.count() - static_cast<long double>(whole);
        return whole + (rounds_up && rest > 0 ? 1 : 0) - (!rounds_up && rest < 0 ? 1 : 0);
    }
}

template <typename AnyClock>
constexpr ReadClock reader_of() noexcept {
    if constexpr (std::is_same_v<AnyClock, std::chrono::steady_clock>) {
        return nullptr;
    } else {
        return [] { return detail::to_ticks(AnyClock::now().time_since_epoch(), false); };
    }
}

class TimerHeap;
class TimerQueue;

class TimerState {
public:
    explicit TimerState(const Executor& where) noexcept;
    TimerState(const TimerState&) = delete;
    TimerState& operator=(const TimerState&) = delete;
    virtual ~TimerState() = default;

    bool cancel() noexcept;

private:
    friend class TimerHeap;
    friend class TimerQueue;

    // A timer that has ended has no function, or is about to lose it.
    enum class Stage : std::uint8_t { pending, submitted, running, ended };

    // Whether the timers' thread makes the call itself, which must then run no user code.
    virtual bool is_alarm() const noexcept { return false; }

    // It enters the task context, and one of the other two leaves it.
    virtual void call() = 0;
    virtual void leave_context() noexcept = 0;
    virtual void destroy_call() noexcept = 0;

    std::shared_ptr<TimerQueue> queue_;
    std::shared_ptr<const Origin> origin_;  // For an inspector. It may be null.
    const Priority priority_;
    Ticks period_ = 0;  // 0 if it fires once.

    // Under the queue's lock.
    SchedulerHandle where_;             // While it is in a heap.
    std::shared_ptr<TimerState> self_;  // While it is in a heap.
    TimerHeap* heap_ = nullptr;
    std::size_t position_ = 0;
    Ticks beat_ = 0;  // The last time that it was due, or the first.
    Stage stage_ = Stage::pending;
};

template <typename Function, typename = CarriedContext>
class TimerOf final : public TimerState {
public:
    template <typename Source>
    TimerOf(const Executor& where, Source&& source)
        : TimerState(where), call_(std::in_place, std::in_place, std::forward<Source>(source)) {}

private:
    struct Call {
        template <typename Source>
        Call(std::in_place_t /*tag*/, Source&& source) : function(std::forward<Source>(source)) {}

        CarriedContext context;
        Function function;
    };

    void call() override {
        call_->context.enter();
        static_cast<void>(call_->function());
    }
    void leave_context() noexcept override { call_->context.leave(); }
    void destroy_call() noexcept override { call_.reset(); }

    std::optional<Call> call_;
};

}  // namespace threadpool::detail
