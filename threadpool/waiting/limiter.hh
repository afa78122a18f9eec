// What waiters know of a limit.
#pragma once

#include <cstdint>
#include <utility>

#include "../os/unwinding.hh"
#include "../pool/subqueue.hh"
#include "../pool/thread_context.hh"
#include "awaited.hh"

namespace threadpool::detail {

class Turn;

// A Subqueue that lets only a few of its tasks run at once, each with a *permit*. Limiters nest,
// and a task needs a permit of its own limiter and of each one outside that. Every Subqueue is one.
class Limiter : public Subqueue {
public:
    // A task that has been taken, with its permits.
    struct Taken;

    enum class Pick : std::uint8_t {
        own,           // The oldest task of the awaited work, wherever it is in line.
        own_if_first,  // That task, only if no other is ahead of it.
        first,         // Whichever task is first, if the awaited work has one in line.
    };

    struct Request {
        Pick pick;

        // The waiter has the permits of this limiter and of those outside it. It may be null.
        const Limiter* held = nullptr;

        // The waiter takes nothing while the workers could get all the permits themselves.
        bool only_if_full = false;

        bool is_to_drop = false;
    };

    static Limiter* of(Subqueue* subqueue) noexcept { return static_cast<Limiter*>(subqueue); }

    // Queues a task of `work`, and is otherwise as Subqueue::push. That treats an AwaitedProxy so.
    virtual PushResult push_for(Awaited& work, Priority priority,
                                const QueuedTask& task) noexcept = 0;

    // Returns null if the work has no task here, or the request cannot be met now. In the second
    // case, the pool's topic is broadcast when that may have changed. It runs no user code.
    virtual Taken* take(Awaited& work, const Request& request) noexcept = 0;

    // Runs the task, or drops it if `runner` is null, and gives its permits back. `held` is the
    // request's, and `lender` is the turn that has those permits.
    virtual void finish(Taken& task, Runner* runner, const Limiter* held, const Turn* lender) = 0;

    // Whether the calling thread's task, which is one of this limiter's, has had a workload's time
    // for long enough that it should give way if it can.
    virtual bool has_had_its_time() noexcept = 0;

    // As take() and finish(), for a task that is to be dropped, which needs no permit.
    Taken* take_to_drop(Awaited& work) noexcept {
        return take(work, {Pick::own, this, false, true});
    }
    void drop(Taken& task) noexcept { finish(task, nullptr, this, nullptr); }

    // The innermost limiter that is, or is outside, both this one and `other`. It may be null.
    const Limiter* shared_with(const Limiter* other) const noexcept {
        const Limiter* one = this;
        while (one && other && one != other) {
            const Limiter*& inner = one->depth > other->depth ? one : other;
            inner = inner->outer;
        }
        return one == other ? one : nullptr;
    }

    const std::uint32_t depth;  // This many are outside it.
    Limiter* const outer;

protected:
    explicit Limiter(Limiter* parent) noexcept
        : depth(parent ? parent->depth + 1 : 0), outer(parent) {}
    ~Limiter() = default;
};

// The permits under which the calling thread runs one task. They are those of a limiter and of all
// outside it, some of which may be on loan from another turn.
class Turn {
public:
    Turn(const Limiter& limiter, const Turn* lender) noexcept
        : limiter_(limiter), lender_(lender), outer_(std::exchange(current(), this)) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { current() = outer_; }

    // It is null if the thread's task has no turn, or has opened a Wait.
    static const Turn*& current() noexcept { return per_thread<const Turn*>(); }

    // The innermost of `wanted` and those outside it whose permit this turn has, or null. A turn
    // is lent whole, so it has all of its lender's.
    const Limiter* share_of(const Limiter& wanted) const noexcept {
        const Limiter* best = nullptr;
        for (const Turn* turn = this; turn && best != &wanted; turn = turn->lender_) {
            const Limiter* const shared = wanted.shared_with(&turn->limiter_);
            if (shared && (!best || shared->depth > best->depth)) best = shared;
        }
        return best;
    }

    // Calls `visit` for each limiter whose permit this turn has taken, and not borrowed.
    template <typename Visit>
    void for_each_own_permit(const Visit& visit) const {
        const Limiter* const borrowed = lender_ ? lender_->share_of(limiter_) : nullptr;
        for (const Limiter* own = &limiter_; own != borrowed; own = own->outer) visit(*own);
    }

    // The thread's turn before this one, unless a Wait has that. It may be null.
    const Turn* outer() const noexcept { return outer_; }

    // Whether the calling thread has every permit that a task of `limiter` needs.
    static bool covers(const Limiter& limiter) noexcept {
        return current() && current()->share_of(limiter) == &limiter;
    }

private:
    const Limiter& limiter_;
    const Turn* const lender_;
    const Turn* const outer_;
    DestroyOnExit on_exit_{*this};
};

// The proxy for work that keeps its one task itself.
class AwaitedProxy {
public:
    explicit AwaitedProxy(Awaited& work) noexcept : work_(&work) {}
    AwaitedProxy(const AwaitedProxy&) = delete;
    AwaitedProxy& operator=(const AwaitedProxy&) = delete;
    ~AwaitedProxy() {
        if (ErasedTask none; work_) work_->drop(none);
    }

    void operator()() {
        ErasedTask none;
        std::exchange(work_, nullptr)->run(ThreadContext::current().slot->runner, none);
    }

    Awaited& work() const noexcept { return *work_; }

private:
    Awaited* work_;
};

template <>
inline constexpr bool is_relocatable<AwaitedProxy> = true;

}  // namespace threadpool::detail
