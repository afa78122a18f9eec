#pragma once

#include <exception>
#include <utility>

namespace threadpool::detail {

template <typename Action>
class ScopeExit {
public:
    explicit ScopeExit(Action action) noexcept : action_(std::move(action)) {}
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;
    ~ScopeExit() {
        if (armed_) action_();
    }

    void cancel() noexcept { armed_ = false; }

private:
    Action action_;
    bool armed_ = true;
};

// For `catch (...)`: the exception caught. pthread_exit and cancellation unwind with one that is
// not a C++ exception and must not be swallowed, so that one is thrown on.
inline std::exception_ptr caught_exception() {
    std::exception_ptr error = std::current_exception();
    if (!error) throw;
    return error;
}

}  // namespace threadpool::detail
