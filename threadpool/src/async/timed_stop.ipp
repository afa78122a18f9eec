// What is behind Timers::stop_after().

#include <memory>
#include <utility>

#include "../../timers.hh"
#include "../stop/stop_state.hh"
#include "../sync/offloader.hh"
#include "timer_queue.hh"

namespace threadpool {
namespace detail {
namespace {

// It listens to itself, to leave the queue when it is stopped in any other way. The queue does not
// own it, so it also leaves when its last token has gone.
class TimedStop final : public StopState, private Alarm, private StopListener {
public:
    explicit TimedStop(std::shared_ptr<TimerQueue> queue)
        : Alarm(std::move(queue), Kind::deadline) {}
    TimedStop(const TimedStop&) = delete;
    TimedStop& operator=(const TimedStop&) = delete;
    ~TimedStop() override { unset(); }

    void start(Ticks time) {
        if (time == already_passed) {
            stop(shared_from_this());
            return;
        }
        set(time);
        if (!listen(*this)) unset();
    }

private:
    bool pin() noexcept override { return true; }
    void on_stop() noexcept override { unset(); }

    bool try_pin() noexcept override { return (pinned_ = weak_from_this().lock()) != nullptr; }

    void ring() noexcept override {
        const auto self = std::move(pinned_);
        if (begin_stop()) offload([self] { end_stop(self); });
    }

    std::shared_ptr<StopState> pinned_;
};

}  // namespace
}  // namespace detail

StopSource Timers::add_stop(detail::Ticks time, const StopToken& parent) {
    const auto state =
        detail::StopState::make<detail::TimedStop>(state_of(parent), checked_queue());
    state->start(time);
    return detail::StopState::source_of(state);
}

}  // namespace threadpool
