/// @file
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "base/errors.hh"

/// A std::packaged_task that std::function accepts. It counts as copyable, but a copy
/// throws std::logic_error.
template <typename Signature>
class PackagedTask : public std::packaged_task<Signature> {
    using Base = std::packaged_task<Signature>;

public:
    PackagedTask() noexcept = default;

    /// Wraps `function`, which may be move-only.
    template <typename Function,
              typename = std::enable_if_t<!std::is_base_of_v<PackagedTask, std::decay_t<Function>>>>
    explicit PackagedTask(Function&& function)
        : Base(as_stored(std::forward<Function>(function))) {}

    /// Takes the function and the state of the other task.
    PackagedTask(PackagedTask&&) noexcept = default;

    /// Takes the function and the state of the other task.
    PackagedTask& operator=(PackagedTask&&) noexcept = default;
    ~PackagedTask() = default;

    /// Throws std::logic_error.
    PackagedTask(const PackagedTask& /*other*/) : Base() { refuse_copy(); }

    /// Throws std::logic_error.
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
    PackagedTask& operator=(const PackagedTask& /*other*/) { refuse_copy(); }

private:
    // Microsoft's std::packaged_task keeps its function in a std::function, which wants a copy.
    template <typename Function>
    static decltype(auto) as_stored(Function&& function) {
#ifdef _MSVC_STL_VERSION
        if constexpr (!std::is_same_v<std::decay_t<Function>, Base>) {
            return [shared = std::make_shared<std::decay_t<Function>>(
                        std::forward<Function>(function))](auto&&... args) -> decltype(auto) {
                return std::invoke(*shared, std::forward<decltype(args)>(args)...);
            };
        } else
#endif
        {
            return std::forward<Function>(function);
        }
    }

    [[noreturn]] static void refuse_copy() {
        threadpool::detail::throw_error(
            std::logic_error("threadpool: a PackagedTask cannot be copied; move it"));
    }
};
