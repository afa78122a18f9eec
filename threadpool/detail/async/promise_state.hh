// The state behind a Promise. Defined in src/async/cancellation.ipp.
#pragma once

#include "../../stop.hh"
#include "future_state.hh"

namespace threadpool::detail {

// A promise's token, which is made at first use.
class PromiseStop {
public:
    PromiseStop() = default;
    PromiseStop(const PromiseStop&) = delete;
    PromiseStop& operator=(const PromiseStop&) = delete;
    ~PromiseStop();

    StopToken token(const FutureState& state);

    // These are as StopState's, for the one thread that cancels the state.
    void begin_stop() noexcept;
    void end_stop() const noexcept;

private:
    SharedWord source_;
    bool owes_end_ = false;
};

template <typename T>
class PromiseState final : public State<T> {
public:
    PromiseStop stop;

private:
    void begin_cancel(FunctionRef<void(FutureState&)> /*visit*/) noexcept override {
        stop.begin_stop();
    }
    void end_cancel() noexcept override {
        stop.end_stop();
        State<T>::end_cancel();
    }
};

}  // namespace threadpool::detail
