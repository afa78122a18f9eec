// What is behind Timers::timeout(). Defined in src/async/timeout.ipp.
#pragma once

#include <memory>
#include <utility>

#include "alarm.hh"
#include "future_state.hh"
#include "traceable.hh"

namespace threadpool::detail {

// Completes a state with its source's result, or with TimedOut if it can detach from that in time.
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
    void add_details(Stage stage, Dependency& into) const final;
    Continuation* resume() noexcept final;
    void on_cancelled() noexcept final;
    bool try_pin() noexcept final;
    void ring() noexcept final;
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
