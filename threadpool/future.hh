/// @file
/// Futures that compose. See docs/future.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <future>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "../threadpool.hh"
#include "base/errors.hh"
#include "future/future_checks.hh"
#include "future/future_gather.hh"
#include "future/future_state.hh"
#include "future/future_step.hh"
#include "future/promise_state.hh"
#include "stop.hh"

namespace threadpool {

template <typename T>
class SharedFuture;

/// A value or an exception that is to come. T may be void, move-only or an lvalue
/// reference.
///
/// One thread at a time may use it. get(), then(), recover() and share() use it up, and any later
/// call but valid() throws std::future_error. Destroying it neither waits nor cancels. An exception
/// that nobody reads is reported as unhandled.
template <typename T>
class Future {
public:
    /// Returns false for a default future, and for one that has been used up.
    [[nodiscard]] bool valid() const noexcept { return state_ != nullptr; }

    /// Returns whether get() would return at once.
    [[nodiscard]] bool ready() const { return Access::state(*this)->is_ready(); }

    /// Returns the value or throws the exception. Inside a pool, it first runs the tasks that this
    /// depends on, if they are that pool's, have not started and are under no limit. A limit's own
    /// task runs that limit's too. docs/waiting.md has the whole rule.
    T get() {
        const auto state = std::move(Access::state(*this));
        state->wait();
        return state->take();
    }

    /// Behaves as get(), but it leaves the result in the future.
    void wait() const { Access::state(*this)->wait(); }

    /// Waits that long at most, and returns whether it is ready. It leaves tasks to the workers,
    /// since one could outlast the timeout.
    template <typename Rep, typename Period>
    [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) const {
        return Access::state(*this)->wait_until(detail::deadline_after(timeout));
    }

    /// Behaves as wait_for(), until that time on its own clock.
    template <typename Clock, typename Duration>
    [[nodiscard]] bool wait_until(std::chrono::time_point<Clock, Duration> time) const {
        detail::FutureState& state = *Access::state(*this);
        return detail::wait_by_clock(time, state.time_base(), [&state](auto deadline) {
            return state.wait_until(deadline);
        });
    }

    /// Submits `function(value)` when there is one; an exception passes through. If the function
    /// returns a Future, the result is that one's. The task goes over a queue's bound.
    template <typename Function, typename = detail::CarriedContext>
    auto then(const Executor& where, Function&& function) {
        if constexpr (detail::check_then<T, Function>()) {
            using Argument = detail::ValueArgument<T>;
            using Result = detail::ResultOf<Argument, std::decay_t<Function>>;
            return continue_with<typename detail::Unwrap<Result>::Type, Argument>(
                where, Trigger::value, std::forward<Function>(function));
        } else {
            return Future<void>();
        }
    }

    /// Does the same for `function(std::exception_ptr)`, which returns a T or a Future<T>. A value
    /// passes through.
    template <typename Function, typename = detail::CarriedContext>
    Future recover(const Executor& where, Function&& function) {
        if constexpr (detail::check_recover<T, Function>()) {
            return continue_with<T, detail::ErrorArgument>(where, Trigger::error,
                                                           std::forward<Function>(function));
        } else {
            return {};
        }
    }

    /// Unless it is ready, the future fails with Cancelled, and so do all that it waits for. Steps
    /// that have not started never do. It fails at once, or if its own function or Task is running,
    /// when that has ended. One thread may call this while another is in a wait that leaves the
    /// result.
    void cancel() const {
        detail::FutureState& state = *Access::state(*this);
        state.cancel();
    }

    /// Turns it into a future that any number may read.
    [[nodiscard]] SharedFuture<T> share();

private:
    using Access = detail::FutureAccess;
    using Trigger = detail::Step::Trigger;
    friend Access;

    template <typename Next, typename Argument, typename Function,
              typename = detail::CarriedContext>
    Future<Next> continue_with(const Executor& where, Trigger trigger, Function&& function) {
        auto& source = Access::state(*this);
        auto step = detail::make_state<detail::StepOf<Next, Argument, std::decay_t<Function>>>(
            scheduler_of(where), std::forward<Function>(function));
        step->follow(where, *source.release(), trigger);
        return Access::make<Future<Next>>(std::move(step));
    }

