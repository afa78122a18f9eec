// How the library's own code hears that a token has stopped.
#pragma once

#include <exception>
#include <memory>

#include "../base/atomic.hh"
#include "../base/intrusive_list.hh"

namespace threadpool::detail {

class StopState;

// Hears of a stop once, in two steps, because the second runs user code.
class StopListener : public ListLinks<StopListener> {
public:
    // Under the state's lock. If it is true, it has kept the listener alive for on_stop().
    virtual bool pin() noexcept = 0;
    virtual void on_stop() noexcept = 0;

protected:
    ~StopListener() = default;
};

// A StopCallback without its function.
class CallbackBase : private StopListener {
public:
    CallbackBase(const CallbackBase&) = delete;
    CallbackBase& operator=(const CallbackBase&) = delete;

protected:
    CallbackBase() noexcept = default;
    ~CallbackBase() = default;

    // `state` may be null.
    void start(const std::shared_ptr<StopState>& state) noexcept;

    // Waits for a call that is under way on another thread.
    void cancel() noexcept;

private:
    virtual void call() noexcept = 0;

    bool pin() noexcept final;
    void on_stop() noexcept final;

    std::shared_ptr<StopState> state_;
    Atomic<const void*> caller_{nullptr};  // The thread that is in call(), or null.
    bool* is_destroyed_ = nullptr;         // It is on that thread's stack.
};

// Out of memory, it is a std::bad_alloc.
std::exception_ptr cancelled_error() noexcept;

// Whether it is a Cancelled. That is no error if it leaves work whose owner has asked it to stop.
bool is_cancellation(const std::exception_ptr& error) noexcept;

}  // namespace threadpool::detail
