// How a stop token ends a wait in the core, which knows nothing of tokens.
#pragma once

#include "../../detail/function_ref.hh"

namespace threadpool::detail {

class Stoppable {
public:
    virtual bool is_stopped() const noexcept = 0;

    // Calls `wait`. If the stop comes before that returns, or has come, `wake` is called once, on
    // any thread. That call is over when this returns. `stop` may be null.
    static void wait_with(const Stoppable* stop, FunctionRef<void()> wait,
                          FunctionRef<void()> wake) noexcept {
        if (stop) {
            stop->listen_during(wait, wake);
        } else {
            wait();
        }
    }

protected:
    ~Stoppable() = default;

private:
    virtual void listen_during(FunctionRef<void()> wait,
                               FunctionRef<void()> wake) const noexcept = 0;
};

}  // namespace threadpool::detail