    detail::Consumer<T> state_;
};

/// Completes a Future by hand. Threads may race to set it: one wins, and the rest throw
/// std::future_error. If it is destroyed unset, the future gets std::future_errc::broken_promise.
/// Once the future has been cancelled, the first result is ignored.
template <typename T>
class Promise {
public:
    Promise() : state_(detail::make_state<detail::PromiseState<T>>(detail::Cells{})) {}

    /// Takes the state of the other promise, which then has none.
    Promise(Promise&&) noexcept = default;

    /// Breaks this promise if it is unset, and takes the state of `other`.
    Promise& operator=(Promise&& other) noexcept {
        Promise old(std::move(other));
        std::swap(state_, old.state_);
        std::swap(has_future_, old.has_future_);
        return *this;
    }
    ~Promise() {
        if (!state_ || state_->claim() != Claim::won) return;
        state_->error = detail::dropped_error();
        detail::run_continuations(state_->publish());
    }

    /// Returns its future. A second call is a std::future_error.
    [[nodiscard]] Future<T> future() {
        detail::State<T>& state = checked_state();
        if (std::exchange(has_future_, true)) {
            detail::throw_error(std::future_error(std::future_errc::future_already_retrieved));
        }
        state.retain();
        return detail::FutureAccess::make<Future<T>>(
            detail::StatePointer<detail::State<T>>(&state));
    }

    /// Stops when the future is cancelled. It throws std::bad_alloc.
    [[nodiscard]] StopToken stop_token() const { return checked_state().stop.token(*state_); }

    /// Makes the future ready with `value`. If the value's constructor throws, the promise is still
    /// unset.
    template <typename Value = T,
              typename = std::enable_if_t<std::is_convertible_v<Value, detail::Stored<T>>>>
    void set_value(Value&& value) {
        set([&value](detail::State<T>& state) { state.value.emplace(std::forward<Value>(value)); });
    }

    /// Makes a Future<void> ready.
    template <typename Void = T, typename = std::enable_if_t<std::is_void_v<Void>>>
    void set_value() {
        set([](detail::State<T>& state) { state.value.emplace(); });
    }

    /// Makes the future fail with `error`. A null one is a std::invalid_argument.
    void set_exception(std::exception_ptr error) {
        if (!error)
            detail::throw_error(std::invalid_argument("threadpool: set_exception's error is null"));
        set([&error](detail::State<T>& state) { state.fail_by_hand(std::move(error)); });
    }

private:
    using Claim = detail::FutureState::Claim;

    detail::PromiseState<T>& checked_state() const {
        if (!state_) detail::throw_error(std::future_error(std::future_errc::no_state));
        return *state_;
    }

    // The future's owner may destroy the promise as soon as the result is published.
    template <typename Store>
    void set(Store store) {
        detail::State<T>& state = checked_state();
        const Claim claim = state.claim();
        if (claim == Claim::cancelled) return;
        if (claim == Claim::taken)
            detail::throw_error(std::future_error(std::future_errc::promise_already_satisfied));
        detail::ScopeExit if_failed([&state] { state.unclaim(); });
        store(state);
        if_failed.cancel();
        detail::run_continuations(state.publish());
    }

    detail::StatePointer<detail::PromiseState<T>> state_;
    bool has_future_ = false;
};

namespace detail {

template <typename Function, typename... Args>
using SpawnResult = typename BoundCallOf<Function, Args...>::Result;

// Whether spawn() is that of task.hh.
template <typename Function, typename... Args>
inline constexpr bool spawns_task =
    is_task<std::decay_t<Function>> || is_task<SpawnResult<Function, Args...>>;

}  // namespace detail

/// Submits `function(args...)`, which it copies or moves as std::async does. It waits for room as
/// enqueue does. A refused task is a std::runtime_error in the future, and a dropped one a broken
/// promise. If the function returns a Future, the result is that one's.
template <typename Function, typename... Args,
          typename = std::enable_if_t<!detail::spawns_task<Function, Args...>>,
          typename = detail::CarriedContext>
auto spawn(const Executor& where, Function&& function, Args&&... args) {
    if constexpr (detail::check_call<Function, Args...>()) {
        using Call = detail::BoundCallOf<Function, Args...>;
        using T = typename detail::Unwrap<detail::ResultOf<detail::NoArgument, Call>>::Type;
        auto step = detail::make_state<detail::StepOf<T, detail::NoArgument, Call>>(
            scheduler_of(where), std::in_place, std::forward<Function>(function),
            std::forward<Args>(args)...);
        step->submit(where);
        return detail::FutureAccess::make<Future<T>>(std::move(step));
    } else {
        return Future<void>();
    }
}

/// What when_any() gives: which future was first, and its value.
template <typename T>
struct Indexed {
    /// The future's place in the vector.
    std::size_t index;

