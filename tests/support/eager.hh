// A coroutine type that a user might write. It starts at once, and completes a Future.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "threadpool/coroutine.hh"

template <typename T>
struct EagerResult {
    void return_value(T given) { value.emplace(std::move(given)); }
    void deliver(threadpool::Promise<T>& promise) { promise.set_value(std::move(*value)); }

    std::optional<T> value;
};

template <>
struct EagerResult<void> {
    static void return_void() {}
    static void deliver(threadpool::Promise<void>& promise) { promise.set_value(); }
};

template <typename T = void>
struct Eager : threadpool::Future<T> {
    struct promise_type;

    // The frame is destroyed first, so that whoever has the result finds the arguments gone.
    struct Finish : std::suspend_always {
        THREADPOOL_DETAIL_NOINLINE void await_suspend(
            std::coroutine_handle<promise_type> self) const noexcept {
            promise_type ended = std::move(self.promise());
            self.destroy();
            if (ended.error) {
                ended.promise.set_exception(std::move(ended.error));
            } else {
                ended.deliver(ended.promise);
            }
        }
    };

    struct promise_type : EagerResult<T> {
        promise_type() {}  // NOLINT(modernize-use-equals-default): an aggregate gets the arguments
        Eager get_return_object() { return {promise.future()}; }
        std::suspend_never initial_suspend() const noexcept { return {}; }
        Finish final_suspend() const noexcept { return {}; }
        void unhandled_exception() { error = std::current_exception(); }

        threadpool::Promise<T> promise;
        std::exception_ptr error;
    };
};
