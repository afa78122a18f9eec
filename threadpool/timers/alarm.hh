// The entries of a Timers: alarms, and the timers and timeouts that are built on them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "../base/heap.hh"
#include "../executor.hh"
#include "../future/future_state.hh"
#include "../future/traceable.hh"
#include "../pool/task_context.hh"
#include "../stop/pending_work.hh"

namespace threadpool::detail {

// Nanoseconds since some clock's epoch.
using Ticks = std::int64_t;

// The time of a timeout or a stop_after that is over as soon as it is made.
inline constexpr Ticks already_passed = INT64_MIN;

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
        if (rounds_up) return rest > 0 ? whole + 1 : whole;
        return rest < 0 ? whole - 1 : whole;
    }
}

// It is the only other clock that the timers' thread reads itself, and is known by its address. The
// library gives that out, since a DLL's function has another address outside it.
ReadClock system_clock_reader() noexcept;

template <typename AnyClock>
ReadClock reader_of() noexcept {
    if constexpr (std::is_same_v<AnyClock, std::chrono::steady_clock>) {
        return nullptr;
    } else if constexpr (std::is_same_v<AnyClock, std::chrono::system_clock>) {
        return system_clock_reader();
    } else {
        return [] { return detail::to_ticks(AnyClock::now().time_since_epoch(), false); };
    }
}

class TimerHeap;
class TimerQueue;

// An entry of a Timers.
class Alarm : private Heap::Node {
public:
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;

protected:
    enum class Kind : std::uint8_t {
        once,

        // It stays in its queue when it fires, due never, until repeat() or unset().
        repeating,

        // The thread does not wake early and spin for it. A deadline comes when CPUs are short, and
        // then a thread that has spun may lose a time slice.
        deadline,
    };

    // Only another clock than the steady one can make it throw, with std::bad_alloc.
    Alarm(std::shared_ptr<TimerQueue> queue, Kind kind, ReadClock clock = nullptr);
    virtual ~Alarm() = default;

    // The first may fail to start the thread. It then throws, and the alarm is not set.
    void set(Ticks time);

    // Each is false if the alarm was not in its queue. It must leave that before it is destroyed.
    bool reset(Ticks delay) noexcept;
    bool repeat(Ticks period) noexcept;
    bool unset() noexcept;

    const TimerQueue& queue() const noexcept;
    bool is_in_forked_child() const noexcept;

private:
    friend class TimerHeap;
    friend class TimerQueue;

    // Under the heap's lock. If it is true, it has kept the alarm alive for one of the next two.
    virtual bool try_pin() noexcept = 0;

    // On the timers' thread, so it offloads whatever may run user code.
    virtual void fire() noexcept = 0;

    // The Timers is being destroyed. A deadline does not hear of that, since it still fires.
    virtual void on_close() noexcept {}

    // Where a repeating alarm is in its beat, and what `beat_time_` is then.
    enum class Beat : std::uint8_t {
        waiting,
        fired,  // It was due then.
        reset,  // It has fired, and is next due then.
    };

    const std::shared_ptr<TimerQueue> queue_;
    TimerHeap& heap_;

    // The heap's lock guards these three.
    Ticks beat_time_ = 0;
    Beat beat_ = Beat::waiting;
    bool is_in_heap_ = false;

    const Kind kind_;
};

// An alarm for an Executor. It ends when that stops, and is then counted as discarded.
class PoolAlarm : protected Alarm, public PendingWork {
protected:
    using Alarm::Alarm;
    ~PoolAlarm() override = default;

    // Throws as set() does, and then the alarm has not started.
    void start(const Executor& executor, Lifetime lifetime, Ticks time);

    // Takes it out of its queue, and lets go of its handle. Returns true if it was in the queue.
    bool end() noexcept;

    // Counts it as discarded, and calls `destroy`. The caller has a use, which may end in that
    // call.
    void discard(Cause cause, FunctionRef<void()> destroy) noexcept;

    // These two need a use, and are for on_due(). If offer() is false, the task is still the
    // caller's.
    bool offer(QueuedTask& task) const noexcept;
    void count_as_run() const noexcept;

private:
    // It is called as fire() is. The pool will accept what the caller submits, unless it finishes.
    virtual void on_due(const KeepAlive& keeper) noexcept = 0;
    virtual void on_closed() noexcept = 0;

    bool try_pin() noexcept final;
    void fire() noexcept final;
    void on_close() noexcept final;

    std::shared_ptr<const Origin> origin_;  // For an inspector. It may be null.
    Priority priority_;
    bool was_accepted_ = false;
};

// A timer and its function.
class TimerState : public PoolAlarm {
public:
    class Task;

    // It starts with one reference. `period` is 0 for a timer that fires once.
    TimerState(std::shared_ptr<TimerQueue> queue, ReadClock clock, Ticks period);

    void start(const Executor& where, Ticks time);

    // As Timer's cancel(), or its cancel_and_wait(). The caller's reference may go meanwhile.
    bool cancel(bool waits) noexcept;

    // As Timer's.
    bool reset(Ticks delay) noexcept;

    void retain() noexcept final;
    void release() noexcept final;

protected:
    ~TimerState() override;

private:
    // It enters the task context, and one of the other two leaves it.
    virtual void call() = 0;
    virtual void leave_context() noexcept = 0;
    virtual void destroy_call() noexcept = 0;

    void on_due(const KeepAlive& keeper) noexcept final;
    void on_stopped(Cause cause) noexcept final;
    void on_closed() noexcept final;
    bool try_end() noexcept;
    void await_destruction() noexcept;
    bool change(std::uintptr_t from, std::uintptr_t to) noexcept;
    bool begin_run() noexcept;
    void end_run(bool has_run, bool may_repeat) noexcept;
    void destroy_function() noexcept;
    void destroy_function_here() noexcept;

    Atomic<std::uintptr_t> references_{1};
    Atomic<std::uintptr_t> stage_{0};
    Atomic<const void*> caller_{nullptr};  // The thread that is running or destroying the function.
    const Ticks period_;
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

// What is behind Timers::timeout(). It completes a state with its source's result, or with TimedOut
// if it can detach from that in time.
class Timeout : public Traceable, private Continuation, private Alarm {
public:
    // It takes over the source's consumer's reference, unless it throws as Alarm::set() does.
    void start(FutureState& source, Ticks time);

protected:
    explicit Timeout(std::shared_ptr<TimerQueue> queue)
        : Traceable(Needs::any), Alarm(std::move(queue), Kind::deadline) {}

private:
    virtual FutureState& state() noexcept = 0;
    virtual void adopt(FutureState& other) = 0;

    void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) final;
    bool needs_threads(Stage stage) const noexcept final;
    void add_details(Stage stage, Dependency& into) const final;
    Continuation* resume() noexcept final;
    void on_cancelled() noexcept final;
    bool try_pin() noexcept final;
    void fire() noexcept final;
    bool try_detach(Request why) noexcept;
    void expire() noexcept;

    FutureState* source_ = nullptr;
};

template <typename T>
class TimeoutOf final : public State<T>, public Timeout {
public:
    explicit TimeoutOf(const std::shared_ptr<TimerQueue>& queue) : Timeout(queue) {}

private:
    FutureState& state() noexcept override { return *this; }
    Traceable* traceable() noexcept override { return this; }
    void adopt(FutureState& other) override { this->move_value_from(other); }
};

}  // namespace threadpool::detail
