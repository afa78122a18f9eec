#pragma once

#include <utility>

namespace threadpool::detail {

// A static that is never destroyed, so it can be used during static destruction. It is
// constant-initialised if T can be.
template <typename T>
union NoDestructor {
    constexpr NoDestructor() : value() {}
    explicit NoDestructor(T initial) : value(std::move(initial)) {}
    NoDestructor(const NoDestructor&) = delete;
    NoDestructor& operator=(const NoDestructor&) = delete;
    ~NoDestructor() {}  // NOLINT(modernize-use-equals-default): that would delete it

    T value;
};

// For a forked child, where destroying what the parent shared could wait for ever.
template <typename T>
void keep_for_ever(T value) noexcept {
    [[maybe_unused]] const NoDestructor<T> kept(std::move(value));
}

}  // namespace threadpool::detail
