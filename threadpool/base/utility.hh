// Small tools that C++17's standard library lacks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace threadpool::detail {

template <typename Signature>
class FunctionRef;

// Passes a template's callable into compiled code. It does not own the callable.
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
public:
    template <typename Function,
              typename = std::enable_if_t<!std::is_same_v<Function, FunctionRef>>>
    FunctionRef(const Function& function) noexcept
        : function_(&function), call_([](const void* stored, Args... args) -> Result {
              return (*static_cast<const Function*>(stored))(std::forward<Args>(args)...);
          }) {}

    Result operator()(Args... args) const { return call_(function_, std::forward<Args>(args)...); }

private:
    const void* function_;
    Result (*call_)(const void*, Args...);
};

template <typename Action>
class ScopeExit {
public:
    explicit ScopeExit(Action action) noexcept : action_(std::move(action)) {}
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;
    ~ScopeExit() {
        if (armed_) action_();
    }

    void cancel() noexcept { armed_ = false; }

private:
    Action action_;
    bool armed_ = true;
};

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

// A pointer as a number, for a word that holds more than pointers.

template <typename T>
std::uintptr_t as_word(T* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

template <typename T>
T* as_pointer(std::uintptr_t word) noexcept {
    return reinterpret_cast<T*>(word);  // NOLINT(performance-no-int-to-ptr)
}

// Two 64-byte lines: x86 prefetches them in pairs, and Apple's lines are this long.
inline constexpr std::size_t false_sharing_range = 128;

// Keeps the members before it and after it apart. Unlike alignas, it asks nothing of the allocator
// that a user's enclosing class comes from.
using Padding = std::array<std::byte, false_sharing_range>;

}  // namespace threadpool::detail
