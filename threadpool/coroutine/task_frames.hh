// A Task's frames, and their promises. Needs C++20.
#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../coroutine.hh"
#include "../pool/task_context.hh"
#include "task_awaiters.hh"

namespace threadpool {

template <typename T>
class Task;

/// What current_executor() returns, to be awaited in a Task.
struct [[nodiscard]] CurrentExecutor {};

namespace detail {

template <typename T>
class ChildAwaiter;

template <typename T>
inline constexpr bool is_task<Task<T>> = true;

template <typename Awaitable>
inline constexpr bool can_be_shielded = is_task<Awaitable>;
template <typename T>
inline constexpr bool can_be_shielded<Future<T>> = true;
template <typename T>
inline constexpr bool can_be_shielded<SharedFuture<T>> = true;

// What shield() returns. `Awaitable` is a reference if it was given an lvalue.
template <typename Awaitable>
class [[nodiscard]] Shielded {
public:
    explicit Shielded(Awaitable&& given) : awaitable(std::forward<Awaitable>(given)) {}

    Awaitable awaitable;
};

// Shields a Task from its construction until end(), or until a throw destroys it.
class Shield {
public:
    explicit Shield(TaskFrames& frames) noexcept : frames_(&frames) { frames.begin_shield(); }
    Shield(const Shield&) = delete;
    Shield& operator=(const Shield&) = delete;
    ~Shield() { end(); }

    void end() noexcept {
        if (frames_) frames_->end_shield();
        frames_ = nullptr;
    }

private:
    TaskFrames* frames_;
};

// The shield begins before the inner awaiter is made, since that may throw for an interrupt. It
// ends with the co_await, though this lasts to the end of the statement.
template <typename Inner>
class ShieldAwaiter : public std::suspend_always {
public:
    template <typename Make>
    ShieldAwaiter(TaskFrames& frames, const Make& make_inner)
        : shield_(frames), inner_(make_inner()) {}

    bool await_ready() { return inner_.await_ready(); }

    decltype(auto) await_resume() {
        const ScopeExit afterwards([this] { shield_.end(); });
        return inner_.await_resume();
    }

private:
    Shield shield_;
    Inner inner_;
};

class TaskPromiseBase {
public:
    static void* operator new(std::size_t size) {
        return allocate_frame(size);
    }  // NOLINT(misc-new-delete-overloads)
    static void operator delete(void* frame, std::size_t size) noexcept { free_frame(frame, size); }

    std::suspend_always initial_suspend() const noexcept { return {}; }
    void unhandled_exception() { error = caught_exception(); }

    std::suspend_always final_suspend() const noexcept {
        frames->next = parent;
        return {};
    }

    // Every co_await in a Task comes here, which is what brings it back to its executor.
    template <typename Awaitable>
    auto await_transform(Awaitable&& awaitable) {
        return awaiter_for(std::forward<Awaitable>(awaitable),
                           std::type_identity<std::remove_cvref_t<Awaitable>>());
    }

    TaskFrames* frames = nullptr;
    std::coroutine_handle<> self;
    std::coroutine_handle<> parent;  // It is null for the Task that was spawned.
    std::exception_ptr error;

private:
    template <typename T>
    using Tag = std::type_identity<T>;

    template <typename Given, typename T>
    ChildAwaiter<T> awaiter_for(Given&& child, Tag<Task<T>> /*tag*/) {
        return {*this, child};
    }

    template <typename Given, typename T>
    StateAwaiter<T> awaiter_for(Given&& future, Tag<Future<T>> /*tag*/) {
        return {*frames, self, std::move(FutureAccess::state(future))};
    }

    template <typename Given, typename T>
    auto awaiter_for(Given&& shared, Tag<SharedFuture<T>> /*tag*/) {
        return SharedAwaiter<T, StateAwaiter<SharedHandle>>(shared, *frames, self);
    }

    template <typename Given, typename Awaitable>
    auto awaiter_for(Given&& shielded, Tag<Shielded<Awaitable>> /*tag*/) {
        const auto make = [this, &shielded] {
            return this->awaiter_for(shielded.awaitable, Tag<std::remove_cvref_t<Awaitable>>());
        };
        return ShieldAwaiter<decltype(make())>(*frames, make);
    }

