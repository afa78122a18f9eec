// What is behind a Promise and a SharedFuture.
#pragma once

#include <exception>
#include <memory>

#include "../stop.hh"
#include "future_state.hh"

namespace threadpool::detail {

// The state behind a Promise.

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
    Atomic<StopSource*> source_{nullptr};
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

// A SharedFuture without its type.

class SharedResult;

// One of the readers of a result. When the last has gone, so has the result's consumer.
class SharedHandle {
public:
    SharedHandle() noexcept = default;

    // It takes over the consumer's reference, unless it throws std::bad_alloc.
    explicit SharedHandle(FutureState& source);

    SharedHandle(const SharedHandle& other) noexcept;
    SharedHandle(SharedHandle&& other) noexcept = default;
    SharedHandle& operator=(SharedHandle other) noexcept {
        result_.swap(other.result_);
        return *this;
    }
    ~SharedHandle() { leave(false); }

    explicit operator bool() const noexcept { return result_ != nullptr; }

    // Empties the handle. If it was the last and `cancels`, the source is cancelled.
    void leave(bool cancels) noexcept;

    // The rest need a handle that is not empty.

    bool is_ready() const noexcept;

    // A state that is ready when the result is. It has the same exception, or else a reader for its
    // value. Throws std::bad_alloc.
    StatePointer<State<SharedHandle>> subscribe() const;

    // The source of a result that is ready. It throws the exception, if there is one.
    FutureState& source() const;

private:
    friend class Subscriber;

    std::shared_ptr<SharedResult> result_;
};

}  // namespace threadpool::detail
