// What a future shares with whoever completes it. Defined in src/async/future_state.ipp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "../cell.hh"
#include "../deadline.hh"
#include "../errors.hh"
#include "../function_ref.hh"

namespace threadpool::detail {

// An atomic word that only thread.cc operates on, so that the model checker sees it.
class SharedWord {
public:
    explicit SharedWord(std::uintptr_t value = 0) noexcept;
    SharedWord(const SharedWord&) = delete;
    SharedWord& operator=(const SharedWord&) = delete;
    ~SharedWord();

    auto* operator->() const noexcept;

private:
    alignas(std::uint64_t) mutable std::byte storage_[sizeof(std::uint64_t)];
};

// What happens when a future is ready.
class alignas(8) Continuation {
public:
    // If this makes another future ready, it returns that one's continuation and does not call it.
    // So a chain of any length needs no stack.
    virtual Continuation* resume() noexcept = 0;

    // It will be resumed later, when whatever made its source ready may be gone.
    virtual void on_delayed() noexcept {}

    Continuation* next_deferred = nullptr;
    bool source_failed = false;

protected:
    ~Continuation() = default;
};

// Until one returns null. `first` may be null.
void run_continuations(Continuation* first) noexcept;

// The same protocol for a coroutine, whose resumption can return nothing. If the one at `address`
// ends inside `resume`, what it passes to end_coroutine() is returned.
Continuation* resume_coroutine(void* address, FunctionRef<void()> resume) noexcept;
void end_coroutine(void* address, Continuation* next) noexcept;

class Traceable;

// It has one consumer, and lives in a cell.
class FutureState {
public:
    FutureState(const FutureState&) = delete;
    FutureState& operator=(const FutureState&) = delete;

    // NOLINTNEXTLINE(misc-new-delete-overloads)
    static void operator delete(void* cell) noexcept { release_cell(cell); }

    void retain() noexcept;
    void release() noexcept;

    // For producers. The one that claims it stores the result, and then publishes that.

    bool claim() noexcept;
    void unclaim() noexcept;

    // Returns the continuation, for the caller to run. The state may be gone by then.
    [[nodiscard]] Continuation* publish() noexcept;
    [[nodiscard]] Continuation* publish_and_release() noexcept;

    // For the consumer.

    bool is_ready() const noexcept;

    // False if it is ready, and then nobody will resume `continuation`.
    bool attach(Continuation& continuation) noexcept;

    // These are as Future's. Defined in src/async/future_wait.ipp.
    void wait();
    bool wait_until(Deadline deadline);

    // As is_ready(), after running the continuations that this thread has put off.
    bool is_ready_after_deferred() noexcept;

    // As is_ready(). If it is false, publish() will unpark this state's address.
    bool is_ready_for_sleeper() noexcept;

    // It is null for a state that depends on nothing which the library can see.
    virtual Traceable* traceable() noexcept { return nullptr; }

    std::exception_ptr error;

protected:
    FutureState() noexcept;  // It starts with one reference.
    virtual ~FutureState();

private:
    SharedWord word_;        // It holds the continuation, and flags.
    SharedWord references_;  // Its lowest bit says that the state is claimed.
};

// For a producer that has gone, and for a task that its pool refused.
std::exception_ptr dropped_error() noexcept;
std::exception_ptr refused_error() noexcept;

// A result as an object.
template <typename T>
using Stored = std::conditional_t<
    std::is_void_v<T>, std::monostate,
    std::conditional_t<std::is_reference_v<T>, std::reference_wrapper<std::remove_reference_t<T>>,
                       std::remove_cv_t<T>>>;

template <typename T>
class State : public FutureState {
public:
    // Stores what `function` returns.
    template <typename Function>
    void store(const Function& function) {
        if constexpr (std::is_void_v<T>) {
            static_cast<void>(function());
            value.emplace();
        } else {
            value.emplace(function());
        }
    }

    // The result of a ready state.
    T take() {
        if (error) std::rethrow_exception(std::exchange(error, nullptr));
        if constexpr (!std::is_void_v<T>) return std::move(*value);
    }

    std::optional<Stored<T>> value;
};

struct ReleaseState {
    void operator()(FutureState* state) const noexcept { state->release(); }
};

template <typename Derived>
using StatePointer = std::unique_ptr<Derived, ReleaseState>;

template <typename Derived, typename Cells, typename... Args>
StatePointer<Derived> make_state(const Cells& cells, Args&&... args) {
    CellGuard guard{cells.allocate(sizeof(Derived), alignof(Derived))};
    if (!guard.cell) detail::throw_error(std::bad_alloc());
    StatePointer<Derived> state(::new (guard.cell) Derived(std::forward<Args>(args)...));
    guard.cell = nullptr;
    return state;
}

// The library's way into a Future.
struct FutureAccess {
    template <typename Future>
    static auto& state(Future& future) {
        if (!future.state_) detail::throw_error(std::future_error(std::future_errc::no_state));
        return future.state_;
    }

    template <typename Future, typename Derived>
    static Future make(StatePointer<Derived> state) noexcept {
        Future future;
        future.state_ = std::move(state);
        return future;
    }
};

}  // namespace threadpool::detail
