#pragma once

#include <memory>
#include <mutex>

#include "deadline.hh"

namespace threadpool::detail {

class ThreadRuns;

// A Thread without its type: movable, and safe to use from several threads. Defined in
// src/os/thread_handle.ipp.
class ThreadHandle {
public:
    ThreadHandle() = default;
    ThreadHandle(ThreadHandle&& other) noexcept;
    ThreadHandle& operator=(ThreadHandle&& other) noexcept;
    ~ThreadHandle();

    // Does nothing if a run is under way. The thread is torn down after `body`, however that ends.
    void start(void (*set_up)(void*), void (*body)(void*), void* argument);
    bool join(Deadline deadline);

private:
    std::shared_ptr<ThreadRuns> exchange(std::shared_ptr<ThreadRuns> next) noexcept;

    std::mutex mutex_;
    std::shared_ptr<ThreadRuns> runs_;  // Null until the first run.
};

}  // namespace threadpool::detail
