#pragma once

#include <exception>
#include <stdexcept>
#include <utility>

#include "../../detail/errors.hh"
#include "mutex.hh"

namespace threadpool::detail {

// Null stands for a task that was refused, dropped, or unwound by pthread_exit.
[[noreturn]] inline void throw_failure(const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
    throw_error(std::runtime_error("threadpool: a task was refused or dropped"));
}

// The first thing that went wrong in a set of tasks. Recording needs no memory.
class FirstError {
public:
    void record(const std::exception_ptr& error) noexcept {
        const Lock lock(mutex_);
        if (!std::exchange(failed_, true)) error_ = error;
    }

    // Throws it, once.
    void rethrow() {
        std::exception_ptr error;
        {
            const Lock lock(mutex_);
            if (!std::exchange(failed_, false)) return;
            std::swap(error, error_);
        }
        throw_failure(error);
    }

private:
    Mutex mutex_;
    bool failed_ THREADPOOL_GUARDED_BY(mutex_) = false;
    std::exception_ptr error_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
