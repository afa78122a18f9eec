#include "error_log.hh"

#include <cstdio>
#include <exception>
#include <string>

#include "../../../threadpool_trace.h"
#include "../../detail/text.hh"
#include "os.hh"

namespace threadpool::detail {

#ifdef THREADPOOL_DETAIL_EXCEPTIONS

namespace {

std::string describe(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& known) {
        return text::json_string(known.what() ? known.what() : "");
    } catch (...) {
        return "it is not a std::exception";
    }
}

// The texts are quoted, so that a line break in one cannot start a line of the log.
void print_error(const std::exception_ptr& error, const std::string& thread) noexcept {
    try {
        std::fprintf(stderr, "threadpool: unhandled exception on thread %s: %s\n",
                     text::json_string(thread).c_str(), describe(error).c_str());
    } catch (const std::bad_alloc&) {
        std::fputs("threadpool: unhandled exception, and no memory to describe it\n", stderr);
    }
}

}  // namespace

void log_error(const std::exception_ptr& error, LogException log,
               const std::string& thread) noexcept {
    const os::CancellationDeferred deferred;  // A write is a cancellation point.
    if (!log) log = THREADPOOL_DETAIL_LOG_HOOK;
    if (!log) return print_error(error, thread);
    try {
        std::rethrow_exception(error);
    } catch (...) {
        try {
            log();
        } catch (...) {
            print_error(error, thread);
        }
    }
}

#else

// Nothing can be thrown here, but a Promise can still be given an exception.
void log_error(const std::exception_ptr& /*error*/, LogException /*log*/,
               const std::string& /*thread*/) noexcept {
    std::fputs("threadpool: unhandled exception\n", stderr);
}

#endif

}  // namespace threadpool::detail
