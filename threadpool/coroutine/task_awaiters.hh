// How a Task awaits all but another Task. Needs C++20.
#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "../base/compiler.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../stop.hh"
#include "task_run.hh"

namespace threadpool::detail {

// What the frames of one spawned Task share.
class TaskFrames : public TaskRun {
public:
    void throw_if_interrupted() const {
        if (is_interrupted()) detail::throw_error(Cancelled());
    }

    std::coroutine_handle<> suspended;  // The run goes on with this frame after a suspension.
    std::coroutine_handle<> next;       // It goes on with this one at once, unless it is null.
    unsigned depth = 0;                 // This many children are running inside their parents.
};

// An interrupt cancels the state. If its result came first, the Task still gets that, or the result
// would be lost to both sides.
template <typename T>
class StateAwaiter : public std::suspend_always {
public:
    StateAwaiter(TaskFrames& frames, std::coroutine_handle<> self, Consumer<T> state) noexcept
        : frames_(frames),
          self_(self),
          state_(std::move(state)),
          is_late_(frames.is_interrupted()) {}

    bool await_ready() const noexcept {
        if (state_->is_ready()) return true;
        frames_.suspended = self_;
        frames_.wait_for(*state_);
        return false;
    }

    T await_resume() {
        if (is_late_ || frames_.is_stranded()) detail::throw_error(Cancelled());
        return state_->take();
    }

private:
    TaskFrames& frames_;
    std::coroutine_handle<> self_;
    Consumer<T> state_;
    bool is_late_;  // The Task was interrupted before this co_await.
};

class HopAwaiter : public std::suspend_always {
public:
    HopAwaiter(TaskFrames& frames, std::coroutine_handle<> self) noexcept : frames_(frames) {
        frames.suspended = self;
    }

    void await_resume() const { frames_.throw_if_interrupted(); }

private:
    TaskFrames& frames_;
};

struct ExecutorAwaiter : std::suspend_never {
    Executor await_resume() const noexcept { return frames.executor(); }

    TaskFrames& frames;
};

// Takes the result of another library's awaiter.
class ResultTaker {
public:
    virtual void take_result() noexcept = 0;

protected:
    ~ResultTaker() = default;
};

// The coroutine that another library's awaiter gets in the Task's place. When it is resumed, it has
// the result taken, and makes a state ready. If it is destroyed instead, it fails that state.
struct Relay {
    struct promise_type {
        promise_type(FutureState& signal, ResultTaker& /*taker*/) noexcept : state(signal) {
            state.retain();
        }
        promise_type(const promise_type&) = delete;
        promise_type& operator=(const promise_type&) = delete;
        ~promise_type() {
            if (!has_run) state.error = dropped_error();
            run_continuations(state.publish_and_release());
        }

        Relay get_return_object() noexcept {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() noexcept { has_run = true; }
        void unhandled_exception() const noexcept { std::terminate(); }

        FutureState& state;
        bool has_run = false;
    };

    THREADPOOL_DETAIL_COROUTINE static Relay to(FutureState& /*signal*/, ResultTaker& taker) {
        taker.take_result();
        co_return;
    }

    std::coroutine_handle<promise_type> handle;
};

// The awaiter that the language would use. It is a reference if the awaitable is its own.
template <typename Awaitable>
decltype(auto) awaiter_of(Awaitable&& awaitable) {
    if constexpr (requires { std::declval<Awaitable>().operator co_await(); }) {
        return std::forward<Awaitable>(awaitable).operator co_await();
    } else if constexpr (requires { operator co_await(std::declval<Awaitable>()); }) {
        return operator co_await(std::forward<Awaitable>(awaitable));
    } else {
        return static_cast<std::remove_reference_t<Awaitable>&>(awaitable);
    }
}

// The language calls await_resume() inside the resume() that ends a wait, and an awaiter's result
// may live no longer than that. So it is taken there, and kept until the Task is back on its
// executor.
//
// Such a wait cannot be cancelled. A Task that is interrupted meanwhile throws once it is over.
template <typename Awaitable>
class ForeignAwaiter final : private ResultTaker {
    using Awaiter = decltype(detail::awaiter_of(std::declval<Awaitable>()));
    using Given = decltype(std::declval<Awaiter&>().await_resume());
    using Result =
        std::conditional_t<std::is_lvalue_reference_v<Given>, Given, std::remove_cvref_t<Given>>;

    static_assert(std::is_move_constructible_v<Stored<Result>>,
                  "threadpool: a Task can await only a result that can be moved, since it takes "
                  "that back to its executor");

public:
    ForeignAwaiter(TaskFrames& frames, std::coroutine_handle<> self, Awaitable&& awaitable)
        : frames_(frames),
          self_(self),
          awaiter_(detail::awaiter_of(std::forward<Awaitable>(awaitable))) {}

    bool await_ready() { return static_cast<bool>(awaiter_.await_ready()); }

    THREADPOOL_DETAIL_NOINLINE void await_suspend(std::coroutine_handle<> /*self*/) {
        auto signal = make_state<State<void>>(Cells{});
        signal->shield();
        signal_.reset(signal.release());
        const auto relay = Relay::to(*signal_, *this).handle;
        ScopeExit if_failed([relay] { relay.destroy(); });
        const std::coroutine_handle<> to_resume = hand_over(relay);
        if_failed.cancel();
        if (to_resume) to_resume.resume();
        frames_.suspended = self_;
        frames_.wait_for(*signal_);
    }

    Result await_resume() {
        if (!signal_) return awaiter_.await_resume();
        signal_->take();
        if (is_late_ || frames_.is_stranded()) detail::throw_error(Cancelled());
        if (error_) std::rethrow_exception(error_);
        if constexpr (!std::is_void_v<Result>) return std::move(*value_);
    }

private:
    void take_result() noexcept override {
        is_late_ = frames_.is_interrupted();
        THREADPOOL_DETAIL_TRY {
            if constexpr (std::is_void_v<Result>) {
                awaiter_.await_resume();
            } else {
                value_.emplace(awaiter_.await_resume());
            }
        }
        THREADPOOL_DETAIL_CATCH(...) {
            error_ = std::current_exception();
        }
    }
    // Returns the coroutine that is to be resumed now, or null.
    std::coroutine_handle<> hand_over(std::coroutine_handle<Relay::promise_type> relay) {
        using Next = decltype(awaiter_.await_suspend(relay));
        if constexpr (std::is_void_v<Next>) {
            awaiter_.await_suspend(relay);
            return nullptr;
        } else if constexpr (std::is_same_v<Next, bool>) {
            return awaiter_.await_suspend(relay) ? std::coroutine_handle<>() : relay;
        } else {
            return awaiter_.await_suspend(relay);
        }
    }

    TaskFrames& frames_;
    std::coroutine_handle<> self_;
    Awaiter awaiter_;
    Consumer<void> signal_;  // It is null if there was no wait.
    std::optional<Stored<Result>> value_;
    std::exception_ptr error_;
    bool is_late_ = false;  // The Task was interrupted before the result came.
};

}  // namespace threadpool::detail
