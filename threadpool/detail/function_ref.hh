#pragma once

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

}  // namespace threadpool::detail
