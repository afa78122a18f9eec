#pragma once

#include <functional>

#include "threadpool/future.hh"

namespace soak {

// A coroutine that goes by way of `from`, and calls `function` on `to`. It is compiled apart,
// because clang 14's UBSan cannot compile a coroutine that is inline or a template.
threadpool::Future<void> hop(const threadpool::Executor& from, const threadpool::Executor& to,
                             std::function<void()> function);

}  // namespace soak
