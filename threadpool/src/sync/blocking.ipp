#include <utility>

#include "blocking_listener.hh"

namespace threadpool {

Blocking::Blocking() noexcept
    : listener_(std::exchange(detail::BlockingListener::current(), nullptr)) {
    if (!listener_) return;
    listener_->set_scope(*this);
    listener_->on_block();
}

Blocking::~Blocking() {
    if (listener_) end();
}

void Blocking::end() noexcept {
    listener_->on_unblock();
    detail::BlockingListener::current() = std::exchange(listener_, nullptr);
}

}  // namespace threadpool
