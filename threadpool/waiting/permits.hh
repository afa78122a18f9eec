// The permits that the calling thread's task holds, and the proxy through which a limit finds work.
#pragma once

#include <cstdint>
#include <utility>

#include "../os/unwinding.hh"
#include "../pool/limiter.hh"
#include "../pool/thread_context.hh"
#include "awaited.hh"

namespace threadpool::detail {

// The permits under which the calling thread runs one task. They are those of a limiter and of all
// outside it, some of which may be on loan from another turn.
class Permits {
public:
    Permits(const Limiter& limiter, const Permits* lender) noexcept
        : limiter_(limiter), lender_(lender), outer_(std::exchange(current(), this)) {}
    Permits(const Permits&) = delete;
    Permits& operator=(const Permits&) = delete;
    ~Permits() { current() = outer_; }

    // It is null if the thread's task has no turn, or has opened a Wait.
    static const Permits*& current() noexcept { return per_thread<const Permits*>(); }

    // The innermost of `wanted` and those outside it whose permit this turn has, or null. A turn
    // is lent whole, so it has all of its lender's.
    const Limiter* innermost_held(const Limiter& wanted) const noexcept {
        const Limiter* best = nullptr;
        for (const Permits* turn = this; turn && best != &wanted; turn = turn->lender_) {
            const Limiter* const shared = wanted.shared_with(&turn->limiter_);
            if (shared && (!best || shared->depth > best->depth)) best = shared;
        }
        return best;
    }

    // Calls `visit` for each limiter whose permit this turn has taken, and not borrowed.
    template <typename Visit>
    void for_each_own_permit(const Visit& visit) const {
        const Limiter* const borrowed = lender_ ? lender_->innermost_held(limiter_) : nullptr;
        for (const Limiter* own = &limiter_; own != borrowed; own = own->outer) visit(*own);
    }

    // The thread's turn before this one, unless a Wait has that. It may be null.
    const Permits* outer() const noexcept { return outer_; }

    // Whether the calling thread has every permit that a task of `limiter` needs.
    static bool covers(const Limiter& limiter) noexcept {
        return current() && current()->innermost_held(limiter) == &limiter;
    }

private:
    const Limiter& limiter_;
    const Permits* const lender_;
    const Permits* const outer_;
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
        std::exchange(work_, nullptr)->run(ThreadContext::current().worker->runner, none);
    }

    Awaited& work() const noexcept { return *work_; }

private:
    Awaited* work_;
};

template <>
inline constexpr bool is_relocatable<AwaitedProxy> = true;

}  // namespace threadpool::detail
