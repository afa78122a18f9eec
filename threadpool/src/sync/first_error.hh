#pragma once

#include <exception>
#include <stdexcept>
#include <utility>

#include "../../detail/errors.hh"
#include "mutex.hh"
#include "relaxed.hh"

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
        if (has_failed()) return;
        error_ = error;
        failed_.set(true);
    }

    // A hint, unless the caller has waited for all who might record.
    bool has_failed() const noexcept { return failed_.get(); }

    // Throws it, once.
    void rethrow() {
        std::exception_ptr error;
        {
            const Lock lock(mutex_);
            if (!has_failed()) return;
            failed_.set(false);
            std::swap(error, error_);
        }
        throw_failure(error);
    }

private:
    Mutex mutex_;
    Relaxed<bool> failed_;  // It is written under the lock.
    std::exception_ptr error_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
