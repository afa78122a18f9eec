// The call behind spawn(), then() and recover().
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "../base/errors.hh"
#include "../base/revocation.hh"
#include "../executor.hh"
#include "../pool/task_context.hh"
#include "../waiting/awaited.hh"
#include "future_state.hh"
#include "traceable.hh"

namespace threadpool {

template <typename T>
class Future;

namespace detail {

class Submission;
class Unwrapper;

// Submits a call when its source is ready, and completes a state with the result. Whoever claims
// the step makes the call: the worker that gets its proxy, or a thread that is waiting for it.
class Step : public Awaited, private Continuation, public Traceable {
public:
    class Task;

    // What the call is for. Any other result of the source passes through.
    enum class Trigger : std::uint8_t { value, error };

    // Call one of these, once. `source` comes with its consumer's reference.
    void submit(const Executor& where) noexcept;
    void follow(const Executor& where, FutureState& source, Trigger trigger) noexcept;

    // Runs a step that is submitted and under no limit, or drops it if `runner` is null. It does
    // nothing if another thread is first.
    void run_for_waiter(Runner* runner);

    virtual FutureState& state() noexcept = 0;

    std::uint64_t watched_id() const noexcept final { return watched_id_; }

    bool is_successor() const noexcept final { return is_successor_; }

    // These are alive while the step is submitted.
    Scheduler* pool() const noexcept { return pool_; }
    Limiter* limiter() const noexcept { return limiter_; }

protected:
    // What a step may have to keep until its source is ready.
    struct Kept {
        SchedulerHandle where;
        std::shared_ptr<const Origin> origin;
    };

    Step() noexcept;
    ~Step() override;

    // The caller gives the step a reference to its state.
    void aim_at(const SchedulerHandle& where, Priority priority) noexcept;

    // For a step that other threads may know of already. If this is false, the pool has refused it,
    // and the caller must call refuse().
    bool offer(const SchedulerHandle& where, IfFull if_full, const Origin* origin) noexcept;
    Continuation* refuse() noexcept;
    void on_end_of_task(const Limiter& limiter) noexcept final;

private:
    class TokenListener;

    // Stores the result, or returns the state of a future that will have it.
    virtual FutureState* call(FutureState* source) = 0;

    // Stores the value of a state of the same type.
    virtual void adopt(FutureState& other) = 0;

    virtual void destroy_call() noexcept = 0;

    // Whether call() may return a state.
    virtual bool may_unwrap() const noexcept = 0;

    // Room for a Kept. Most steps need none, so it lies beyond the cache lines that they use.
    virtual void* room_to_keep() noexcept = 0;

    // Each of these takes over one reference to the state. So does submit_late().
    void run(Runner& runner, ErasedTask& proxy) final;
    void drop(ErasedTask& proxy) noexcept final;
    void shed(ErasedTask& proxy, std::exception_ptr (*reason)() noexcept) noexcept final;
    void discard(std::exception_ptr (*reason)() noexcept) noexcept;
    Continuation* resume() noexcept final;
    bool try_submit() noexcept final;
    void on_delayed() noexcept final;
    Continuation* submit_late() noexcept;
    Continuation* execute();
    Continuation* unwrap(FutureState& inner) noexcept;
    Continuation* skip_call(const Kept& kept) noexcept;
    Continuation* pass_through() noexcept;
    Continuation* fail(std::exception_ptr error) noexcept;
    Continuation* conclude() noexcept;

    bool is_completed_inside(FutureState& source) const noexcept;
    bool is_triggered() const noexcept;
    bool offer_proxy(const SchedulerHandle& where, IfFull if_full) noexcept;
    bool push_counted_proxy(Submission& submission) noexcept;
    void cancel_and_release() noexcept;
    Kept take_kept() noexcept;
    QueuedTask make_proxy() noexcept;
    Unwrapper wrap_if_watched(const SchedulerHandle& where, const Origin* origin) noexcept;
    void unwatch(const Unwrapper& unwrapper) noexcept;
    ErasedTask take_task() noexcept;
    void visit_waits(FunctionRef<void(Wait&)> visit) noexcept final;
    bool may_do_without_inputs(Stage stage) const noexcept final;
    bool needs_threads(Stage stage) const noexcept final;
    void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) final;
    void add_details(Stage stage, Dependency& into) const final;

