// The part of TaskGroup that does not depend on a task's type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "../base/deadline.hh"
#include "../executor.hh"
#include "../queue/erased_task.hh"
#include "../stop.hh"

namespace threadpool {

/// How a group's wait ended: with all its tasks run, or cancelled.
enum class GroupStatus : std::uint8_t { complete, cancelled };

namespace detail {

class Group;

// A TaskGroup without its templates.
class GroupHandle {
public:
    GroupHandle(const Executor& where, Priority priority) noexcept;
    GroupHandle(const GroupHandle&) = delete;
    GroupHandle& operator=(const GroupHandle&) = delete;
    ~GroupHandle();

    // Once, before any other call.
    void follow(const StopToken& token) noexcept;

    // A cell, or null if out of memory.
    void* allocate(std::size_t size, std::size_t alignment) const noexcept;

    // These take the task, even if they throw std::bad_alloc.
    void run(ErasedTask& task);
    GroupStatus run_and_wait(ErasedTask& task);

    void wait();
    GroupStatus wait_status();
    bool wait_until(Deadline deadline);
    void cancel() noexcept;
    bool cancelled() const noexcept;
    StopToken stop_token() const;

private:
    Group& group() const noexcept;

    // The Group lives here, so that making one allocates nothing.
    alignas(std::uint64_t) mutable std::byte storage_[448 + sizeof(std::mutex)];
};

// Returns true if `where` is a limit, and the calling thread is not running with its permit.
bool lacks_permit(const Executor& where) noexcept;

}  // namespace detail
}  // namespace threadpool
