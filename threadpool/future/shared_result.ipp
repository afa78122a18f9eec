// Passes one result on to all the readers of a shared future.

#include <exception>
#include <memory>
#include <utility>

#include "../stop/stop_listener.hh"
#include "shared_result.hh"

namespace threadpool::detail {

// Its value is a reader from the start. Whoever takes it out of the list completes it.
class Subscriber final : public State<SharedHandle>, public Traceable, public SubscriberLink {
public:
    explicit Subscriber(const SharedHandle& reader) noexcept
        : Traceable(Needs::all), result_(reader.result_) {
        value.emplace(reader);
    }

    void start() noexcept {
        retain();
        if (!result_->add(*this)) run_continuations(complete());
    }

    Continuation* complete() noexcept {
        if (advance(concluded).has(cancelled)) {
            error = cancelled_error();
        } else {
            error = result_->error();
            unread = result_->unread();
        }
        return publish_and_release();
    }

private:
    Traceable* traceable() noexcept override { return this; }
    SharedResult* shared() const noexcept override { return result_.get(); }
    void visit_inputs(Stage /*stage*/, FunctionRef<void(FutureState&)> /*visit*/) override {}
    void on_cancelled() noexcept override { leave(true); }
    void on_abandoned() noexcept override { leave(false); }

    void leave(bool cancels) noexcept {
        if (!result_->remove(*this)) return;
        advance(concluded);
        value->leave(cancels);
        if (cancels) error = cancelled_error();
        run_continuations(publish_and_release());
    }

    const std::shared_ptr<SharedResult> result_;
};

// The second reference is for tracers, which may outlast the consumer's.
SharedResult::SharedResult(FutureState& source) noexcept : source_(&source) {
    source.retain();
}

void SharedResult::start() noexcept {
    self_ = shared_from_this();
    if (!source_->attach(*this)) resume();
}

void SharedResult::remove_reader(bool cancels) noexcept {
    if (readers_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    const bool is_detached = source_->detach(*this);
    if (is_detached) ending_ = cancels ? Ending::cancelled : Ending::abandoned;
    count_down();
    if (is_detached) run_continuations(this);
}

bool SharedResult::add(SubscriberLink& subscriber) noexcept {
    const Lock lock(mutex_);
    if (is_ready()) return false;
    subscribers_.push(subscriber);
    return true;
}

bool SharedResult::remove(SubscriberLink& subscriber) noexcept {
    const Lock lock(mutex_);
    if (is_ready() || !subscribers_.contains(subscriber)) return false;
    subscribers_.remove(subscriber);
    return true;
}

Continuation* SharedResult::resume() noexcept {
    const std::shared_ptr<SharedResult> self = std::move(self_);
    if (ending_ == Ending::result) complete_subscribers();
    if (ending_ == Ending::cancelled) source_->cancel();
    count_down();
    return nullptr;
}

// All are ready before any continuation runs, since one of those may wait for another subscriber.
void SharedResult::complete_subscribers() noexcept {
    std::swap(error_, source_->error);
    std::swap(unread_, source_->unread);
    IntrusiveList<SubscriberLink> all;
    {
        const Lock lock(mutex_);
        is_ready_.store(true, std::memory_order_release);
        std::swap(all, subscribers_);
    }
    Continuation* newest = nullptr;
    while (SubscriberLink* const subscriber = all.pop_oldest()) {
        Continuation* const next = static_cast<Subscriber*>(subscriber)->complete();
        if (next) next->next_deferred = std::exchange(newest, next);
    }
    while (newest) {
        Continuation& continuation = *newest;
        newest = continuation.next_deferred;
        defer_continuation(continuation);
    }
}

void SharedResult::count_down() noexcept {
    if (owners_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    error_ = nullptr;
    unread_ = nullptr;
    source_->abandon();
}

SharedHandle::SharedHandle(FutureState& source) : result_(std::make_shared<SharedResult>(source)) {
    result_->start();
}

SharedHandle::SharedHandle(const SharedHandle& other) noexcept : result_(other.result_) {
    if (result_) result_->add_reader();
}

void SharedHandle::leave(bool cancels) noexcept {
    if (const auto result = std::move(result_)) result->remove_reader(cancels);
}

bool SharedHandle::is_ready() const noexcept {
    return result_->is_ready();
}

StatePointer<State<SharedHandle>> SharedHandle::subscribe() const {
    auto subscriber = make_state<Subscriber>(Cells{}, *this);
    subscriber->start();
    return subscriber;
}

FutureState& SharedHandle::source() const {
    if (result_->unread()) result_->unread()->mark_read();
    if (result_->error()) std::rethrow_exception(result_->error());
    return result_->source();
}

}  // namespace threadpool::detail
