// How a coroutine that is no Task awaits a Future. Needs C++20.
#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include "../base/compiler.hh"
#include "../base/errors.hh"
#include "../future.hh"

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
            state_->clear_result();
            state_->error = std::current_exception();
        }
        THREADPOOL_DETAIL_TRY {
            coroutine.resume();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            report_caught_exception(THREADPOOL_DETAIL_LOG_HOOK);
        }
        return nullptr;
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

}  // namespace threadpool::detail
