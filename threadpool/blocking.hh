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

}  // namespace threadpool
