// Throwing and catching, in a way that also compiles without exceptions. There, what would be
// thrown is printed, and the program aborts.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "compiler.hh"

#ifdef THREADPOOL_DETAIL_EXCEPTIONS
#define THREADPOOL_DETAIL_TRY try
#define THREADPOOL_DETAIL_CATCH(what) catch (what)
#else
#define THREADPOOL_DETAIL_TRY if (true)
#define THREADPOOL_DETAIL_CATCH(what) else
#endif

namespace threadpool::detail {

template <typename Error>
[[noreturn]] void throw_error(const Error& error) {
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    throw error;
#else
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
#endif
}

// Out of memory, it is a std::bad_alloc.
template <typename Error>
std::exception_ptr make_error() noexcept {
    std::exception_ptr error;
    THREADPOOL_DETAIL_TRY {
        error = std::make_exception_ptr(Error());
    }
    THREADPOOL_DETAIL_CATCH(...) {
        error = std::current_exception();
    }
    return error;
}

// For `catch (...)`: the exception caught. pthread_exit and cancellation unwind with one that is
// not a C++ exception and must not be swallowed, so that one is thrown on.
inline std::exception_ptr caught_exception() {
    std::exception_ptr error = std::current_exception();
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    if (!error) throw;
#endif
    return error;
}

}  // namespace threadpool::detail