    /// Its result.
    T value;
};

/// What when_any() gives for futures that have no value.
template <>
struct Indexed<void> {
    /// The future's place in the vector.
    std::size_t index;
};

namespace detail {

// `for_each(visit)` visits the futures. If this throws, they are as they were.
template <typename T, typename ForEach, typename Collect>
Future<T> gather(Gather::Mode mode, ForEach for_each, Collect collect) {
    std::size_t count = 0;
    for_each([&count](auto& future) {
        FutureAccess::state(future);  // It throws for a future that has been used up.
        ++count;
    });
    auto state = make_state<GatherOf<T, Collect>>(Cells{}, mode, count, collect);
    std::size_t index = 0;
    for_each(
        [&](auto& future) { state->set_input(index++, *FutureAccess::state(future).release()); });
    state->start();
    return FutureAccess::make<Future<T>>(std::move(state));
}

template <typename T, typename Input, typename Collect>
Future<T> gather_vector(Gather::Mode mode, std::vector<Input> futures, Collect collect) {
    const auto for_each = [&futures](auto visit) {
        for (Input& future : futures) visit(future);
    };
    return detail::gather<T>(mode, for_each, collect);
}

template <typename Tuple, typename... T, std::size_t... index>
Tuple take_each([[maybe_unused]] const Gather& inputs, std::index_sequence<index...> /*indices*/) {
    (static_cast<void>(inputs.take<T>(index)), ...);  // So that the first exception is thrown.
    return Tuple(inputs.take<T>(index)...);
}

}  // namespace detail

/// Returns a future that is ready when all are. It has their values, with a std::monostate for each
/// void, or else the exception of the first in the list that has one.
template <typename... T>
[[nodiscard]] auto when_all(Future<T>&&... futures) {
    using Tuple = std::tuple<std::conditional_t<std::is_void_v<T>, std::monostate, T>...>;
    return detail::gather<Tuple>(
        detail::Gather::Mode::all, [&]([[maybe_unused]] auto visit) { (visit(futures), ...); },
        [](const detail::Gather& inputs, std::size_t /*first*/) {
            return detail::take_each<Tuple, T...>(inputs, std::index_sequence_for<T...>());
        });
}

/// Does the same as a vector, of std::reference_wrapper for references. For void it is a
/// Future<void>.
template <typename T>
[[nodiscard]] auto when_all(std::vector<Future<T>>&& futures) {
    using Values = std::vector<detail::Stored<T>>;
    return detail::gather_vector<std::conditional_t<std::is_void_v<T>, void, Values>>(
        detail::Gather::Mode::all, std::move(futures),
        [](const detail::Gather& inputs, std::size_t /*first*/) {
            Values values;
            values.reserve(inputs.size());
            for (std::size_t i = 0; i < inputs.size(); ++i) values.push_back(inputs.take<T>(i));
            return values;
        });
}

/// Returns a future that is ready when the first is, with its value or its exception. The others go
/// on, and their results are dropped. A sleep among them is freed. It throws std::invalid_argument
/// if there is none.
template <typename T>
[[nodiscard]] Future<Indexed<T>> when_any(std::vector<Future<T>>&& futures) {
    if (futures.empty())
        detail::throw_error(std::invalid_argument("threadpool: when_any needs a future"));
    return detail::gather_vector<Indexed<T>>(
        detail::Gather::Mode::any, std::move(futures),
        [](const detail::Gather& inputs, std::size_t first) {
            if constexpr (std::is_void_v<T>) {
                inputs.take<T>(first);
                return Indexed<T>{first};
            } else {
                return Indexed<T>{first, inputs.take<T>(first)};
            }
        });
}

/// Turns any other arguments into one short error.
template <typename First, typename... Rest,
          typename = std::enable_if_t<!detail::are_inputs<First, Rest...>>>
auto when_all(First&& /*first*/, Rest&&... /*rest*/) {
    return detail::refuse_inputs<Future<void>, First, Rest...>();
}

/// Turns any other arguments into one short error.
template <typename... Given, typename = std::enable_if_t<!detail::is_vector_of_futures<Given...>>>
auto when_any(Given&&... /*given*/) {
    return detail::refuse_inputs<Future<void>, Given...>();
}

}  // namespace threadpool

#include "shared_future.hh"
