#pragma once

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

}  // namespace threadpool::detail