    template <typename Given>
    HopAwaiter awaiter_for(Given&& hop, Tag<Schedule> /*tag*/) {
        frames->throw_if_interrupted();
        frames->move_to(hop.executor_, hop.priority_);
        return {*frames, self};
    }

    template <typename Given>
    ExecutorAwaiter awaiter_for(Given&& /*request*/, Tag<CurrentExecutor> /*tag*/) {
        return {{}, *frames};
    }

    template <typename Given, typename Other>
    ForeignAwaiter<Given> awaiter_for(Given&& awaitable, Tag<Other> /*tag*/) {
        frames->throw_if_interrupted();
        return {*frames, self, std::forward<Given>(awaitable)};
    }
};

template <typename T>
class TaskResult : public TaskPromiseBase {
public:
    template <typename Value = T,
              typename = std::enable_if_t<std::is_convertible_v<Value, Stored<T>>>>
    void return_value(Value&& value) {
        value_.emplace(std::forward<Value>(value));
    }

    // For a frame that has ended.
    T take() {
        if (error) std::rethrow_exception(std::exchange(error, nullptr));
        return std::move(*value_);
    }

private:
    std::optional<Stored<T>> value_;
};

template <>
class TaskResult<void> : public TaskPromiseBase {
public:
    void return_void() const noexcept {}

    void take() {
        if (error) std::rethrow_exception(std::exchange(error, nullptr));
    }
};

template <typename T>
class TaskPromise : public TaskResult<T> {
public:
    Task<T> get_return_object() noexcept {
        this->self = std::coroutine_handle<TaskPromise>::from_promise(*this);
        return Task<T>(*this);
    }
};

// It owns the child. A few children run inside their parents, which saves suspending those. Deeper
// ones are resumed by the run's own loop, so the stack stays bounded with or without tail calls.
template <typename T>
class ChildAwaiter : public std::suspend_always {
public:
    ChildAwaiter(const TaskPromiseBase& parent, Task<T>& child)
        : frames_(*parent.frames), child_(child.take_checked()) {
        if (frames_.seems_interrupted()) detail::throw_error(Cancelled());
        child_.promise_->frames = &frames_;
        child_.promise_->parent = parent.self;
    }

    bool await_ready() const {
        const std::coroutine_handle<> child = child_.promise_->self;
        if (frames_.depth == deepest) {
            frames_.next = child;
            return false;
        }
        ++frames_.depth;
        child.resume();
        --frames_.depth;
        if (!child.done()) return false;
        frames_.next = nullptr;
        return true;
    }

    T await_resume() const { return child_.promise_->take(); }

private:
    static constexpr unsigned deepest = 16;

    TaskFrames& frames_;
    Task<T> child_;
};

template <typename T, typename = CarriedContext>
class TaskRunOf final : public State<T>, public TaskFrames {
public:
    explicit TaskRunOf(Task<T>& task) : root_(task.take_checked()) {
        root_.promise_->frames = this;
        suspended = root_.promise_->self;
    }

private:
    FutureState& state() noexcept override { return *this; }
    Traceable* traceable() noexcept override { return this; }

    void begin_cancel(FunctionRef<void(FutureState&)> visit) noexcept override {
        begin_cancel_of_run(visit);
    }

    bool run_frames() override {
        context_->enter();
        const ScopeExit leave([this] { context_->leave(); });
        for (next = suspended; next;) std::exchange(next, nullptr).resume();
        if (!root_.promise_->self.done()) return false;
        const Task<T> ended = std::move(root_);
        this->store([&ended]() -> T { return ended.promise_->take(); });
        return true;
    }

    void destroy_frames() noexcept override {
        if (root_.valid()) context_->enter_to_drop();
        root_ = {};
        context_.reset();
    }

    std::optional<CarriedContext> context_{std::in_place};
    Task<T> root_;
};

}  // namespace detail
}  // namespace threadpool
