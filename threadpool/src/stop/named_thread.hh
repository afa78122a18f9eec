#pragma once

#include "../../../thread.hh"
#include "../../detail/errors.hh"
#include "../metrics/reporter.hh"

namespace threadpool::detail {

// Calls `body` on a thread of the library's that is no worker, even if a hook throws.
template <typename Body>
void run_named(const char* name, const Body& body) {
    reporting_errors([name] { setup_thread(name, ThreadPolicyType::regular); });
    body();
    reporting_errors([] { teardown_thread(ThreadPolicyType::regular); });
}

}  // namespace threadpool::detail
