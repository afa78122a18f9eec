#pragma once

#include <exception>
#include <stdexcept>
#include <utility>

namespace threadpool::detail {

// The first thing that went wrong in a set of tasks. Recording needs no memory. Not thread-safe.
class FirstFailure {
public:
    // Null stands for a task that was refused, dropped, or unwound by pthread_exit.
    void record(const std::exception_ptr& error) noexcept {
        if (!std::exchange(failed_, true)) error_ = error;
    }

    void throw_if_any() const {
        if (error_) std::rethrow_exception(error_);
        if (failed_) throw std::runtime_error("threadpool: a task was refused or dropped");
    }

private:
    bool failed_ = false;
    std::exception_ptr error_;
};

}  // namespace threadpool::detail
