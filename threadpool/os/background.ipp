// A background thread's deputy.

#include <memory>
#include <mutex>

#include "background.hh"

namespace threadpool::detail::os {

// It keeps the signals blocked that it starts with.
class Background::Deputy final : public ThreadBody {
public:
    explicit Deputy(Background& owner) noexcept : owner_(owner) {}

    void run() override {
        set_system_name("deputy");
        owner_.serve();
    }

    void exited(ExitedThread& self) noexcept override {
        const std::lock_guard lock(owner_.mutex_);
        owner_.exited_.swap(self);
        owner_.has_exited_ = true;
        owner_.changed_.notify_all();
    }

private:
    Background& owner_;
};

Background::Background() {
    throw_unless_started(start_worker_thread(std::make_unique<Deputy>(*this), 0));
    of_thread() = this;
    enter_background_class();
}

Background::~Background() {
    const CancellationDeferred deferred;
    of_thread() = nullptr;
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return has_exited_; });
}

void Background::delegate(FunctionRef<void()> action) noexcept {
    const CancellationDeferred deferred;
    std::unique_lock lock(mutex_);
    action_ = &action;

    // The deputy takes the CPU as soon as it is woken, and would find the lock held.
    lock.unlock();
    changed_.notify_all();
    lock.lock();
    changed_.wait(lock, [this] { return action_ == nullptr; });
}

void Background::serve() noexcept {
    std::unique_lock lock(mutex_);
    for (;;) {
        changed_.wait(lock, [this] { return action_ || is_closing_; });
        if (!action_) return;
        const FunctionRef<void()> action = *action_;
        lock.unlock();
        action();
        lock.lock();
        action_ = nullptr;
        changed_.notify_all();
    }
}

}  // namespace threadpool::detail::os
