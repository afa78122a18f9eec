// A request to stop, which children inherit. See docs/groups.md.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "detail/compiler.hh"

#if defined(THREADPOOL_DETAIL_CXX20) && __has_include(<stop_token>)
#include <stop_token>
#endif

namespace threadpool {

namespace detail {
class StopState;
}  // namespace detail

// Thrown in place of a result that a stop has cut short.
class Cancelled : public std::runtime_error {
public:
    Cancelled() : std::runtime_error("threadpool: cancelled") {}
};

// Tells whether a StopSource has been stopped. It may outlive the source.
class StopToken {
public:
    // Never stops.
    StopToken() noexcept = default;

#if defined(__cpp_lib_jthread) && defined(THREADPOOL_DETAIL_CXX20)
    StopToken(const std::stop_token& token);
#endif

    bool stop_requested() const noexcept;

private:
    friend class StopSource;
    friend const std::shared_ptr<detail::StopState>& state_of(const StopToken& token) noexcept {
        return token.state_;
    }

    explicit StopToken(std::shared_ptr<detail::StopState> state) noexcept
        : state_(std::move(state)) {}

    std::shared_ptr<detail::StopState> state_;
};

// Copies share one flag, which is never cleared.
class StopSource {
public:
    StopSource() : StopSource(StopToken()) {}

    // It stops when `parent` does. Stopping it leaves `parent` as it is.
    explicit StopSource(const StopToken& parent);

    StopSource(const StopSource&) = default;  // Moves copy too, so that no source is ever empty.
    StopSource& operator=(const StopSource&) = default;
    ~StopSource() = default;

    // True for the call that stopped it. That call cancels the groups that follow it, and so
    // destroys their pending tasks.
    bool request_stop() const noexcept;

    bool stop_requested() const noexcept { return token_.stop_requested(); }
    StopToken token() const noexcept { return token_; }

private:
    StopToken token_;
};

#if defined(__cpp_lib_jthread) && defined(THREADPOOL_DETAIL_CXX20)
inline StopToken::StopToken(const std::stop_token& token) {
    struct Relay {
        void operator()() const noexcept { source.request_stop(); }

        StopSource source;
    };
    if (!token.stop_possible()) return;
    const StopSource source;
    state_ = {std::make_shared<std::stop_callback<Relay>>(token, Relay{source}),
              source.token().state_.get()};
}
#endif

}  // namespace threadpool
