// A Future as what a coroutine awaits, and as what it returns. Needs C++20.
#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include "../../future.hh"
#include "../compiler.hh"
#include "../errors.hh"

namespace threadpool::detail {

template <typename T, typename = CarriedContext>
class FutureAwaiter final : private Continuation {
public:
    explicit FutureAwaiter(Consumer<T> state) noexcept : state_(std::move(state)) {}

    bool await_ready() const noexcept { return state_->is_ready(); }

    THREADPOOL_DETAIL_NOINLINE bool await_suspend(std::coroutine_handle<> coroutine) {
        coroutine_ = coroutine;
        if constexpr (!std::is_empty_v<CarriedContext>)
            context_ = std::make_unique<CarriedContext>();
        return state_->attach(*this);
    }

    T await_resume() { return state_->take(); }

private:
    // The coroutine destroys `this` as it goes on.
    Continuation* resume() noexcept override {
        const std::coroutine_handle<> coroutine = coroutine_;
        const std::unique_ptr<CarriedContext> context = std::move(context_);
        THREADPOOL_DETAIL_TRY {
            if (context) context->enter();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            state_->error = std::current_exception();
        }
        return resume_coroutine(coroutine.address(), [coroutine] {
            THREADPOOL_DETAIL_TRY {
                coroutine.resume();
            }
            THREADPOOL_DETAIL_CATCH(...) {
                L_EXC("ERROR: A coroutine that awaited a future threw an exception");
            }
        });
    }

    FutureState* awaited_by_coroutine() noexcept override { return state_.get(); }

    Consumer<T> state_;
    std::coroutine_handle<> coroutine_;
    std::unique_ptr<CarriedContext> context_;
};

// `Awaiter` awaits a subscriber. The value lasts at least as long as this does.
template <typename T, typename Awaiter>
class SharedAwaiter {
public:
    template <typename... Args>
    explicit SharedAwaiter(const SharedFuture<T>& shared, Args&&... args)
        : awaiter_(std::forward<Args>(args)..., subscriber_of(shared)), shared_(shared) {}

    bool await_ready() const noexcept { return awaiter_.await_ready(); }

    THREADPOOL_DETAIL_NOINLINE auto await_suspend(std::coroutine_handle<> coroutine) {
        return awaiter_.await_suspend(coroutine);
    }

    typename SharedFuture<T>::Reference await_resume() {
        awaiter_.await_resume();
        return shared_.get();
    }

private:
    static Consumer<SharedHandle> subscriber_of(const SharedFuture<T>& shared) {
        auto subscriber = FutureAccess::subscribe(shared);
        return std::move(FutureAccess::state(subscriber));
    }

    Awaiter awaiter_;
    SharedFuture<T> shared_;
};

// A cancel fails the future at once, and the coroutine goes on.
template <typename T>
class FuturePromiseBase {
public:
    FuturePromiseBase() = default;
    FuturePromiseBase(const FuturePromiseBase&) = delete;
    FuturePromiseBase& operator=(const FuturePromiseBase&) = delete;

    // The state is still here only if something else has destroyed the suspended frame.
    ~FuturePromiseBase() {
        if (!state_ || !owns_result()) return;
        state_->error = dropped_error();
        run_continuations(state_->publish());
    }

    Future<T> get_return_object() noexcept {
        state_->retain();
        return FutureAccess::make<Future<T>>(StatePointer<State<T>>(state_.get()));
    }

    std::suspend_never initial_suspend() const noexcept { return {}; }
    void unhandled_exception() {
        std::exception_ptr error = caught_exception();
        if (owns_result()) state_->error = std::move(error);
    }

    auto final_suspend() noexcept {
        struct Publish : std::suspend_always {
            THREADPOOL_DETAIL_NOINLINE void await_suspend(
                std::coroutine_handle<> coroutine) const noexcept {
                FutureState* const ended = state;
                coroutine.destroy();
                end_coroutine(coroutine.address(), ended ? ended->publish_and_release() : nullptr);
            }

            FutureState* state;
        };
        return Publish{{}, owns_result() ? state_.release() : nullptr};
    }

protected:
    bool owns_result() noexcept {
        return owns_result_ = owns_result_ || state_->claim() == FutureState::Claim::won;
    }

    StatePointer<State<T>> state_ = make_state<State<T>>(Cells{});

private:
    bool owns_result_ = false;
};

template <typename T>
struct FuturePromise : FuturePromiseBase<T> {
    template <typename Value = T,
              typename = std::enable_if_t<std::is_convertible_v<Value, Stored<T>>>>
    void return_value(Value&& value) {
        if (this->owns_result()) this->state_->value.emplace(std::forward<Value>(value));
    }
};

template <>
struct FuturePromise<void> : FuturePromiseBase<void> {
    void return_void() noexcept {
        if (owns_result()) state_->value.emplace();
    }
};

}  // namespace threadpool::detail
