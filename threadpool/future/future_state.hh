// What a future shares with whoever completes it.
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

#include "../base/atomic.hh"
#include "../base/cell.hh"
#include "../base/deadline.hh"
#include "../base/errors.hh"
#include "../base/utility.hh"

namespace threadpool::detail {

class FutureState;
class Limiter;

// What happens when a future is ready.
class alignas(8) Continuation {
public:
    // If this makes another future ready, it returns that one's continuation and does not call it.
    // So a chain of any length needs no stack.
    virtual Continuation* resume() noexcept = 0;

    // In place of resume(), if all that would do is submit a task. It runs no user code, and is
    // false if it has done nothing.
    virtual bool try_submit() noexcept { return false; }

    // Resuming it is the last that a task of that limiter will do.
    virtual void on_end_of_task(const Limiter& /*limiter*/) noexcept {}

    // It will be resumed later, when whatever made its source ready may be gone.
    virtual void on_delayed() noexcept {}

    // If resume() goes on with a coroutine's body, this is what the coroutine awaits.
    virtual FutureState* awaited_by_coroutine() noexcept { return nullptr; }

    Continuation* next_deferred = nullptr;
    bool source_failed = false;

protected:
    ~Continuation() = default;
};

// Until one returns null. `first` may be null.
void run_continuations(Continuation* first) noexcept;

// For a continuation that has several to follow it. They run, last first, once it has returned.
void defer_continuation(Continuation& continuation) noexcept;
void run_deferred_continuations() noexcept;

struct Dependency;
class Scheduler;
class Traceable;
class UnreadError;

// It has one consumer, and lives in a cell. Its result is destroyed as soon as it is ready and the
// consumer has gone, so releasing the last reference runs no user code.
class FutureState {
public:
    FutureState(const FutureState&) = delete;
    FutureState& operator=(const FutureState&) = delete;

    // NOLINTNEXTLINE(misc-new-delete-overloads)
    static void operator delete(void* cell) noexcept { release_cell(cell); }

    void retain() noexcept;
    void release() noexcept;

    // For producers. The one that claims it stores the result, and then publishes that.

    enum class Claim : std::uint8_t {
        won,
        taken,      // Another producer was first.
        cancelled,  // The consumer was first, and needs no result.
    };

    Claim claim() noexcept;
    void unclaim() noexcept;
    bool is_cancelled() const noexcept;

    // Returns the continuation, for the caller to run. The state may be gone by then.
    [[nodiscard]] Continuation* publish() noexcept;
    [[nodiscard]] Continuation* publish_and_release() noexcept;

    // For the consumer.

    bool is_ready() const noexcept;

    // Returns false if it is ready, and then nobody will resume `continuation`.
    bool attach(Continuation& continuation) noexcept;

    // The same for a step that only passes the result on. The producer may take that step, to
    // complete it in this state's place.
    bool attach_forwarder(Continuation& step) noexcept;
    Continuation* take_forwarder() noexcept;

    // Undoes attach(). Returns false if the continuation is not attached, or is being resumed.
    bool detach(Continuation& continuation) noexcept;

    // As Future's. Any thread that has a reference may call it.
    void cancel() noexcept;

    // Releases the consumer's reference.
    void abandon() noexcept;

    // These are as Future's.
    void wait();
    bool wait_until(Deadline deadline);

    // That of the calling thread's wait for it.
    TimeBase time_base() noexcept;
    virtual bool sleeps_in_real_time() const noexcept { return false; }

    // As is_ready(), after running the continuations that this thread has put off.
    bool is_ready_after_deferred() noexcept;

    // As is_ready(). If it is false, publish() will unpark this state's address.
    bool is_ready_for_sleeper() noexcept;

    // It is null for a state that depends on nothing which the library can see.
    virtual Traceable* traceable() noexcept { return nullptr; }

    // For a state that is not ready.
    virtual void describe(Dependency& into);

    // Moves a ready state's exception here, or else calls `move_value`.
    void take_result(FutureState& source, FunctionRef<void()> move_value) noexcept;

    // Stores an exception that user code has thrown. It is reported as unhandled if nobody reads
    // it, here or where it is passed on. `pool` and `limiter` may be null.
    void fail_with(std::exception_ptr thrown, Scheduler* pool, Limiter* limiter) noexcept;

    // The same for a Promise's. Setting a Cancelled there is how its owner cancels.
    void fail_by_hand(std::exception_ptr given) noexcept;

    // An exception that no pool has thrown becomes that of the first pool that it passes through.
    void report_through(Scheduler* pool) noexcept;

    // For a state that has read the exception of `source`, and has made it its own.
    void take_report(FutureState& source) noexcept { std::swap(unread, source.unread); }

    // Destroys the value or the exception.
    virtual void clear_result() noexcept = 0;

    // Makes a cancel() do nothing. Call it before any other thread knows of the state.
    void shield() noexcept;

    // A reader takes `error` and leaves null. `unread` is null if the error needs no reader.
    std::exception_ptr error;
    std::shared_ptr<UnreadError> unread;

protected:
    FutureState() noexcept;  // It starts with one reference.
    virtual ~FutureState();

    void clear_error() noexcept {
        if (unread) release_unread();
        error = nullptr;
    }

    // The halves of a Cancellation, for a state that has not been claimed. The first runs no user
    // code, and visits the states that this one waits for.
    virtual void begin_cancel(FunctionRef<void(FutureState&)> visit) noexcept;
    virtual void end_cancel() noexcept;

    // The consumer has gone before the result came.
    virtual void on_abandon() noexcept;

private:
    friend class Cancellation;

    void release_unread() noexcept;

    Atomic<std::uintptr_t> word_{0};        // The continuation, and flags.
    Atomic<std::uintptr_t> references_{0};  // The count, and flags.
    FutureState* next_cancelled_ = nullptr;
    bool has_forwarder_ = false;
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

    // `other` is a State<T> that has a value.
    void move_value_from(FutureState& other) {
        value.emplace(std::move(*static_cast<State&>(other).value));
    }

    // The result of a ready state.
    T take() {
        if (error) std::rethrow_exception(std::exchange(error, nullptr));
        if constexpr (!std::is_void_v<T>) return std::move(*value);
    }

    void clear_result() noexcept override {
        value.reset();
        clear_error();
    }

    std::optional<Stored<T>> value;
};

struct ReleaseState {
    void operator()(FutureState* state) const noexcept { state->release(); }
};

struct AbandonState {
    void operator()(FutureState* state) const noexcept { state->abandon(); }
};

template <typename Derived>
using StatePointer = std::unique_ptr<Derived, ReleaseState>;

// The consumer's reference.
template <typename T>
using Consumer = std::unique_ptr<State<T>, AbandonState>;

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

    template <typename SharedFuture>
    static auto subscribe(const SharedFuture& shared) {
        return shared.subscribe();
    }

    template <typename Future, typename Derived>
    static Future make(StatePointer<Derived> state) noexcept {
        Future future;
        future.state_.reset(state.release());
        return future;
    }
};

}  // namespace threadpool::detail
