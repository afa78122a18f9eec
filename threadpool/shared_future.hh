/// @file
/// A future that any number may read. threadpool/future.hh includes this. See
/// docs/future.md.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <future>
#include <type_traits>
#include <utility>

#include "future.hh"
#include "future/promise_state.hh"

namespace threadpool {

/// What Future::share() returns. Copies share one result, which no call uses up. Threads
/// may call the const methods at once. On one that is not valid, they throw std::future_error.
template <typename T>
class SharedFuture {
public:
    /// It is `const T&`, or T itself for void and for a reference.
    using Reference =
        std::conditional_t<std::is_void_v<T>, void, std::add_lvalue_reference_t<const T>>;

    /// Returns false for a default one, or one that has been moved from.
    [[nodiscard]] bool valid() const noexcept { return static_cast<bool>(handle_); }

    /// Returns whether get() would return at once.
    [[nodiscard]] bool ready() const { return checked().is_ready(); }

    /// Behaves as Future::get(), but the value stays until the last copy has gone.
    Reference get() const {
        wait();
        return value_of(handle_);
    }

    /// Behaves as Future::wait().
    void wait() const {
        if (!ready()) subscribe().wait();
    }

    /// Behaves as Future::wait_for().
    template <typename Rep, typename Period>
    [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) const {
        return ready() || subscribe().wait_for(timeout);
    }

    /// Behaves as Future::wait_until().
    template <typename Clock, typename Duration>
    [[nodiscard]] bool wait_until(std::chrono::time_point<Clock, Duration> time) const {
        return ready() || subscribe().wait_until(time);
    }

    /// Behaves as Future::then(), with a Reference for the function. Cancelling its future leaves
    /// the other readers alone.
    template <typename Function, typename = detail::CarriedContext>
    auto then(const Executor& where, Function&& function) const {
        if constexpr (detail::check_then<Reference, Function>()) {
            return subscribe().then(where,
                                    Read<std::decay_t<Function>>{std::forward<Function>(function)});
        } else {
            return Future<void>();
        }
    }

    /// Behaves as Future::recover(), and copies the value.
    template <typename Function, typename = detail::CarriedContext>
    Future<T> recover(const Executor& where, Function&& function) const {
        return future().recover(where, std::forward<Function>(function));
    }

    /// Returns one more reader, with a copy of the value, for when_all(), when_any() or a timeout.
    [[nodiscard]] Future<T> future() const {
        Future<detail::SharedHandle> reader = subscribe();
        return detail::gather<T>(
            detail::Gather::Mode::all, [&reader](auto visit) { visit(reader); },
            [](const detail::Gather& inputs, std::size_t /*first*/) -> T {
                return value_of(inputs.take<detail::SharedHandle>(0));
            });
    }

    /// Unless it is ready, this copy fails with Cancelled. Other readers go on. If there are none,
    /// the future that was shared is cancelled.
    void cancel() {
        if (ready()) return;
        Promise<T> stand_in;
        SharedFuture cancelled = stand_in.future().share();
        stand_in.set_exception(detail::cancelled_error());
        std::swap(handle_, cancelled.handle_);
        cancelled.handle_.leave(true);
    }

private:
    friend class Future<T>;
    friend struct detail::FutureAccess;

    template <typename Function>
    struct Read {
        decltype(auto) operator()(const detail::SharedHandle& reader) {
            if (detail::is_null(function)) detail::throw_error(std::bad_function_call());
            if constexpr (std::is_void_v<T>) {
                return std::invoke(std::move(function));
            } else {
                return std::invoke(std::move(function), value_of(reader));
            }
        }

        Function function;
    };

    static Reference value_of(const detail::SharedHandle& reader) {
        [[maybe_unused]] const auto& source = static_cast<detail::State<T>&>(reader.source());
        if constexpr (!std::is_void_v<T>) return *source.value;
    }

    const detail::SharedHandle& checked() const {
        if (!handle_) detail::throw_error(std::future_error(std::future_errc::no_state));
        return handle_;
    }

    Future<detail::SharedHandle> subscribe() const {
        return detail::FutureAccess::make<Future<detail::SharedHandle>>(checked().subscribe());
    }

    detail::SharedHandle handle_;
};

template <typename T>
SharedFuture<T> Future<T>::share() {
    auto& state = Access::state(*this);
    SharedFuture<T> shared;
    shared.handle_ = detail::SharedHandle(*state);
    static_cast<void>(state.release());
    return shared;
}

}  // namespace threadpool
