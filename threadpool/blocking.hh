/// @file
/// This is for a task that is about to wait. See docs/waiting.md.
#pragma once

namespace threadpool {

namespace detail {
class BlockingListener;
}  // namespace detail

/// While it lasts, the calling worker's pool may use a spare worker, and a lent thread does not
/// count against its budget. It does nothing on any other thread, or inside another. Destroy it on
/// the thread that made it, in the same task. The library's own waits make one themselves.
class [[nodiscard]] Blocking {
public:
    Blocking() noexcept;
    Blocking(const Blocking&) = delete;
    Blocking& operator=(const Blocking&) = delete;
    ~Blocking();

private:
    detail::BlockingListener* listener_;
};

}  // namespace threadpool
