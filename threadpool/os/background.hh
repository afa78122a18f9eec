// Puts a worker in the system's lowest class, without letting that hold other threads up.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <type_traits>

#include "../base/utility.hh"
#include "os.hh"

namespace threadpool::detail::os {

// While it lasts, the calling thread is a background one. On Linux it never stops being one.
//
// Such a thread may lose its CPU for seconds, at any instruction. If it then had a lock of a
// foreground pool, or had claimed one of its workers and not yet woken it, that pool would wait as
// long. And without privilege, a thread that it makes is born in its class and cannot leave.
//
// So it has a *deputy*: a thread that it makes before it leaves the normal class. The deputy takes
// those steps for it, while it sleeps.
class Background {
public:
    // Throws std::system_error if there can be no deputy, and then the class is unchanged.
    Background();
    Background(const Background&) = delete;
    Background& operator=(const Background&) = delete;
    ~Background();

    // The calling thread's, or null. A forked child has no deputy, and so it is null there.
    static Background* current() noexcept {
        Background* const own = of_thread();
        return own && !own->process_.is_forked_child() ? own : nullptr;
    }

    // Returns when the deputy has called `action`, which must not throw.
    void delegate(FunctionRef<void()> action) noexcept;

private:
    class Deputy;

    static Background*& of_thread() noexcept {
        static thread_local Background* own = nullptr;
        return own;
    }

    void serve() noexcept;

    const ProcessStamp process_;
    std::mutex mutex_;
    std::condition_variable changed_;
    const FunctionRef<void()>* action_ = nullptr;  // The deputy clears it when it is done.
    bool is_closing_ = false;
    bool has_exited_ = false;
    ExitedThread exited_;
};

// Returns `action()`, which a background thread leaves to its deputy. It must not throw, or depend
// on the thread that calls it.
template <typename Action>
auto in_foreground(const Action& action) noexcept -> decltype(action()) {
    Background* const background = Background::current();
    if (!background) return action();
    if constexpr (std::is_void_v<decltype(action())>) {
        background->delegate(action);
    } else {
        std::optional<decltype(action())> result;
        background->delegate([&] { result.emplace(action()); });
        return std::move(*result);
    }
}

}  // namespace threadpool::detail::os
