/// @file
/// Requests to stop, and what hears of them. See docs/stop.md.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "base/compiler.hh"
#include "base/errors.hh"
#include "executor.hh"
#include "pool/check_task.hh"
#include "stop/stop_listener.hh"

#if defined(THREADPOOL_DETAIL_CXX20) && __has_include(<stop_token>)
#include <stop_token>
#endif

namespace threadpool {

/// Thrown in place of a result that a stop has cut short.
class Cancelled : public std::runtime_error {
public:
    Cancelled() : std::runtime_error("threadpool: cancelled") {}

protected:
    /// Makes one whose what() is `message`.
    explicit Cancelled(const char* message) : std::runtime_error(message) {}
};

/// Tells whether a StopSource has been stopped. It may outlive the source.
class StopToken {
public:
    /// Makes a token that never stops.
    StopToken() noexcept = default;

#if defined(__cpp_lib_jthread) && defined(THREADPOOL_DETAIL_CXX20)
    /// Makes a token that stops when the standard one does. It needs C++20.
    StopToken(const std::stop_token& token);
#endif

    /// Returns whether its source has been stopped.
    [[nodiscard]] bool stop_requested() const noexcept;

private:
    friend class StopSource;
    friend class detail::StopState;
    friend const std::shared_ptr<detail::StopState>& state_of(const StopToken& token) noexcept {
        return token.state_;
    }

    explicit StopToken(std::shared_ptr<detail::StopState> state) noexcept
        : state_(std::move(state)) {}

    std::shared_ptr<detail::StopState> state_;
};

/// Makes a request to stop. Copies share one flag, which is never cleared.
class StopSource {
public:
    StopSource() : StopSource(StopToken()) {}

    /// It stops when `parent` does. Stopping it leaves `parent` as it is.
    explicit StopSource(const StopToken& parent);

    StopSource(const StopSource&) = default;  ///< Moves copy too, so that no source is ever empty.

    /// Makes this share the other's flag.
    StopSource& operator=(const StopSource&) = default;
    ~StopSource() = default;

    /// Stops it, and is true for the call that did so. That call runs its callbacks, and destroys
    /// the tasks that the stop discards.
    bool request_stop() const noexcept;

    /// Returns whether it has been stopped.
    [[nodiscard]] bool stop_requested() const noexcept { return token_.stop_requested(); }

    /// Returns a token that stops with it.
    [[nodiscard]] StopToken token() const noexcept { return token_; }

private:
    friend class detail::StopState;

    StopSource(std::in_place_t /*tag*/, StopToken own) noexcept : token_(std::move(own)) {}

    StopToken token_;
};

/// Behaves as std::stop_callback. It calls `callback()` once when the token stops, on the thread
/// that stops it, or in the constructor if it has stopped already. The callback must not throw.
template <typename Callback>
class [[nodiscard]] StopCallback final : private detail::CallbackBase {
public:
    /// The callback's type.
    using callback_type = Callback;

    /// Throws std::invalid_argument for a null callback.
    template <typename Source,
              typename = std::enable_if_t<std::is_constructible_v<Callback, Source>>>
    [[nodiscard]] explicit StopCallback(const StopToken& token, Source&& callback)
        : callback_(std::forward<Source>(callback)) {
        if (detail::is_null(callback_)) {
            detail::throw_error(std::invalid_argument("threadpool: a stop's callback is null"));
        }
        start(state_of(token));
    }
    StopCallback(const StopCallback&) = delete;
    StopCallback& operator=(const StopCallback&) = delete;

    /// Waits for a call that is under way on another thread. The callback itself may destroy this.
    ~StopCallback() { cancel(); }

private:
    void call() noexcept override {
        if constexpr (detail::check_not_task<std::invoke_result_t<Callback>>()) {
            static_cast<void>(std::move(callback_)());
        }
    }

    Callback callback_;
};

/// Deduces the callback's type.
template <typename Callback>
StopCallback(StopToken, Callback) -> StopCallback<Callback>;

/// Returns a handle for `where` that holds its pool's end back. While a copy lives, end() and
/// shutdown() wait, and what it submits is accepted. finish() does not wait. If the pool already
/// refuses the caller, the result is `where` as it is. It throws std::bad_alloc.
[[nodiscard]] Executor keep_alive(const Executor& where);

/// What or_else() returns. It is called as its task is.
template <typename Task, typename Dropped>
class [[nodiscard]] OrElse {
    static constexpr bool moves_safely =
        std::is_nothrow_move_constructible_v<Task> && std::is_nothrow_move_constructible_v<Dropped>;

public:
    /// Behaves as or_else().
    OrElse(Task task, Dropped dropped) : task_(std::move(task)), dropped_(std::move(dropped)) {
        if (detail::is_null(task_) || detail::is_null(dropped_)) {
            detail::throw_error(std::invalid_argument("threadpool: or_else has a null function"));
        }
    }

    /// Takes over both functions, so that `other` will call neither.
    OrElse(OrElse&& other) noexcept(moves_safely)  // NOLINT(performance-noexcept-move-constructor)
        : task_(std::move(other.task_)),
          dropped_(std::move(other.dropped_)),
          is_armed_(std::exchange(other.is_armed_, false)) {}
    OrElse& operator=(OrElse&&) = delete;
    ~OrElse() {
        THREADPOOL_DETAIL_TRY {
            if (is_armed_) static_cast<void>(dropped_());
        }
        THREADPOOL_DETAIL_CATCH(...) {
            detail::report_caught_exception(THREADPOOL_DETAIL_LOG_HOOK);
        }
    }

    /// Calls the task. After that, `dropped` is never called.
    template <typename... Args>
    std::invoke_result_t<Task&, Args...> operator()(Args&&... args) {
        is_armed_ = false;
        return std::invoke(task_, std::forward<Args>(args)...);
    }

private:
    Task task_;
    Dropped dropped_;
    bool is_armed_ = true;
};

/// Returns a move-only task that calls `dropped()` if it is destroyed without having run, for any
/// reason. Throws std::invalid_argument for a null function.
template <typename Task, typename Dropped>
OrElse<std::decay_t<Task>, std::decay_t<Dropped>> or_else(Task&& task, Dropped&& dropped) {
    static_assert(std::is_invocable_v<std::decay_t<Dropped>&>,
                  "threadpool: or_else's second function must be callable with no arguments");
    detail::check_result_of<std::decay_t<Dropped>>();
    return {std::forward<Task>(task), std::forward<Dropped>(dropped)};
}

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
