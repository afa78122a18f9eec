// A task may end its thread. With glibc that unwinds the stack, and destructors put the pool right.
// musl, macOS and Windows do not unwind. There the objects that matter are on a list, and are
// destroyed from it while the stack is still whole.
#pragma once

#include <cstdlib>
#include <utility>

#include "../base/utility.hh"

namespace threadpool::detail {

// Declare it right after a local that must be destroyed even if the thread exits.
class DestroyOnExit {
public:
    DestroyOnExit(const DestroyOnExit&) = delete;
    DestroyOnExit& operator=(const DestroyOnExit&) = delete;

#ifdef __GLIBC__
    template <typename T>
    explicit DestroyOnExit(const T& /*local*/) noexcept {}

    static void destroy_all() noexcept {}
#else
    template <typename T>
    explicit DestroyOnExit(const T& local) noexcept
        : local_(&local),
          destroy_([](const void* object) { static_cast<const T*>(object)->~T(); }),
          outer_(std::exchange(innermost(), this)) {}
    ~DestroyOnExit() {
        innermost() = outer_;
    }

    static void destroy_all() noexcept {
        while (const DestroyOnExit* const entry = innermost()) {
            innermost() = entry->outer_;
            entry->destroy_(entry->local_);
        }
    }

private:
    static const DestroyOnExit*& innermost() noexcept {
        static thread_local const DestroyOnExit* entry = nullptr;
        return entry;
    }

    const void* local_;
    void (*destroy_)(const void* object);
    const DestroyOnExit* outer_;
#endif
};

// A ScopeExit round user code.
template <typename Action>
class UnwindGuard {
public:
    explicit UnwindGuard(Action action) noexcept : guard_(std::move(action)) {}

    void cancel() noexcept { guard_.cancel(); }

private:
    ScopeExit<Action> guard_;
    DestroyOnExit on_exit_{guard_};
};

}  // namespace threadpool::detail
