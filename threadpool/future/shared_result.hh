// The one consumer of a shared future's source.
//
// Each wait, continuation or co_await on it is a *subscriber*, which is a future of its own. So one
// can be cancelled, traced or abandoned with no effect on the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "../waiting/unread_error.hh"
#include "promise_state.hh"
#include "tracer.hh"

namespace threadpool::detail {

struct SubscriberLink : ListLinks<SubscriberLink> {};

// Destroying it runs no user code.
class SharedResult final : public Continuation, public std::enable_shared_from_this<SharedResult> {
public:
    explicit SharedResult(FutureState& source) noexcept;

    void start() noexcept;
    void add_reader() noexcept { readers_.fetch_add(1, std::memory_order_relaxed); }
    void remove_reader(bool cancels) noexcept;

    bool is_ready() const noexcept { return is_ready_.load(std::memory_order_acquire); }

    FutureState& source() const noexcept { return *source_; }

    // These two are for a reader of a result that is ready.
    const std::exception_ptr& error() const noexcept { return error_; }
    const std::shared_ptr<UnreadError>& unread() const noexcept { return unread_; }

    // Each is false if the result is ready. Then the subscriber is not listed.
    bool add(SubscriberLink& subscriber) noexcept;
    bool remove(SubscriberLink& subscriber) noexcept;

private:
    enum class Ending : std::uint8_t { result, abandoned, cancelled };

    Continuation* resume() noexcept override;
    void complete_subscribers() noexcept;
    void count_down() noexcept;

    const StatePointer<FutureState> source_;
    std::shared_ptr<SharedResult> self_;  // It lasts until resume().
    std::exception_ptr error_;
    std::shared_ptr<UnreadError> unread_;
    Ending ending_ = Ending::result;
    Atomic<bool> is_ready_{false};
    Atomic<std::size_t> readers_{1};
    Atomic<std::size_t> owners_{2};  // They are resume(), and all the readers together.

    Mutex mutex_;
    IntrusiveList<SubscriberLink> subscribers_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
