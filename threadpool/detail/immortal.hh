#pragma once

#include <utility>

namespace threadpool::detail {

// A static that is never destroyed, so it can be used during static destruction. It is
// constant-initialised if T can be.
template <typename T>
union Immortal {
    constexpr Immortal() : value() {}
    explicit Immortal(T initial) : value(std::move(initial)) {}
    Immortal(const Immortal&) = delete;
    Immortal& operator=(const Immortal&) = delete;
    ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would delete it

    T value;
};

}  // namespace threadpool::detail