    FutureState* source() const noexcept;
    void set_source(FutureState* source) noexcept;

    bool listen(const SchedulerHandle& where) noexcept;
    void stop_listening() noexcept;
    bool excuses(const std::exception_ptr& error) const noexcept;
    void on_cancelled() noexcept final;
    void on_abandoned() noexcept final;

    Trigger trigger_ = Trigger::value;
    bool has_kept_ = false;
    bool is_on_real_pool_ = false;
    bool is_successor_ = false;
    Scheduler* pool_ = nullptr;
    Atomic<FutureState*> source_{nullptr};  // The step has its consumer's reference.
    ErasedTask* watched_ = nullptr;         // A cell holds the task if an inspector has wrapped it.
    Limiter* limiter_ = nullptr;
    Priority priority_;
    Revocation revocation_;
    TokenListener* listener_ = nullptr;  // It is in a cell, if the handle has a token.
    std::uint64_t watched_id_ = 0;
};

template <typename Result>
struct Unwrap {
    static constexpr bool is_future = false;
    using Type = std::conditional_t<std::is_lvalue_reference_v<Result>, Result,
                                    std::remove_cv_t<std::remove_reference_t<Result>>>;
};

template <typename T>
struct Unwrap<Future<T>> {
    static constexpr bool is_future = true;
    using Type = T;
};

template <typename T>
struct Unwrap<Future<T>&&> : Unwrap<Future<T>> {};

// The ways to pass a source's result to a function.

struct NoArgument {
    template <typename Function>
    static decltype(auto) call(Function& function, FutureState* /*source*/) {
        return std::invoke(std::move(function));
    }
};

template <typename T>
struct ValueArgument {
    template <typename Function>
    static decltype(auto) call(Function& function, FutureState* source) {
        return std::invoke(std::move(function),
                           static_cast<T&&>(*static_cast<State<T>*>(source)->value));
    }
};

template <>
struct ValueArgument<void> : NoArgument {};

struct ErrorArgument {
    template <typename Function>
    static decltype(auto) call(Function& function, FutureState* source) {
        return std::invoke(std::move(function), std::exchange(source->error, nullptr));
    }
};

template <typename Argument, typename Function>
using ResultOf = decltype(Argument::call(std::declval<Function&>(), nullptr));

// The state, the step and the function, in one allocation.
template <typename T, typename Argument, typename Function, typename = CarriedContext>
class StepOf final : public State<T>, public Step {
public:
    template <typename... Given>
    explicit StepOf(Given&&... given)
        : call_(std::in_place, std::in_place, std::forward<Given>(given)...) {}

private:
    FutureState& state() noexcept override { return *this; }
    Traceable* traceable() noexcept override { return this; }
    void destroy_call() noexcept override { call_.reset(); }
    bool may_unwrap() const noexcept override {
        return Unwrap<ResultOf<Argument, Function>>::is_future;
    }
    void* room_to_keep() noexcept override { return room_; }

    FutureState* call(FutureState* source) override {
        call_->context.enter();
        if (detail::is_null(call_->function)) detail::throw_error(std::bad_function_call());
        const auto invoke = [&]() -> decltype(auto) {
            return Argument::call(call_->function, source);
        };
        if constexpr (Unwrap<ResultOf<Argument, Function>>::is_future) {
            Future<T> inner = invoke();
            return FutureAccess::state(inner).release();
        } else {
            this->store(invoke);
            return nullptr;
        }
    }

    void adopt(FutureState& other) override { this->move_value_from(other); }

    std::optional<CallInContext<Function>> call_;
    alignas(Kept) std::byte room_[sizeof(Kept)];
};

}  // namespace detail
}  // namespace threadpool
