#include <utility>

#include "blocking_listener.hh"

namespace threadpool {

Blocking::Blocking() noexcept
    : listener_(std::exchange(detail::BlockingListener::current(), nullptr)) {
    if (listener_) listener_->on_block();
}

Blocking::~Blocking() {
    if (!listener_) return;
    listener_->on_unblock();
    detail::BlockingListener::current() = listener_;
}

}  // namespace threadpool
