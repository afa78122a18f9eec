// The permits that the calling thread's task holds.
#pragma once

#include <cstdint>
#include <utility>

#include "../os/unwinding.hh"
#include "../pool/limiter.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// The permits under which the calling thread runs one task. They are those of a limiter and of all
// outside it, some of which may be on loan from another task.
class Permits {
public:
    Permits(const Limiter& limiter, const Permits* lender) noexcept
        : limiter_(limiter), lender_(lender), outer_(std::exchange(current(), this)) {}
    Permits(const Permits&) = delete;
    Permits& operator=(const Permits&) = delete;
    ~Permits() { current() = outer_; }

    // It is null if the thread's task has none, or has opened a Wait.
    static const Permits*& current() noexcept { return per_thread<const Permits*>(); }

    // The innermost of `wanted` and those outside it whose permit is among these, or null. Permits
    // are lent together, so these include all of the lender's.
    const Limiter* innermost_held(const Limiter& wanted) const noexcept {
        const Limiter* best = nullptr;
        for (const Permits* each = this; each && best != &wanted; each = each->lender_) {
            const Limiter* const shared = wanted.shared_with(&each->limiter_);
            if (shared && (!best || shared->depth > best->depth)) best = shared;
        }
        return best;
    }

    // Calls `visit` for each limiter whose permit the task has taken, and not borrowed.
    template <typename Visit>
    void for_each_own_permit(const Visit& visit) const {
        const Limiter* const borrowed = lender_ ? lender_->innermost_held(limiter_) : nullptr;
        for (const Limiter* own = &limiter_; own != borrowed; own = own->outer) visit(*own);
    }

    // If not, the thread gives them back to their limiter when the task ends.
    bool has_lender() const noexcept { return lender_ != nullptr; }

    // Those that the thread had before, unless a Wait has them. It may be null.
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

}  // namespace threadpool::detail
