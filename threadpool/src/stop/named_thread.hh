#pragma once

#include "../../../thread.hh"
#include "../../detail/errors.hh"

namespace threadpool::detail {

// Calls `body` on a thread of the library's that is no worker. Its job matters more than its name,
// and there is no pool to tell if a hook throws.
template <typename Body>
void run_named(const char* name, const Body& body) {
    const auto ignoring_errors = [](const auto& hook) {
        THREADPOOL_DETAIL_TRY {
            hook();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            caught_exception();
        }
    };
    ignoring_errors([name] { setup_thread(name, ThreadPolicyType::regular); });
    body();
    ignoring_errors([] { teardown_thread(ThreadPolicyType::regular); });
}

}  // namespace threadpool::detail
