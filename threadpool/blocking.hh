/// @file
/// Lets a task wait without holding its pool up. See docs/waiting.md.
#pragma once

namespace threadpool {

namespace detail {
class BlockingListener;
}  // namespace detail

/// While it lasts, the calling worker's pool may use a spare worker, and a lent thread does not
/// count against its budget. It does nothing on any other thread, or inside another. Destroy it on
/// the thread that made it, in the same task. In a Task, a co_await that suspends ends it early.
/// The library's own waits make one themselves.
class [[nodiscard]] Blocking {
public:
    [[nodiscard]] Blocking() noexcept;
    Blocking(const Blocking&) = delete;
    Blocking& operator=(const Blocking&) = delete;
    ~Blocking();

private:
    friend class detail::BlockingListener;

    void end() noexcept;
    detail::BlockingListener* listener_;
};

/// Lets a more urgent task, or a workload that is owed time, start while the calling task runs on.
/// Call it often in a long task. If such a task waits and no worker is free, a spare takes it, and
/// this sleeps until it has started, and for 2 ms at most while it runs. Then it returns true.
///
/// It runs no task on the caller's stack, so it is safe under a mutex. With nothing to let in, and
/// wherever there can be no spare, it returns false within a few nanoseconds.
bool yield() noexcept;

}  // namespace threadpool
