// The part of Thread that does not depend on its template arguments.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "../base/deadline.hh"
#include "../base/hooks.hh"

namespace threadpool::detail {

class ThreadRun;

// A Thread without its type: movable, and safe to use from several threads.
class ThreadHandle {
public:
    ThreadHandle() = default;
    ThreadHandle(ThreadHandle&& other) noexcept;
    ThreadHandle& operator=(ThreadHandle&& other) noexcept;
    ~ThreadHandle();

    bool is_running();

    // Does nothing if a run is under way. `log` is for an exception that no join rethrows.
    void start(std::string name, void (*body)(void*), void* argument, LogException log);

    // These two are as Thread's.
    bool join(Deadline deadline);
    void detach() noexcept;

private:
    std::shared_ptr<ThreadRun> current() noexcept;
    std::shared_ptr<ThreadRun> exchange(std::shared_ptr<ThreadRun> next) noexcept;
    void forget_inherited_run() noexcept;

    std::mutex mutex_;
    std::shared_ptr<ThreadRun> run_;  // The latest, or null.
};

}  // namespace threadpool::detail
